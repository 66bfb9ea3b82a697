"""A schedule's arguments as JSON text for its form, with the secrets masked.

The text is the stored JSON, in which a Decimal is `{"$decimal": "9.90"}`, so every type survives an
edit. A secret is kept only while the whole call stays as it is: whoever could change the URL beside
it could have it sent anywhere.
"""

import json
import re
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from ...core import codec, registry
from ...core.conditional import split_payload
from ...core.conf import get_config
from ...core.hooks import stored_context
from ...core.redaction.job_text import Display
from ...core.redaction.secrets import MASK, Secrets, is_secret
from ...core.redaction.stored import UNREADABLE, Masker, TaskSecrets, contents
from ...exceptions import SerializationError
from .. import typed_json

FIELDS = ("args", "kwargs")
# Replaces a newly typed secret when the form is shown again. MASK could keep the old secret.
RETYPE = "<type the secret again>"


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
        self._context = stored_context(payload)
        self.secrets: Secrets = finder.secrets(contents(self._context))
        self.stored = {"args": args, "kwargs": kwargs}
        self.shown = masked(Masker(task, self.secrets, for_display=True))

    def text(self, name: str) -> str:
        return _dump(self.shown[name])

    def mask_all(self) -> None:
        """For a task that is gone: any of its arguments, even a number, may have been a secret."""
        if self.stored["args"] is not None:
            args, kwargs = self.stored.values()
            self.shown = {"args": [MASK] * len(args), "kwargs": dict.fromkeys(kwargs, MASK)}

    def edited(self, task: str, typed: dict[str, Any]) -> "Arguments":
        """The call that the form asks for. Raises ValidationError if it would pass a secret on."""
        is_same_task = (registry.find(task) or task) == (registry.find(self.task) or self.task)
        if is_same_task and _dump(typed) == _dump(self.shown):
            return self
        # A whole mask may also have been copied from another schedule's form.
        mask = MASK if _dump(self.shown) != _dump(self.stored) else _dump(MASK)
        if masked := [name for name in FIELDS if mask in _dump(typed[name])]:
            text = gettext(
                "A secret is kept only while the task and all its arguments stay as they are. "
                "Type a value in place of each ***."
            )
            raise ValidationError(dict.fromkeys(masked, text))
        if self._has_secret_context():
            text = gettext("Its context has a secret, so only code can change this call.")
            raise ValidationError({"task": text})
        return Arguments(task, self._encode(task, typed))

    def _has_secret_context(self) -> bool:
        masker = Masker(TaskSecrets(self.task), Secrets(()))
        masker.value(self._context)
        return masker.has_masked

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


def as_call(task: str, payload: str, separator: str = ", ") -> str:
    """The arguments for reading. None is shown once the task is gone, as in `mask_all`."""
    text = Display(task, payload.encode()).arguments(separator)
    return text if registry.find(task) else text and MASK


def parse(text: str) -> Any:
    if RETYPE in text:
        message = gettext("Type the secret again, in place of %(mark)s.")
        raise ValidationError(message % {"mark": RETYPE})
    return typed_json.parse(text)


def without_typed_secrets(task: str, texts: dict[str, str]) -> dict[str, str]:
    """The typed texts as they can be sent back to the browser, as for a password field."""
    safe, call = dict(texts), dict[str, Any](args=[], kwargs={})
    for name, text in texts.items():
        try:
            value = typed_json.load(text)
        except (RecursionError, ValueError):
            value = None
        if type(value) is type(call[name]):
            call[name] = value
        elif _may_have_secret(TaskSecrets(task), name, text):
            safe[name] = RETYPE
    shown = Arguments(task, json.dumps(list(call.values()))).shown
    for name in texts:
        # A malformed tag prevents the masking, and so nothing is shown.
        if _dump(shown[name]) != _dump(call[name]):
            safe[name] = _dump(_to_retype(call[name], shown[name])) if shown[name] else RETYPE
    return safe


def _may_have_secret(task: TaskSecrets, field: str, text: str) -> bool:
    """For text that is not valid JSON, in which a secret's place cannot be told."""
    if not text.strip():
        return False
    if task.parameters is None or task.has_secret_behind_decorator:
        return True
    names = [*re.findall(r"[\w-]+", text), *(task.parameters if field == "args" else ())]
    return any(is_secret(name, task.declared) for name in names) or Secrets(()).hide(text) != text


def _to_retype(typed: Any, shown: Any) -> Any:
    if not _is_alike(typed, shown):
        return typed if typed == shown else json.loads(_dump(shown).replace(MASK, RETYPE))
    if isinstance(typed, list):
        return list(map(_to_retype, typed, shown))
    return {key: _to_retype(typed[key], shown[key]) for key in typed}


def _dump(value: Any) -> str:
    # A page cannot hold a lone surrogate, so that stays an escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _is_alike(one: Any, other: Any) -> bool:
    """Whether both are lists of one length, or objects with the same keys."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other)
    return isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys()
