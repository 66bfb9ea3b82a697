"""Text for a terminal."""

import os
import re
from collections.abc import Iterator, Sequence

from django.core.management.base import OutputWrapper

# Jobs carry text from anywhere, and a terminal would obey the control characters in it.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def terminal_size(terminal: OutputWrapper) -> os.terminal_size:
    try:
        columns, lines = os.get_terminal_size(terminal.fileno())
    except (OSError, ValueError):
        columns = lines = 0
    # A new pseudo-terminal, as in a container, has no size yet.
    return os.terminal_size((columns or 80, lines or 24))


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column is a name, and the others are figures."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, others)])
