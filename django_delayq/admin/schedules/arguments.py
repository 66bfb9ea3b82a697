"""A schedule's arguments as JSON text for its form, with the secrets masked.

The text is the stored JSON, in which a Decimal is `{"$decimal": "9.90"}`, so every type survives an
edit. A `***` that stays in its place stands for the stored secret.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from ...core import codec
from ...core.conditional import split_payload
from ...core.conf import get_config
from ...core.hooks import stored_context
from ...core.redaction.secrets import MASK, Secrets
from ...core.redaction.stored import UNREADABLE, Masker, TaskSecrets, contents
from ...exceptions import SerializationError

FIELDS = ("args", "kwargs")
# Replaces a newly typed secret when the form is shown again. MASK would keep the old secret.
RETYPE = "<type the secret again>"

_NOT_JSON = {"True": "true", "False": "false", "None": "null", "\uff0c": ",", "\uff1a": ":"}
_TOKENS = re.compile(
    r'"(?:[^"\\]|\\.)*+"'
    r"|'((?:[^'\\]|\\.)*+)'"
    r"|[\u201c-\u201e]([^\u201c-\u201e]*+)[\u201c\u201d]"
    r"|[\u2018-\u201a]([^\u2018-\u201a]*+)[\u2018\u2019]"
    rf"|{'|'.join(_NOT_JSON)}"
)

_Path = tuple[str | int, ...]


class Arguments:
    """One task's stored call. `stored` and `shown` have its JSON values under `FIELDS`."""

    stored: dict[str, Any]

    def __init__(self, task: str, payload: str) -> None:
        self.task, self.payload = task, payload
        try:
            self._read(payload.encode())
        except UNREADABLE:
            # The form shows no arguments, and the payload stays until someone types some.
            self._read(b"[[]]")
            self.stored = dict.fromkeys(FIELDS)

    def _read(self, payload: bytes) -> None:
        task = TaskSecrets(self.task, payload)
        args, kwargs, self._overrides = split_payload(payload)

        def masked(masker: Masker) -> dict[str, Any]:
            positional = map(masker.argument, task.arguments(payload)[: len(args)])
            return {"args": list(positional), "kwargs": masker.keywords(kwargs)}

        # The first pass finds the secrets, and the second masks the places that repeat them too.
        finder = Masker(task, for_display=True)
        masked(finder)
        self.secrets: Secrets = finder.secrets(contents(stored_context(payload)))
        self.stored = {"args": args, "kwargs": kwargs}
        self.shown = masked(Masker(task, self.secrets, for_display=True))

    def text(self, name: str) -> str:
        return _dump(self.shown[name])

    def edited(self, task: str, typed: dict[str, Any], *, keeps_secrets: bool) -> "Arguments":
        """The call that the form asks for. Raises ValidationError if it could reveal a secret."""
        kept: list[_Path] = []
        values = {
            name: self._restore((name,), typed[name], self.shown[name], self.stored[name], kept)
            for name in FIELDS
        }
        if kept and not keeps_secrets:
            text = gettext(
                "A secret is not passed on to another task. Type a value in place of each ***."
            )
            raise ValidationError({str(kept[0][0]): text})
        is_same = _dump(values) == _dump(self.stored)
        edited = Arguments(task, self.payload if is_same else self._encode(task, values))
        for path in kept:
            if _at(path, edited.shown) != _at(path, self.shown):
                raise _misplaced(path)
        return edited

    def _restore(self, path: _Path, typed: Any, shown: Any, stored: Any, kept: list[_Path]) -> Any:
        """Puts the secrets back into a typed value, and notes their places in `kept`."""
        if stored is None or _dump(self.shown) == _dump(self.stored) or MASK not in _dump(typed):
            return typed
        if _is_alike(shown, stored) and type(typed) is type(stored):
            restored = typed.copy()
            for key, has_stayed in _keys(typed, shown):
                if has_stayed:
                    place = (*path, key)
                    restored[key] = self._restore(place, typed[key], shown[key], stored[key], kept)
                elif MASK in _dump([key, typed[key]]):
                    raise _misplaced(path)
            return restored
        if shown == stored and MASK in _dump(stored):
            return typed  # the asterisks are the argument's own
        if _dump(typed) != _dump(shown):
            raise _misplaced(path)
        kept.append(path)
        return stored

    def _encode(self, task: str, values: dict[str, Any]) -> str:
        limit = get_config().max_payload
        for name in FIELDS:
            try:
                codec.flatten(codec.decode(json.dumps(values[name]).encode()), limit)
                payload = codec.dump([*values.values(), self._overrides], limit)
            except (SerializationError, codec.EncodeError, UnicodeError) as error:
                # A project's decoder may quote the value that it refuses.
                secrets = Arguments(task, json.dumps(list(values.values()))).secrets
                cause = secrets.hide_in_error(str(error.__cause__ or error))
                text = gettext("A value cannot be stored: %(cause)s") % {"cause": cause}
                raise ValidationError({name: text}) from None
        return payload.decode()


