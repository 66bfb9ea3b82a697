"""Where a subcommand writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.management.base import OutputWrapper

from .output import printable
from .progress import ProgressBar, Total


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
        """`total` is only called if there is a bar to draw."""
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
