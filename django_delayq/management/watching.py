"""`delayq stats --watch`."""

import json
import os
import textwrap
import time
from contextlib import suppress
from datetime import UTC, datetime

from django.core.management.base import CommandError, OutputWrapper
from django.db import close_old_connections

from ..core.time_values import to_local
from ..exceptions import BrokerUnavailable
from ..worker.runtime.logs import abandon_closed_output
from . import stats
from .output import printable, terminal_size

_SHORTEST, _LONGEST = 0.1, 86_400
_UP_AND_ERASE = "\r\x1b[{}A\x1b[J"


def watch(stdout: OutputWrapper, seconds: float, *, as_json: bool) -> None:
    if not _SHORTEST <= seconds <= _LONGEST:
        raise CommandError(
            f"--watch must be from {_SHORTEST} to {_LONGEST} seconds, not {seconds:g}."
        )
    redraws = stdout.isatty() and os.environ.get("TERM") != "dumb"
    screen = _Screen(stdout)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            if as_json:
                stdout.write(_json_line())
            elif redraws:
                screen.redraw(_lines())
            else:
                stdout.write("\n".join(_lines()) + "\n\n")
            stdout.flush()
            time.sleep(seconds)
    # Or Python would complain at its exit of a reader, such as `head`, that has seen enough.
    abandon_closed_output()


def _now() -> datetime:
    return to_local(datetime.now(UTC))


def _json_line() -> str:
    at = _now().isoformat(timespec="milliseconds")
    try:
        return json.dumps({"time": at, "queues": stats.figures(stats.read())})
    except BrokerUnavailable as error:
        return json.dumps({"time": at, "error": str(error)})


def _lines() -> list[str]:
    at = _now().isoformat(" ", "seconds")
    try:
        queues = stats.read()
    except BrokerUnavailable as error:
        return [at, printable(str(error))]
    try:
        return [at, *stats.lines(queues), *stats.warnings(queues)]
    finally:
        # As after a request, or a database that restarts would end the warnings for good.
        close_old_connections()


class _Screen:
    """Draws over its last lines, and leaves alone what the terminal showed before."""

    def __init__(self, terminal: OutputWrapper) -> None:
        self._terminal = terminal
        self._height = 0

    def redraw(self, lines: list[str]) -> None:
        # The cursor finds its way back only if no line wraps and none scrolls out of sight.
        size = terminal_size(self._terminal)
        rows = [row for line in lines for row in textwrap.wrap(line, size.columns)]
        if len(rows) >= size.lines > 2:
            rows[size.lines - 2 :] = [f"and {len(rows) - size.lines + 2} more lines"]
        back = _UP_AND_ERASE.format(self._height) if self._height else ""
        self._terminal.write(back + "\n".join(rows))
        self._height = len(rows)
