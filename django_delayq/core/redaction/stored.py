"""Finds and masks the secrets in a job's stored JSON, without running a project's decoders."""

import base64
import functools
import json
from collections import UserString
from collections.abc import Iterator, Sequence
from inspect import Parameter
from itertools import chain, repeat
from typing import Any, NamedTuple

from .. import fields, registry
from ..hooks import stored_context
from ..job import read_overrides
from .secrets import MASK, Secrets, is_pair, is_secret, secret_defaults

UNREADABLE = (LookupError, RecursionError, TypeError, ValueError)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Argument(NamedTuple):
    label: str  # empty if it was passed to *args, or by position to an unknown task
    name: str | None  # None in the latter case
    value: Any


class TaskSecrets:
    """What a task's declaration says about the secrets in its jobs. The task may be unknown.

    Given a job's `payload`, it also has the secrets that the payload lists.
    """

    def __init__(self, task: str, payload: bytes = b"") -> None:
        found = registry.find(task)
        self.task = task
        self.parameters = found.signature.parameters if found else None
        self.declared = found.options.secrets if found else frozenset()
        listed = listed_secrets(payload)
        self.declared |= {each for each in listed if isinstance(each, str)}
        self._positions = {each for each in listed if isinstance(each, int)}
        inner = found and (found.inner_signature or found.signature)
        self.defaults = secret_defaults(inner, self.declared) if inner else []
        # A decorator that changes the arguments may pass any of its own on as one of these.
        self._behind_decorator = (
            inner.parameters if inner and found and found.inner_signature else {}
        )
        self.has_secret_behind_decorator = any(
            is_secret(name, self.declared) for name in self._behind_decorator
        )

    def to_list(self, args: Sequence[object]) -> list[str | int]:
        """The names and positions that whoever lacks the task must mask in a call with `args`."""
        positions = [
            position
            for position, (_, name, value) in enumerate(self._positional(args))
            if is_secret(name, self.declared) or (name is None and isinstance(value, str))
        ]
        return [*sorted(self.declared), *positions]

    def arguments(self, payload: bytes) -> list[Argument]:
        """Names the payload's arguments. Raises one of `UNREADABLE` if it holds no call."""
        match json.loads(payload):
            case [list(args)]:
                named = []
            case [list(args), dict(kwargs), *_]:
                named = untag(kwargs)[1]
            case _:
                raise ValueError
        keywords = (Argument(str(name), str(name), value) for name, value in named)
        return [*self._positional(args), *keywords]

    def _positional(self, args: Sequence[object]) -> Iterator[Argument]:
        parameters = self.parameters.values() if self.parameters else ()
        names = [(found.name, found.name) for found in parameters if found.kind in _POSITIONAL]
        rest = next((p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL), None)
        given = zip(chain(names, repeat(("", rest))), args, strict=False)
        for position, ((label, name), value) in enumerate(given):
            yield Argument(label, self._masked_as(name, position), value)

    def _masked_as(self, name: str | None, position: int) -> str | None:
        may_be_secret = self.has_secret_behind_decorator and name not in self._behind_decorator
        return "secret" if may_be_secret or position in self._positions else name

    def quotable_values(self, payload: bytes) -> list[object]:
        """What an error may quote, by name: the arguments, the context and the secret defaults."""
        try:
            arguments = [{each.name: contents(each.value)} for each in self.arguments(payload)]
            return [*arguments, {None: contents(stored_context(payload)), "secret": self.defaults}]
        except UNREADABLE:
            return []


def secrets_override(task: str, args: Sequence[object]) -> dict[str, list[str | int]]:
    """Lists a call's secrets in its payload: a worker without the task may mask its record."""
    listed = _names_secrets(task, registry.generation) and TaskSecrets(task).to_list(args)
    return {fields.SECRETS.name: listed} if listed else {}


@functools.lru_cache(maxsize=1024)
def _names_secrets(task: str, generation: int) -> bool:
    """Whether the task has `secrets=`, or a parameter with a secret's name."""
    found = registry.find(task)
    if found is None:
        return False
    names = [*found.signature.parameters, *(found.inner_signature or found.signature).parameters]
    return bool(found.options.secrets) or any(map(is_secret, names))


def listed_secrets(payload: bytes) -> list[object]:
    name = fields.SECRETS.name
    # Most payloads have none, and need no parsing.
    found = read_overrides(payload).get(name) if name.encode() in payload else None
    return found if isinstance(found, list) else []


class _Mask(str):
    """Replaces a secret value. It is stored as a string, and displayed without quotes."""

    __repr__ = str.__str__


