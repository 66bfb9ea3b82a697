"""A periodic task's watermark: the time up to which its ticks have fired."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.options.schedule import Schedule, Ticks
from .commands import Enqueue
from .connection.client import ScriptRunner

# Stored in place of a job's token, for a tick that another queue has taken.
_MOVED = "moved"


class ManualRun(NamedTuple):
    time: int
    token: str
    user: str


class StoredSchedule(NamedTuple):
    """What Redis knows of a periodic task. The watermark is 0 if no worker has stored one."""

    watermark: int = 0
    fingerprint: str = "-"
    token: str = "-"  # of the latest tick's job, unless a restore has set the watermark
    manual: ManualRun | None = None
    skipped: Ticks | None = None  # because the run before was not over
    dropped: Ticks | None = None  # because `catch_up` did not reach back to them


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
        self,
        tokens_by_tick: Mapping[int, str],
        payload: bytes,
        *,
        takes_precedence: bool = False,
        dropped: Ticks | None = None,
    ) -> int:
        """Enqueue the ticks that have not fired yet. Returns how many would have overlapped.

        With `takes_precedence`, this also fires a tick that another queue has taken.
        `dropped` are the earlier ticks that will never fire.
        """
        delay = math.ceil(self._batch.when.delay * 1000)
        header = f"{self._schedule.overlap:d} {delay} {takes_precedence:d}"
        header += "".join(f" {number:d}" for number in dropped or ())
        jobs = (f"{tick} {token}".encode() + payload for tick, token in tokens_by_tick.items())
        return int(
            self._runner.run("fire_ticks", self._queue, header, *self._batch.arguments(), *jobs)
        )


def read_schedules(
    runner: ScriptRunner, queue: str, names_of_each: Iterable[Sequence[str]]
) -> list[StoredSchedule]:
    """Reads several of a queue's periodic tasks, each given by its present and earlier names."""
    found = runner.run("read_schedules", queue, *map(" ".join, names_of_each))
    return [
        _parse(watermark, *(text.decode(errors="replace") for text in texts))
        for watermark, *texts in found
    ]


def note_manual_run(runner: ScriptRunner, queue: str, task: str, token: str, user: str) -> None:
    """Keeps who started a run and when, since the run may get no record."""
    runner.run("note_manual_run", queue, task, f"{token} {user}")


def mark_rows_fired(runner: ScriptRunner, queue: str, until: int) -> None:
    """Say that Redis has had the job of every row's tick up to this millisecond."""
    runner.run("mark_rows_fired", queue, until)


def _parse(
    watermark: int, fingerprint: str, token: str, manual: str, *not_run: str
) -> StoredSchedule:
    run = None
    if manual:
        time, its_token, user = manual.split(" ", 2)
        run = ManualRun(int(time), its_token, user)
    skipped, dropped = map(_parse_ticks, not_run)
    return StoredSchedule(watermark, fingerprint, token, run, skipped, dropped)


def _parse_ticks(note: str) -> Ticks | None:
    if not note:
        return None
    number, first, last, is_cut = map(int, note.split())
    return Ticks(number, first, last, bool(is_cut))
