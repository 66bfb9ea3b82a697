"""Keeps a job's arguments out of the log, even where an exception repeats them."""

import re
from collections.abc import Iterator, Mapping

MASK = "***"

_SECRET_NAME = re.compile("api|auth|card|credential|key|pass|pin|secret|signature|token", re.I)
# Shorter text under an innocent name is more likely a word of the message than a secret.
_MIN_LENGTH = 8


def mask(text: str, arguments: Mapping[str, object]) -> str:
    """`text` without any long text among `arguments`, or any value that is named like a secret."""
    found = {secret for secret in _secrets(arguments, False) if secret and secret in text}
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _secrets(value: object, named_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, named_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _secrets(item, named_secret)
    elif isinstance(value, str | bytes):
        if named_secret or len(value) >= _MIN_LENGTH:
            yield value if isinstance(value, str) else value.decode(errors="replace")
            yield repr(value).removeprefix("b")[1:-1]
    elif named_secret and value is not None and not isinstance(value, bool):
        yield str(value)
