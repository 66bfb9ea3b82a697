"""Refills the windows of rate limits, and the holds on groups, after Redis has lost them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .batching import in_batches
from .connection.client import ScriptRunner


class Start(NamedTuple):
    millis: int
    token: str
    claim_number: int
    task: str
    group: str

    def __str__(self) -> str:
        return " ".join(map(str, self))


class HeldGroup(NamedTuple):
    ends: int  # in milliseconds, by Redis's clock
    task_names: Sequence[str]
    group: str

    def __str__(self) -> str:
        return f"{self.ends} {','.join(self.task_names)}\n{self.group}"


def recount_arguments(limits: str, entries: Iterable[Start | HeldGroup]) -> Iterable[list[str]]:
    return ([limits, "-", *batch] for batch in in_batches(map(str, entries), len))


class RateWindows:
    """The rate windows of one queue."""

    def __init__(self, runner: ScriptRunner, queue: str, limits: str) -> None:
        self._runner = runner
        self._queue = queue
        self._limits = limits

    def pending_loss(self) -> int:
        """Return the millisecond of a loss after which the windows were not refilled, or 0."""
        return int(self._runner.run("recount_starts", self._queue, self._limits, "-"))

    def refill(self, entries: Iterable[Start | HeldGroup], loss: int) -> None:
        for arguments in recount_arguments(self._limits, entries):
            self._runner.run("recount_starts", self._queue, *arguments)
        self._runner.run("recount_starts", self._queue, self._limits, loss)
