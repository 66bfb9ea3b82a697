"""A job's stored arguments, result and errors as text for people, without its secrets.

It works on the stored JSON alone, so that looking at a job never runs a project's decoders.
"""

import base64
import json
from collections import UserString
from dataclasses import dataclass
from inspect import Parameter
from itertools import chain, repeat
from typing import Any

from .. import codec, registry
from ..hooks import stored_context, without_context
from ..job import MALFORMED, Failure
from ..text import as_text, storable
from .secrets import MASK, Secrets, is_pair, is_secret

_LIMIT = 50_000
_UNREADABLE = (RecursionError, TypeError, ValueError)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_CLASS_NAMES = {"$decimal": "Decimal", "$uuid": "UUID"}
# What shows in values although it is not stored so.
_OWN_WORDS = "none set"


@dataclass(frozen=True, slots=True)
class _Argument:
    label: str  # empty for one that was passed to *args, or to an unknown task
    name: str | None  # None if that task is unknown
    value: Any


class Display:
    """With `reveal`, nothing is masked that was not already when it was stored."""

    def __init__(
        self, task: str, payload: bytes, *, reveal: bool = False, limit: int = _LIMIT
    ) -> None:
        declaration = registry.find(task)
        self._declared = declaration.options.secrets if declaration else frozenset()
        self._reveal = reveal
        self._limit = limit
        self._payload = payload
        self._arguments: list[_Argument] | None = None
        self._found: list[object] = [declaration and declaration.secret_defaults]
        context = None
        try:
            if task != MALFORMED:
                self._arguments = read_call(declaration, payload)
            self._shown = [self._argument(argument) for argument in self._arguments or ()]
            context = contents(stored_context(payload))
        except _UNREADABLE:
            self._arguments = None
        self._secrets = Secrets([{"secret": self._found}, context], self._declared)

    def arguments(self, separator: str = ", ") -> str:
        """A payload that holds no call is shown as the bytes that it is."""
        text = as_text(self._payload) if self._arguments is None else separator.join(self._shown)
        # A secret PIN of 1 must not hide order 1.
        return self.text(text, short_too=False)

    def payload(self) -> bytes:
        """With its arguments unmasked, but without the job's context."""
        return self._payload if self._reveal else without_context(self._payload)

    def result(self, encoded: bytes) -> str:
        try:
            return self.text(self._show(json.loads(encoded)))
        except _UNREADABLE:
            return self.text(as_text(encoded))

    def failure(self, failure: Failure) -> Failure:
        return Failure(failure.type, self.text(failure.message), self.text(failure.traceback))

    def text(self, text: str, *, short_too: bool = True) -> str:
        hidden = text if self._reveal else self._secrets.hide(text, short_too=short_too)
        return storable(hidden, self._limit)

    def _argument(self, argument: _Argument) -> str:
        # Without its task, nobody can tell what a piece of text is.
        is_doubtful = argument.name is None and isinstance(argument.value, str)
        shown = self._under(argument.name, argument.value, is_doubtful)
        return f"{argument.label}={shown}" if argument.label else shown

    def _under(self, name: object, value: Any, is_doubtful: bool = False) -> str:
        is_hidden = is_doubtful or is_secret(name, self._declared)
        if self._reveal or not is_hidden or value is None or isinstance(value, bool):
            return self._show(value)
        self._found.append(contents(value))
        return MASK

    def _show(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{self._items(value)}]"
        if not isinstance(value, dict):
            return repr(value)
        return self._tagged(*untag(value))

    def _tagged(self, tag: str, content: Any) -> str:
        match tag:
            case codec.MASKED_RESULT:
                return self._show(content)
            case "$str":
                return repr(contents({tag: content}))
            case "$dict":
                pairs = (
                    f"{self._show(key)}: {self._under(contents(key), item)}"
                    for key, item in content
                )
                return f"{{{', '.join(pairs)}}}"
            case "$tuple":
                return f"({self._items(content)}{',' if len(content) == 1 else ''})"
            case "$set":
                return f"{{{self._items(content)}}}" if content else "set()"
            case "$bytes":
                return repr(base64.b64decode(content))
            case "$int":
                return hex(int(content, 16))
        inside = self._items(content) if tag == "$timedelta" else self._show(content)
        return f"{_CLASS_NAMES.get(tag) or tag.lstrip('$:')}({inside})"

    def _items(self, values: Any) -> str:
        return ", ".join(map(self._item, values))

    def _item(self, value: Any) -> str:
        if not (pair := as_pair(value)):
            return self._show(value)
        shown = f"{self._show(pair[0])}, {self._under(contents(pair[0]), pair[1])}"
        return f"[{shown}]" if isinstance(value, list) else f"({shown})"


def added_words() -> str:
    """In lower case, the words that may show among arguments although no payload has them."""
    names = (name for found in registry.declarations() for name in found.signature.parameters)
    return " ".join([_OWN_WORDS, *set(names)]).lower()


def stored_arguments(task: str, payload: bytes) -> list[dict[str | None, object]]:
    """Each argument's name with the plain values in it, as far as the payload can be read.

    The context and the secret defaults count too, since an error may quote those as well.
    """
    declaration = registry.find(task)
    try:
        call = read_call(declaration, payload)
        context = contents(stored_context(payload))
        defaults = declaration and declaration.secret_defaults
        return [
            *({each.name: contents(each.value)} for each in call),
            {None: context, "secret": defaults},
        ]
    except _UNREADABLE:
        return []


def read_call(declaration: registry.Declaration | None, payload: bytes) -> list[_Argument]:
    match json.loads(payload):
        case [list(args)]:
            named = []
        case [list(args), dict(kwargs), *_]:
            named = untag(kwargs)[1]
        case _:
            raise ValueError
    parameters = declaration.signature.parameters.values() if declaration else ()
    names = [(found.name, found.name) for found in parameters if found.kind in _POSITIONAL]
    rest = next((p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL), None)
    given = zip(chain(names, repeat(("", rest))), args, strict=False)
    return [
        *(_Argument(label, name, value) for (label, name), value in given),
        *(_Argument(str(name), str(name), value) for name, value in named),
    ]


def untag(value: dict[str, Any]) -> tuple[str, Any]:
    if len(value) == 1 and (tag := next(iter(value))).startswith("$"):
        return tag, value[tag]
    return "$dict", value.items()


def as_pair(value: Any) -> list[Any] | None:
    """The two items of a stored list or tuple that is a name and a text."""
    items = value.get("$tuple") if isinstance(value, dict) and len(value) == 1 else value
    if not isinstance(items, list) or len(items) != 2 or list in map(type, items):
        return None
    return items if is_pair(contents(items)) else None


def contents(value: Any) -> object:
    """The plain values in a stored one."""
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
            # Stored as text, but the log must not hide it as it does any long text.
            return UserString(content[0] if content and isinstance(content, list) else content)
    return contents(content)
