"""Lists one queue's jobs by state, a page at a time, across its lanes and indexes."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from ..core.job import State, StoredJob
from . import wire
from .connection.client import ScriptRunner

# A listing's place: a score and a member in a zset, or a position and b"" in a list.
Cursor = tuple[float, bytes]

_END_OF_TIME = 2**53
# The start of an object's label, as far as a job stores it unescaped and Lua can lower its case.
_PLAIN_START = re.compile(r"[\w.:@-]*", re.ASCII)


class ListingEntry(NamedTuple):
    """A listed job. `job` is None if a search only advanced its cursor. Sorted by `order`."""

    order: tuple[float, float]
    source: str
    cursor: Cursor
    time: int  # the millisecond at which the job is due, or died
    job: StoredJob | None


def merged(parts: Iterable[Iterable[ListingEntry]]) -> Iterator[ListingEntry]:
    return heapq.merge(*parts, key=attrgetter("order"))


def jobs_of(entries: Iterable[ListingEntry]) -> Iterator[StoredJob]:
    """Yield each job once. Otherwise a loop that reschedules its jobs would never end."""
    seen: set[str] = set()
    for entry in entries:
        if entry.job and entry.job.id not in seen:
            seen.add(entry.job.id)
            yield entry.job


class Listing:
    """Pages through one queue's jobs, continuing from the cursors in `after`, by source.

    It may skip jobs whose stored text lacks one of the `needles`, which are in lower case,
    unless they are about one of the `objects`.
    """

    def __init__(
        self,
        runner: ScriptRunner,
        queue: str,
        after: Mapping[str, Cursor] = {},
        needles: Sequence[str] = (),
        objects: Iterable[str] = (),
    ) -> None:
        self._runner = runner
        self._queue = queue
        self._after = after
        starts = (f"={_PLAIN_START.findall(label)[0].lower()}" for label in objects)
        self._needles = " ".join([*needles, *starts] if needles else ())

    def in_state(self, state: State) -> Iterator[ListingEntry]:
        """List ready jobs in start order, dead ones by time of death, and others by due time."""
        now, *found = self._runner.run("list_lanes", self._queue)
        lanes = {lane.decode(): is_throttled for lane, is_throttled in found}
        parts = []
        if state is State.SCHEDULED:
            parts = [self._later(f"scheduled:{lane}", now, state) for lane in lanes]
        elif state is State.WAITING:
            held_back = [self._due(lane, now, 0) for lane in lanes if lanes[lane]]
            timers = [self._later(zset, now, state) for zset in ("locked", "asleep")]
            parts = [self._sorted("waiting", now), *held_back, *timers]
        elif state is State.READY:
            parts = [self._due(lane, now, _rank(lane)) for lane in lanes if not lanes[lane]]
        elif state is State.RUNNING:
            parts = [self._sorted("running", now)]
        elif state is State.DEAD:
            # Stopping at now lets a replay end, even while its jobs keep dying again.
            parts = [self.dead_until(now)]
        yield from merged(parts)

    def latest_dead(self, category: str = "") -> Iterator[ListingEntry]:
        """List dead letters, newest first. `category` is "<task> <error>", or "" for all."""
        return self._sorted(f"dead:{category}" if category else "dead", 0, _END_OF_TIME, -1)

    def dead_until(self, last: int, category: str = "") -> Iterator[ListingEntry]:
        """List the dead letters that died by the millisecond `last`, oldest first."""
        return self._sorted(f"dead:{category}" if category else "dead", 0, last=last)

    def _due(self, lane: str, now: int, rank: float) -> Iterator[ListingEntry]:
        timers = self._sorted(f"scheduled:{lane}", now, last=now, rank=rank)
        return merged([timers, self._listed(lane, rank)])

    def _later(self, zset: str, now: int, state: State) -> Iterator[ListingEntry]:
        """List the jobs in `state` whose score is still to come. Some count as waiting."""
        for entry in self._sorted(zset, now, now + 1):
            if entry.job and entry.job.state is state:
                yield entry._replace(time=entry.job.due)
            else:
                yield entry._replace(job=None)

    def _sorted(
        self, zset: str, now: int, first: int = 0, last: int = _END_OF_TIME, rank: float = 0
    ) -> Iterator[ListingEntry]:
        source, direction = f"{self._queue}/{zset}", 1 if first <= last else -1
        cursor = self._after.get(source, (first, b""))
        if (cursor[0] - first) * direction < 0:
            cursor = (first, b"")
        has_more = (last - cursor[0]) * direction >= 0
        while has_more:
            has_more, *entries = self._runner.run(
                "page_sorted",
                self._queue,
                zset,
                f"{cursor[0]:.17g}",
                cursor[1],
                last,
                self._needles,
            )
            for score, member, text in entries:
                cursor = float(score), member
                job = wire.parse_job_at(self._queue, text, now) if text else None
                yield ListingEntry(
                    (rank, cursor[0] * direction), source, cursor, int(cursor[0]), job
                )

    def _listed(self, lane: str, rank: float) -> Iterator[ListingEntry]:
        source = f"{self._queue}/ready:{lane}"
        position, has_more = int(self._after.get(source, (0, b""))[0]), True
        while has_more:
            has_more, *entries = self._runner.run(
                "page_ready", self._queue, lane, position, self._needles
            )
            for due, position, text in entries:
                job = wire.parse_job(self._queue, text) if text else None
                yield ListingEntry((rank, int(due)), source, (position, b""), int(due), job)


def _rank(lane: str) -> float:
    priority = lane.partition(":")[0]
    return -math.inf if priority == "alone" else -int(priority)
