"""Pieces of error messages and log lines."""

import difflib
import re
from collections.abc import Iterable

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def suggest(wrong: object, known: Iterable[str]) -> str:
    """A sentence that offers the likeliest of `known`, or else all of them."""
    by_lower = {name.lower(): name for name in sorted(known)}
    if isinstance(wrong, str) and (close := difflib.get_close_matches(wrong.lower(), by_lower, 1)):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from {', '.join(map(repr, by_lower.values()))}."


def storable(text: str, limit: int) -> str:
    """`text` as any database takes it: no NUL, no lone surrogate, at most `limit` characters."""
    if len(text) > limit:
        # Both ends are kept, since a traceback says most at its end.
        gap = f" [... cut from {len(text):,} characters ...] "
        half = (limit - len(gap)) // 2
        text = text[:half] + gap + text[-half:]
    return _UNSTORABLE.sub("\ufffd", text)


def class_name(cls: type) -> str:
    if cls.__module__ == "builtins":
        return cls.__qualname__
    return f"{cls.__module__}.{cls.__qualname__}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h"
