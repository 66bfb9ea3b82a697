"""A place among the dead letters, as text for a URL."""

import re

from ..broker import Cursor

# The millisecond of a death and, in hexadecimal, the entry that died then.
_TEXT = re.compile(r"([0-9]{1,16})-((?:[0-9a-f]{2})*)")


def to_text(cursor: Cursor) -> str:
    return f"{cursor.score:.0f}-{cursor.member.hex()}"


def from_text(text: str) -> Cursor | None:
    """None, which means the beginning, for any text that `to_text` did not make."""
    match = _TEXT.fullmatch(text)
    return Cursor(int(match[1]), bytes.fromhex(match[2])) if match else None
