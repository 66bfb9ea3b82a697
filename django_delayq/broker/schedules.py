"""A periodic task's watermark: the time up to which its ticks have fired."""

import math
from collections.abc import Mapping

from ..core.options.schedule import Schedule
from .commands import Enqueue
from .connection.client import ScriptRunner

# Stored in place of a job's token, for a tick that another queue has taken.
_MOVED = "moved"


class Watermarks:
    """One periodic task's watermark. `batch` has the options for its jobs, and no jobs."""

    def __init__(
        self, runner: ScriptRunner, queue: str, schedule: Schedule, batch: Enqueue
    ) -> None:
        self._runner = runner
        self._queue = queue
        self._schedule = schedule
        self._batch = batch

    def read(self, known: int | None = None) -> int:
        """Return the watermark. If Redis has none, it starts at `known`, or else now."""
        header = f"{self._schedule.fingerprint} {known or '-'} {' '.join(self._batch.names)}"
        return int(self._runner.run("sync_watermark", self._queue, header))

    def peek(self) -> int:
        """The watermark, or 0, without starting the schedule."""
        return self.mark_fired(0, "-")[0]

    def mark_fired(self, tick: int, token: str) -> tuple[int, str]:
        """Advance the watermark to a fired tick. Returns it, and its job's token."""
        header = f"{tick} {token} {' '.join(self._batch.names)}"
        watermark, latest = self._runner.run("mark_fired", self._queue, header)
        return int(watermark), latest.decode()

    def take(self, tick: int) -> bool:
        """Stop the tick from firing in this queue, which its task has left. False if too late."""
        return self.mark_fired(tick, _MOVED)[1] == _MOVED

    def advance(
        self, tokens_by_tick: Mapping[int, str], payload: bytes, *, takes_precedence: bool = False
    ) -> int:
        """Enqueue the ticks that have not fired yet. Returns how many would have overlapped.

        With `takes_precedence`, this also fires a tick that another queue has taken.
        """
        delay = math.ceil(self._batch.when.delay * 1000)
        header = f"{self._schedule.overlap:d} {delay} {takes_precedence:d}"
        jobs = (f"{tick} {token}".encode() + payload for tick, token in tokens_by_tick.items())
        return int(
            self._runner.run("fire_ticks", self._queue, header, *self._batch.arguments(), *jobs)
        )
