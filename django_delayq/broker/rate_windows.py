"""Refills the sliding windows of rate limits, after Redis has lost the starts in them."""

from collections.abc import Iterable
from typing import NamedTuple

from .batching import in_batches
from .connection.client import ScriptRunner


class Start(NamedTuple):
    millis: int
    token: str
    claim_number: int
    task: str


def recount_arguments(limits: str, starts: Iterable[Start]) -> Iterable[list[str]]:
    lines = (" ".join(map(str, start)) for start in starts)
    return ([limits, "-", *batch] for batch in in_batches(lines, len))


class RateWindows:
    """The rate windows of one queue."""

    def __init__(self, runner: ScriptRunner, queue: str, limits: str) -> None:
        self._runner = runner
        self._queue = queue
        self._limits = limits

    def pending_loss(self) -> int:
        """Return the millisecond of a loss after which the windows were not refilled, or 0."""
        return int(self._runner.run("recount_starts", self._queue, self._limits, "-"))

    def refill(self, starts: Iterable[Start], loss: int) -> None:
        for arguments in recount_arguments(self._limits, starts):
            self._runner.run("recount_starts", self._queue, *arguments)
        self._runner.run("recount_starts", self._queue, self._limits, loss)