class Masker:
    """Copies stored values, masking whatever is under a secret's name and collecting it in `found`.

    Given the `known` secrets from an earlier pass, it also masks the text that repeats them.
    """

    def __init__(
        self, task: TaskSecrets, known: Secrets | None = None, *, for_display: bool = False
    ) -> None:
        self.found: list[object] = [task.defaults]
        self.has_masked = False
        self.short_too = False  # off for arguments, where a secret PIN of 1 must not hide order 1
        self._declared = task.declared
        self._known = known
        self._for_display = for_display
        # The first release listed no secrets in a payload, so any argument of an unknown task may
        # be one. A record is masked for good, so only a display is this cautious.
        self._hides_all_text = for_display and task.parameters is None

    def secrets(self, context: object = None) -> Secrets:
        """The secrets found so far, and those in the job's `context`."""
        return Secrets([{"secret": self.found}, context], self._declared)

    def argument(self, argument: Argument) -> Any:
        # Any text that was passed by position to an unknown task may be a secret.
        if argument.name is None and isinstance(argument.value, str):
            return self._hide(argument.value)
        return self._passed(argument.name, argument.value)

    def keywords(self, named: dict[str, Any]) -> Any:
        """Masks the values but not the names, which come from the code."""
        if untag(named)[0] != "$dict" or "$dict" in named:
            return self.value(named)
        return {name: self._passed(name, value) for name, value in named.items()}

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._item(item) for item in value]
        if isinstance(value, str):
            return self._text(value, short_too=self.short_too)
        if not isinstance(value, dict):
            is_number = value is not None and not isinstance(value, bool)
            return MASK if is_number and self.value(str(value)) != str(value) else value
        tag, content = untag(value)
        if tag in ("$bytes", "$str"):
            plain = contents(value)
            text = plain.decode(errors="replace") if isinstance(plain, bytes) else plain
            return value if self.value(text) == text else MASK
        if tag != "$dict":
            masked = self.value(content)
            return MASK if isinstance(content, str) and masked != content else {tag: masked}
        if tag in value and len(value) == 1:
            return {tag: [[self.value(k), self._named(contents(k), item)] for k, item in content]}
        return {self._text(key, short_too=False): self._named(key, item) for key, item in content}

    def _item(self, value: Any) -> Any:
        pair = _as_pair(value)
        if not pair or not is_secret(name := contents(pair[0]), self._declared):
            return self.value(value)
        masked = [self.value(pair[0]), self._named(name, pair[1])]
        if isinstance(value, list):
            return masked
        tag, content = untag(value)
        return {tag: masked if tag == "$tuple" else dict(zip(content, masked, strict=True))}

    def _passed(self, name: str | None, value: Any) -> Any:
        if self._hides_all_text and _has_text(contents(value)):
            return self._hide(value)
        return self._named(name, value)

    def _named(self, name: object, value: Any) -> Any:
        if is_secret(name, self._declared) and not self._is_harmless(str(name).lower(), value):
            return self._hide(value)
        return self.value(value)

    def _is_harmless(self, name: str, value: Any) -> bool:
        if value is None or isinstance(value, bool):
            return True
        # Masking a record is permanent, so it spares empty values and counts like `total_tokens`.
        is_count = type(value) is int and name.endswith("tokens") and name not in self._declared
        return not self._for_display and (is_count or value in ("", [], {}))

    def _hide(self, value: Any) -> str:
        self.found.append(contents(value))
        self.has_masked = True
        return _Mask(MASK)

    def _text(self, text: str, *, short_too: bool) -> str:
        hidden = self._known.hide(text, short_too=short_too) if self._known else text
        self.has_masked |= hidden != text
        return hidden


def untag(value: dict[str, Any]) -> tuple[str, Any]:
    """The codec's tag and content of a JSON object. An untagged object counts as a `$dict`."""
    if len(value) == 1 and (tag := next(iter(value))).startswith("$"):
        return tag, value[tag]
    return "$dict", value.items()


def _has_text(plain: object) -> bool:
    if isinstance(plain, dict):
        plain = list(plain.values())
    return any(map(_has_text, plain)) if isinstance(plain, list) else isinstance(plain, str | bytes)


def _as_pair(value: Any) -> list[Any] | None:
    """The two items of a stored list, tuple or named tuple, if they are a name and a text."""
    tag, items = untag(value) if isinstance(value, dict) else ("$tuple", value)
    if tag.startswith("$:") and isinstance(items, dict):
        items = list(items.values())
    elif tag != "$tuple":
        return None
    if not isinstance(items, list) or len(items) != 2 or list in map(type, items):
        return None
    return items if is_pair(contents(items)) else None


def contents(value: Any) -> object:
    """Strips the codec's tags from a stored value, so that `Secrets` can search it."""
    if isinstance(value, list):
        return list(map(contents, value))
    if not isinstance(value, dict):
        return value
    tag, content = untag(value)
    match tag:
        case "$dict":
            named = ((contents(key), contents(item)) for key, item in content)
            return [{key if isinstance(key, str | bytes) else None: item} for key, item in named]
        case "$bytes":
            return base64.b64decode(content)
        case "$str":
            return base64.b64decode(content).decode(errors="surrogatepass")
        case "$decimal" | "$uuid" | "$date" | "$time" | "$datetime":
            # The log hides every long `str` argument, but should show ids and dates.
            return UserString(content[0] if content and isinstance(content, list) else content)
    if isinstance(content, dict) and (pair := _as_pair(value)):
        return [contents(pair), contents(content)]
    return contents(content)
