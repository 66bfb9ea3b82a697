"""Terminal output for the subcommands: messages, tables and a progress bar."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.management.base import OutputWrapper

# Jobs carry text from anywhere, and a terminal would obey the control characters in it.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_DRAW_EVERY = 0.1
_BAR_WIDTH = 24
_CTRL_C_WIDTH = len("^C")

Total = Callable[[], int | None]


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
    """Aligns rows as a table, with the first column to the left and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, others)])


class ProgressBar:
    """A one-line progress bar, or a plain count without a total. Silent without a terminal."""

    def __init__(self, title: str, total: int | None, terminal: OutputWrapper | None) -> None:
        self._title = title
        self._total = total
        self._terminal = terminal
        self._done = 0
        self._width = 0
        self._draw_at = -math.inf

    def advance(self, count: int) -> None:
        self.show(self._done + count)

    def show(self, done: int) -> None:
        self._done = done
        if self._terminal and time.monotonic() >= self._draw_at:
            self._draw_at = time.monotonic() + _DRAW_EVERY if done else -math.inf
            # Truncate the line, because a wrapped one cannot be overwritten.
            line = self._line()[: terminal_size(self._terminal).columns - _CTRL_C_WIDTH - 1]
            self._write(f"\r{line.ljust(self._width)}")
            self._width = len(line)

    def erase(self) -> None:
        if self._width:
            self._write(f"\r{' ' * (self._width + _CTRL_C_WIDTH)}\r")
            self._width, self._draw_at = 0, -math.inf

    def _line(self) -> str:
        if not self._total:
            return f"{self._title}: {self._done:,}"
        # More items may have appeared since they were counted.
        total = max(self._total, self._done)
        bar = "#" * (_BAR_WIDTH * self._done // total)
        percent = 100 * self._done // total
        return f"{self._title} [{bar:-<{_BAR_WIDTH}}] {percent:3}%  {self._done:,} of {total:,}"

    def _write(self, text: str) -> None:
        assert self._terminal is not None
        # Django would otherwise color stderr red.
        self._terminal.write(text, style_func=str, ending="")
        self._terminal.flush()


@dataclass(slots=True)
class Console:
    stdout: OutputWrapper
    stderr: OutputWrapper
    verbosity: int
    _progress: ProgressBar | None = None

    def say(self, text: str, level: int = 1) -> None:
        if self.verbosity >= level:
            if self._progress:
                self._progress.erase()
            self.stdout.write(printable(text))

    @property
    def shows_progress(self) -> bool:
        return self.verbosity > 0 and self.stderr.isatty()

    @contextmanager
    def progress(self, title: str, total: Total = lambda: None) -> Iterator[ProgressBar]:
        """Shows a progress bar during the block. `total` is called only if the bar is drawn."""
        if self.shows_progress:
            self._progress = progress = ProgressBar(title, total(), self.stderr)
        else:
            progress = ProgressBar(title, None, None)
        try:
            progress.show(0)
            yield progress
        finally:
            progress.erase()
            self._progress = None
