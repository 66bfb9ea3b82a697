"""Refills the windows of rate limits, and the holds on groups, after Redis has lost them."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..core import fields
from ..core.job import EventKind, Settlement, StoredJob
from .batching import in_batches
from .connection.client import ScriptRunner

# Enough to cover the starts that are not in the audit records yet.
_STARTS_REMEMBERED = 10_000
_NEVER_BEGAN = (EventKind.RETURNED, EventKind.DEFERRED)


class Start(NamedTuple):
    millis: int
    token: str
    claim_number: int
    task: str
    group: str

    def __str__(self) -> str:
        return " ".join(map(str, self))


class RecentStarts:
    """A process's latest starts that count towards a rate, in case Redis loses them unrecorded."""

    def __init__(self) -> None:
        # The millisecond, the task and the group, by token and claim.
        self._starts: OrderedDict[tuple[str, str], tuple[int, str, str]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Start]:
        for (token, claim), (millis, task, group) in self._starts.items():
            yield Start(millis, token, int(claim.rpartition("/")[2]), task, group)

    def update(self, now: int, claimed: list[StoredJob], ended: list[Settlement]) -> None:
        """Follow one exchange, which ran at the millisecond `now`."""
        starts = self._starts
        for settlement in ended:
            if settlement.kind in _NEVER_BEGAN:
                starts.pop((settlement.job.token, settlement.job.claim), None)
        for job in claimed:
            if job.extras and (paced := job.get(fields.COUNTS_FOR_RATE)):
                millis = now + fields.PREFETCH_MILLIS if paced == fields.PREFETCHED else now
                starts[job.token, job.claim] = millis, job.task, job.get(fields.GROUP) or ""
        for _ in range(len(starts) - _STARTS_REMEMBERED):
            starts.popitem(last=False)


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
