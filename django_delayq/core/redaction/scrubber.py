"""Takes the secrets out of a stored payload and result, for a job that needs them no more.

Like `display`, it works on the stored JSON alone, and hides what that would.
"""

import json
import re
import sys
from typing import Any

from .. import codec, registry
from ..hooks import CONTEXT
from ..job import MALFORMED
from .job_text import as_pair, contents, read_call, untag
from .secrets import MASK, Secrets, is_secret

_UNREADABLE = (LookupError, RecursionError, TypeError, ValueError)
# Text without any of these has no name for a value, and no URL with a password.
_MARKS = re.compile("""[{=@]|['"][:,]""")
_KEYS = re.compile(r'"((?:[^"\\]++|\\.)*+)"(?::|())')
_FIRST_ITEMS = re.compile(r'\["([^"\\]++)",')
_NAMES_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]++)(?:=|'|\\+"):?""")
# What the patterns above cannot see into, and a payload that has been masked before.
_OPAQUE = re.compile(rf'"(\$dict|\$str|\$bytes|{codec.MASKED_CALL})":')
_WITHHELD = f'{{"{codec.MASKED_RESULT}":"{MASK}"}}'


class Scrubber:
    """For the jobs of one task."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._declaration = declaration = registry.find(task)
        self._declared = declaration.options.secrets if declaration else frozenset()
        self._defaults = declaration.secret_defaults if declaration else []
        self._takes_secret = (
            declaration is None
            or bool(self._defaults)
            or any(is_secret(name, self._declared) for name in declaration.signature.parameters)
        )

    def may_find_any(self, payload: str, result: str) -> bool:
        """A quick look, which never misses a secret."""
        if self._takes_secret or self._names_secret(payload):
            return True
        return bool(result) and self._names_secret(result)

    def scrub(self, payload: str, result: str, version: int) -> tuple[str, str]:
        """Each comes back as it is, or else marked so that nothing can take it for the original."""
        earlier = codec.masked_at(payload.encode())
        if earlier == version:
            return payload, result
        if earlier:
            # The job has ended once more, and its result may repeat secrets that are gone.
            return payload, result and _WITHHELD
        # The first pass finds the values, and the second the places that repeat them.
        finder = _Masker(self._declared, [])
        self._payload(payload, finder, version)
        self._result(result, finder)
        masker = _Masker(self._declared, [finder.found, self._defaults])
        return self._payload(payload, masker, version), self._result(result, masker)

    def _names_secret(self, text: str) -> bool:
        if not _MARKS.search(text):
            return False
        if _OPAQUE.search(text):
            return True
        if "://" in text and "@" in text:
            return True
        keys = (found[1] for found in _KEYS.finditer(text) if found[2] is None)
        names = {*keys, *_FIRST_ITEMS.findall(text), *_NAMES_IN_TEXT.findall(text)}
        return any("\\" in name or is_secret(name, self._declared) for name in names)

    def _payload(self, text: str, masker: "_Masker", version: int) -> str:
        if not text:
            return text
        try:
            if self._task == MALFORMED:
                raise ValueError
            parts: list[Any] = [*json.loads(text), {}, {}]
            args, kwargs, overrides = parts[:3]
            # Without its task, nobody can tell what a piece of text is.
            named = zip(read_call(self._declaration, text.encode()), args, strict=False)
            args = [
                masker.hidden(value)
                if argument.name is None and isinstance(value, str)
                else masker.under(argument.name, value)
                for argument, value in named
            ]
            if CONTEXT in overrides:
                overrides = {**overrides, CONTEXT: masker.by_name(overrides[CONTEXT])}
            kwargs = masker.by_name(kwargs)
            if not masker.take_news():
                return text
        except _UNREADABLE:
            args, kwargs, overrides = [MASK], {}, {}
        return _dump([args, kwargs, {**overrides, codec.MASKED_CALL: version}])

    def _result(self, text: str, masker: "_Masker") -> str:
        if not text or codec.is_masked_result(text.encode()):
            return text
        masker.short_too = True
        try:
            masked = masker.inside(json.loads(text))
        except _UNREADABLE:
            return _WITHHELD
        return _dump({codec.MASKED_RESULT: masked}) if masker.take_news() else text


class _Masker:
    """Copies stored values without what is under a secret's name, or repeats a `known` one."""

    def __init__(self, declared: frozenset[str], known: list[object]) -> None:
        self.found: list[object] = []
        # Among arguments, a secret PIN of 1 must not hide order 1.
        self.short_too = False
        self._declared = declared
        self._secrets = Secrets({"secret": known}, declared)
        self._has_news = False

    def take_news(self) -> bool:
        """Whether anything was masked since the last call."""
        has_news, self._has_news = self._has_news, False
        return has_news

    def hidden(self, value: Any) -> str:
        self.found.append(contents(value))
        self._has_news = True
        return MASK

    def under(self, name: object, value: Any) -> Any:
        if value in (None, "", [], {}) or isinstance(value, bool):
            return value
        is_hidden = is_secret(name, self._declared) and not self._is_count(str(name), value)
        return self.hidden(value) if is_hidden else self.inside(value)

    def by_name(self, named: dict[str, Any]) -> Any:
        """Keeps the names, which are the code's and not data."""
        if untag(named)[0] != "$dict" or "$dict" in named:
            return self.inside(named)
        return {name: self.under(name, value) for name, value in named.items()}

    def inside(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._item(item) for item in value]
        if isinstance(value, str):
            return self._text(value, short_too=self.short_too)
        if not isinstance(value, dict):
            is_number = value is not None and not isinstance(value, bool)
            return MASK if is_number and self.inside(str(value)) != str(value) else value
        tag, content = untag(value)
        if tag in ("$bytes", "$str"):
            plain = contents(value)
            text = plain.decode(errors="replace") if isinstance(plain, bytes) else plain
            return value if self.inside(text) == text else MASK
        if tag != "$dict":
            masked = self.inside(content)
            return MASK if isinstance(content, str) and masked != content else {tag: masked}
        if tag in value and len(value) == 1:
            return {
                tag: [[self.inside(key), self.under(contents(key), item)] for key, item in content]
            }
        return {self._text(key, short_too=False): self.under(key, item) for key, item in content}

    def _item(self, value: Any) -> Any:
        pair = as_pair(value)
        if not pair or not is_secret(name := contents(pair[0]), self._declared):
            return self.inside(value)
        masked = [self.inside(pair[0]), self.under(name, pair[1])]
        return masked if isinstance(value, list) else {"$tuple": masked}

    def _text(self, text: str, *, short_too: bool) -> str:
        hidden = self._secrets.hide(text, short_too=short_too)
        self._has_news |= hidden != text
        return hidden

    def _is_count(self, name: str, value: Any) -> bool:
        """As in `total_tokens`. What is only shown may be masked in doubt, but this is for good."""
        name = name.lower()
        return type(value) is int and name.endswith("tokens") and name not in self._declared


def _dump(flat: Any) -> str:
    return codec.dump(flat, sys.maxsize).decode()
