"""Masks the secrets in the payload and result that the database keeps of a finished job."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from .. import codec
from ..hooks import CONTEXT
from ..job import MALFORMED
from .secrets import MASK, is_secret
from .stored import UNREADABLE, Masker, TaskSecrets, listed_secrets

# Text without any of these contains no named value, and no URL with a password.
_PUNCTUATION = re.compile("""[{=@]|['"][:,]""")
_KEYS = re.compile(r'"((?:[^"\\]++|\\.)*+)"(?::|())')
_FIRST_ITEMS = re.compile(r'\["([^"\\]++)",')
_NAMES_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]++)(?:=|'|\\+"):?""")
# Encodings that the patterns above cannot search, and a payload that is already masked.
_OPAQUE = re.compile(rf'"(\$dict|\$str|\$bytes|\$:[^"]+|{codec.MASKED_CALL})":')
_WITHHELD = f'{{"{codec.MASKED_RESULT}":"{MASK}"}}'


class Scrubber(TaskSecrets):
    """Masks the payloads and results of one task's jobs."""

    def __init__(self, task: str, payload: bytes = b"") -> None:
        super().__init__(task, payload)
        self._takes_secret = (
            self.parameters is None
            or bool(self.defaults)
            or self.has_secret_behind_decorator
            or any(is_secret(name, self.declared) for name in self.parameters)
        )

    def may_find_any(self, payload: str, result: str) -> bool:
        """A cheap check for whether `scrub` is needed. It never misses a secret."""
        if self._takes_secret or self._names_secret(payload):
            return True
        return bool(result) and self._names_secret(result)

    def scrub(
        self, payload: str, result: str, version: int, known: Sequence[object] = ()
    ) -> tuple[str, str]:
        """Returns the payload and the result, each either unchanged or masked and tagged so.

        `known` has further secrets to mask, as `find` returns them.
        """
        earlier = codec.masked_at(payload.encode())
        if earlier == version:
            return payload, result
        if earlier:
            # The job has ended again. Its new result may repeat secrets that we no longer know.
            return payload, result and _WITHHELD
        return self._for(payload)._mask(payload, result, version, known)

    def scrub_message(self, name: str, value: str, known: Sequence[object] = ()) -> str:
        """Masks a message to a workflow's run as a value of that name, if it is not masked yet."""
        if not value or codec.is_masked_result(value.encode()):
            return value
        return _WITHHELD if is_secret(name, self.declared) else self._mask("", value, 0, known)[1]

    def find(self, payload: str, result: str) -> list[object]:
        """The secret values in a payload and a result."""
        if not self.may_find_any(payload, result):
            return []
        return list(filter(None, self._for(payload)._finder(payload, result).found))

    def find_in_message(self, name: str, value: str) -> list[object]:
        return self.find("", f"{{{json.dumps(name)}:{value or 'null'}}}")

    def _for(self, payload: str) -> "Scrubber":
        stored = payload.encode()
        return Scrubber(self.task, stored) if listed_secrets(stored) else self

    def _finder(self, payload: str, result: str) -> Masker:
        finder = Masker(self)
        self._payload(payload, finder, 0)
        self._result(result, finder)
        return finder

    def _mask(
        self, payload: str, result: str, version: int, known: Sequence[object]
    ) -> tuple[str, str]:
        # The first pass finds the secrets, and the second masks the places that repeat them too.
        finder = self._finder(payload, result)
        finder.found += known
        masker = Masker(self, finder.secrets())
        return self._payload(payload, masker, version), self._result(result, masker)

    def _names_secret(self, text: str) -> bool:
        if not _PUNCTUATION.search(text):
            return False
        if _OPAQUE.search(text):
            return True
        if "://" in text and "@" in text:
            return True
        keys = (found[1] for found in _KEYS.finditer(text) if found[2] is None)
        names = {*keys, *_FIRST_ITEMS.findall(text), *_NAMES_IN_TEXT.findall(text)}
        return any("\\" in name or is_secret(name, self.declared) for name in names)

    def _payload(self, text: str, masker: Masker, version: int) -> str:
        if not text:
            return text
        try:
            if self.task == MALFORMED:
                raise ValueError
            parts: list[Any] = [*json.loads(text), {}, {}]
            args, kwargs, overrides = parts[:3]
            args = list(map(masker.argument, self.arguments(text.encode())[: len(args)]))
            if CONTEXT in overrides:
                overrides = {**overrides, CONTEXT: masker.keywords(overrides[CONTEXT])}
            kwargs = masker.keywords(kwargs)
            if not masker.has_masked:
                return text
        except UNREADABLE:
            args, kwargs, overrides = [MASK], {}, {}
        return _dump([args, kwargs, {**overrides, codec.MASKED_CALL: version}])

    def _result(self, text: str, masker: Masker) -> str:
        if not text or codec.is_masked_result(text.encode()):
            return text
        masker.short_too, masker.has_masked = True, False
        try:
            masked = masker.value(json.loads(text))
        except UNREADABLE:
            return _WITHHELD
        return _dump({codec.MASKED_RESULT: masked}) if masker.has_masked else text


def _dump(flat: Any) -> str:
    return codec.dump(flat, sys.maxsize).decode()
