"""Counts how attempts end. This runs for every job, so it only adds to numbers in place."""

from bisect import bisect_left
from collections import defaultdict

from ...broker import BINS, BOUNDS, OTHER, Figures, Timing, Totals
from ...core import registry
from ...core.job import EventKind, Settlement, State

_FAILURES = EventKind.FAILED, EventKind.LOST


class _Histogram:
    __slots__ = ("bins", "longest", "total")

    def __init__(self) -> None:
        self.bins = [0] * BINS
        self.longest = self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.bins[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds
        if seconds > self.longest:
            self.longest = seconds

    def timing(self) -> Timing:
        return Timing(sum(self.bins), self.total, self.longest)


class Tally:
    """One task's counts, since they were last sent."""

    __slots__ = ("dead", "duration", "expired", "failed", "lateness", "succeeded")

    def __init__(self) -> None:
        self.succeeded = self.failed = self.dead = self.expired = 0
        self.duration, self.lateness = _Histogram(), _Histogram()

    def count(self, settlement: Settlement, state: State) -> None:
        if state is State.SUCCEEDED:
            self.succeeded += 1
        else:
            self.dead += state is State.DEAD
            # A job that dies of a prerequisite has made no attempt.
            self.failed += settlement.kind in _FAILURES and settlement.job.state is State.RUNNING
        if settlement.duration is not None:
            self.duration.observe(settlement.duration)
        if (late := lateness(settlement)) is not None:
            self.lateness.observe(late)

    def totals(self) -> Totals:
        timings = self.duration.timing(), self.lateness.timing()
        figures = Figures(self.succeeded, self.failed, self.dead, self.expired, *timings)
        return Totals(figures, self.duration.bins, self.lateness.bins)


class Tallies:
    """Only declared names are kept apart, so nothing that Redis holds can make this grow."""

    def __init__(self) -> None:
        self._queues: defaultdict[str, defaultdict[str, Tally]] = defaultdict(
            lambda: defaultdict(Tally)
        )

    def queues(self) -> list[str]:
        return list(self._queues)

    def of(self, queue: str, task: str) -> Tally:
        declaration = registry.find(task)
        return self._queues[queue][declaration.options.name if declaration else OTHER]

    def take(self, queue: str) -> dict[str, Totals]:
        return {task: tally.totals() for task, tally in self._queues.pop(queue).items()}


def lateness(settlement: Settlement) -> float | None:
    """The seconds from when the attempt was due until it began, if it did."""
    if settlement.started is None:
        return None
    millis = settlement.started - settlement.job.due
    # A process knows Redis's clock only to within a round trip.
    return millis / 1000 if millis > 0 else 0.0
