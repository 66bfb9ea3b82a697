"""Pausing and resuming a queue."""

from typing import NamedTuple

from .connection.client import Runner


class Decision(NamedTuple):
    """A pause or a resume. Of two, the one with the higher `stamp` holds."""

    is_paused: bool
    stamp: int
    epoch: str


class Pauses:
    def __init__(self, runner: Runner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def decide(self, *, pause: bool) -> Decision:
        stamp, epoch = self._runner.run("pause", self._queue, f"{pause:d} - -").split()
        return Decision(pause, int(stamp), epoch.decode())

    def repeat(self, decision: Decision, *, any_epoch: bool) -> bool:
        """Returns whether Redis had lost it."""
        pause, stamp, epoch = decision
        terms = f"{pause:d} {stamp} {'-' if any_epoch else epoch}"
        return bool(self._runner.run("pause", self._queue, terms))
