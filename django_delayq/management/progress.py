"""A progress bar: one line of a terminal, which is erased when the work ends."""

import math
import time
from collections.abc import Callable

from django.core.management.base import OutputWrapper

from .output import terminal_size

_DRAW_EVERY = 0.1
_BAR_WIDTH = 24
_ECHO = len("^C")

Total = Callable[[], int | None]


class ProgressBar:
    """Without a total it shows a count, and without a terminal nothing."""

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
            # A line that wraps cannot be drawn over.
            line = self._line()[: terminal_size(self._terminal).columns - _ECHO - 1]
            self._write(f"\r{line.ljust(self._width)}")
            self._width = len(line)

    def erase(self) -> None:
        if self._width:
            self._write(f"\r{' ' * (self._width + _ECHO)}\r")
            self._width, self._draw_at = 0, -math.inf

    def _line(self) -> str:
        if not self._total:
            return f"{self._title}: {self._done:,}"
        # More may have turned up since they were counted.
        total = max(self._total, self._done)
        bar = "#" * (_BAR_WIDTH * self._done // total)
        percent = 100 * self._done // total
        return f"{self._title} [{bar:-<{_BAR_WIDTH}}] {percent:3}%  {self._done:,} of {total:,}"

    def _write(self, text: str) -> None:
        assert self._terminal is not None
        # Django would paint it red, as an error.
        self._terminal.write(text, style_func=str, ending="")
        self._terminal.flush()
