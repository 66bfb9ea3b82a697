"""A job's stored arguments, result and errors as text for people, with its secrets masked."""

import json
from typing import Any

from .. import codec, registry
from ..hooks import stored_context, without_context
from ..job import MALFORMED, Failure
from ..text import as_text, storable
from .stored import UNREADABLE, Argument, Masker, TaskSecrets, contents, untag

_LIMIT = 50_000
_CLASS_NAMES = {"$decimal": "Decimal", "$uuid": "UUID", "$path": "Path"}
# Words that rendering adds to values: JSON spells None as null, and an empty set as a tag.
_RENDERED_WORDS = "none set"


class Display:
    """Renders one job. With `reveal`, only what was stored masked stays masked."""

    def __init__(
        self, task: str, payload: bytes, *, reveal: bool = False, limit: int = _LIMIT
    ) -> None:
        task_secrets = TaskSecrets(task, payload)
        self._masker = Masker(task_secrets, for_display=True)
        self._reveal = reveal
        self._limit = limit
        self._payload = payload
        self._arguments: list[str] | None = None
        context = None
        try:
            if task != MALFORMED:
                self._arguments = list(map(self._argument, task_secrets.arguments(payload)))
            context = contents(stored_context(payload))
        except UNREADABLE:
            self._arguments = None
        self._secrets = self._masker.secrets(context)

    def arguments(self, separator: str = ", ") -> str:
        """The arguments as in a Python call, or the raw payload if it holds no call."""
        if self._arguments is None:
            return self.text(as_text(self._payload), short_too=False)
        # A secret PIN of 1 must not hide order 1.
        return self.text(separator.join(self._arguments), short_too=False)

    def payload(self) -> bytes:
        """The payload with its arguments unmasked, but without the job's context."""
        return self._payload if self._reveal else without_context(self._payload)

    def result(self, encoded: bytes) -> str:
        try:
            value = json.loads(encoded)
            return self.text(_render(value if self._reveal else self._masker.value(value)))
        except UNREADABLE:
            return self.text(as_text(encoded))

    def failure(self, failure: Failure) -> Failure:
        return Failure(failure.type, self.text(failure.message), self.text(failure.traceback))

    def text(self, text: str, *, short_too: bool = True) -> str:
        hidden = text if self._reveal else self._secrets.hide(text, short_too=short_too)
        return storable(hidden, self._limit)

    def _argument(self, argument: Argument) -> str:
        shown = _render(argument.value if self._reveal else self._masker.argument(argument))
        return f"{argument.label}={shown}" if argument.label else shown


def _render(value: Any) -> str:
    """A stored value in Python's notation."""
    if isinstance(value, list):
        return f"[{_render_items(value)}]"
    if not isinstance(value, dict):
        return repr(value)
    tag, content = untag(value)
    match tag:
        case codec.MASKED_RESULT:
            return _render(content)
        case "$str" | "$bytes":
            return repr(contents(value))
        case "$dict":
            pairs = (f"{_render(key)}: {_render(item)}" for key, item in content)
            return f"{{{', '.join(pairs)}}}"
        case "$tuple":
            return f"({_render_items(content)}{',' if len(content) == 1 else ''})"
        case "$set":
            return f"{{{_render_items(content)}}}" if content else "set()"
        case "$int":
            return hex(int(content, 16))
    inside = _render_items(content) if tag == "$timedelta" else _render(content)
    return f"{_CLASS_NAMES.get(tag) or tag.lstrip('$:')}({inside})"


def _render_items(values: Any) -> str:
    return ", ".join(map(_render, values))


def added_words() -> str:
    """The words that rendered arguments may contain although no payload does, in lower case."""
    names = (name for found in registry.declarations() for name in found.signature.parameters)
    return " ".join([_RENDERED_WORDS, *set(names)]).lower()