def parse(text: str) -> Any:
    """Reads JSON, also with single or smart quotes, and with Python's True, False and None."""
    if RETYPE in text:
        message = gettext("Type the secret again, in place of %(mark)s.")
        raise ValidationError(message % {"mark": RETYPE})
    try:
        return _load(text)
    except json.JSONDecodeError as error:
        message = gettext("This is not valid JSON. Line %(line)s, column %(column)s: %(cause)s.")
        place = {"line": error.lineno, "column": error.colno, "cause": error.msg}
        raise ValidationError(message % place) from None
    except (RecursionError, ValueError):
        message = gettext("A number is too large or not finite, or the values are nested too deep.")
        raise ValidationError(message) from None


def without_typed_secrets(task: str, texts: dict[str, str]) -> dict[str, str]:
    """The typed texts as they can be sent back to the browser, as for a password field."""
    safe, call = dict(texts), dict[str, Any](args=[], kwargs={})
    for name, text in texts.items():
        try:
            value = _load(text)
        except (RecursionError, ValueError):
            value = None
        if type(value) is type(call[name]):
            call[name] = value
        elif (hidden := Secrets((), TaskSecrets(task).declared).hide(text)) != text:
            safe[name] = hidden.replace(MASK, RETYPE)
    shown = Arguments(task, json.dumps(list(call.values()))).shown
    for name in texts:
        # A malformed tag prevents the masking, and so nothing is shown.
        if _dump(shown[name]) != _dump(call[name]):
            safe[name] = _dump(_to_retype(call[name], shown[name])) if shown[name] else RETYPE
    return safe


def _to_retype(typed: Any, shown: Any) -> Any:
    if not _is_alike(typed, shown):
        return typed if typed == shown else json.loads(_dump(shown).replace(MASK, RETYPE))
    if isinstance(typed, list):
        return list(map(_to_retype, typed, shown))
    return {key: _to_retype(typed[key], shown[key]) for key in typed}


def _load(text: str) -> Any:
    value = json.loads(_TOKENS.sub(_as_json, text))
    json.dumps(value, allow_nan=False)
    return value


def _as_json(token: re.Match[str]) -> str:
    if token.lastindex is None:
        return _NOT_JSON.get(token[0], token[0])
    escapes = {"\\'": "'", '"': '\\"'}
    inside = re.sub(r'\\.|"', lambda found: escapes.get(found[0], found[0]), token[token.lastindex])
    return f'"{inside}"'


def _dump(value: Any) -> str:
    # A page cannot hold a lone surrogate, so that stays an escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _is_alike(one: Any, other: Any) -> bool:
    """Whether both are lists of one length, or objects with the same keys."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other)
    return isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys()


def _keys(typed: Any, shown: Any) -> Iterator[tuple[Any, bool]]:
    """Each key or index of a typed value, and whether its item is the one that was shown there."""
    if isinstance(typed, dict):
        yield from ((key, key in shown) for key in typed)
        return
    for index, item in enumerate(typed):
        # An item that has moved up must not get the secret of the one that it replaces.
        is_edited = len(typed) == len(shown) and item not in shown
        yield index, is_edited or shown[index : index + 1] == [item]


def _at(path: _Path, value: Any) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _misplaced(path: _Path) -> ValidationError:
    text = gettext(
        "A *** keeps a secret only in its own place, and only while that stays masked. "
        "Undo the change, or type a value in place of each ***."
    )
    return ValidationError({str(path[0]): text})
