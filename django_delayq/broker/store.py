"""What producers and operators do to the jobs of one queue."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from ..jobs import Outcome, QueueStats, State, StoredJob
from . import wire
from .changes import Change, Subject
from .link import Server

_by_due = attrgetter("due")


class Revival(NamedTuple):
    """A dead letter, and the settings that it is replayed with."""

    token: str
    version: int
    names: Sequence[str]
    priority: int
    keep_millis: int | None  # None leaves the job's own


class Cursor(NamedTuple):
    """The place in a zset after which a page starts."""

    score: float
    member: bytes = b""


class Page(NamedTuple):
    jobs: list[StoredJob]
    end: Cursor


def _rank(lane: str) -> float:
    priority = lane.partition(":")[0]
    return -math.inf if priority == "alone" else -int(priority)


def _once_each(jobs: Iterable[StoredJob]) -> Iterator[StoredJob]:
    """A job that the reader reschedules comes by again, and its loop would never end."""
    seen: set[str] = set()
    for job in jobs:
        if job.token not in seen:
            seen.add(job.token)
            yield job


class Store:
    def __init__(self, server: Server, queue: str) -> None:
        self._server = server
        self._queue = queue

    def apply(self, change: Change, *, hasty: bool = False, sender: str | None = None) -> str:
        """Write past the outbox, and return the script's reply."""
        links = self._server.breaker if hasty else self._server.links
        return str(links.run(change.verb, self._queue, *change.arguments(), sender=sender).decode())

    def replay(self, revivals: Sequence[Revival]) -> list[Outcome | None]:
        """An outcome for each dead letter, or None where another job has its key."""
        lines = [
            f"{token} {version} {priority} {'-' if keep is None else keep} {' '.join(names)}"
            for token, version, names, priority, keep in revivals
        ]
        words = self._server.run("replay", self._queue, *lines).decode().split()
        return [None if word == "key_taken" else Outcome(word) for word in words]

    def discard(self, tokens: Sequence[str]) -> int:
        return int(self._server.run("discard", self._queue, *tokens))

    def lookup(self, subject: Subject) -> StoredJob | None:
        now, *found = self._server.run("lookup", self._queue, str(subject))
        return wire.parse_job_at(self._queue, found[0], now) if found else None

    def held(self, tokens: Sequence[str]) -> set[str]:
        """The tokens whose job is unfinished or a dead letter."""
        return {token.decode() for token in self._server.run("held", self._queue, *tokens)}

    def stats(self) -> QueueStats:
        *depths, lag, paused, dropped = self._server.run("stats", self._queue)
        scheduled, waiting, ready, running, dead = depths
        return QueueStats(
            scheduled, waiting, ready, running, dead, lag / 1000, bool(paused), dropped
        )

    def jobs(self, state: State) -> Iterator[StoredJob]:
        """Ready jobs as they will start, dead ones as they died, and others by due time."""
        now, *found = self._server.run("lanes", self._queue)
        lanes = {lane.decode(): is_throttled for lane, is_throttled in found}
        if state is State.SCHEDULED:
            timers = (self._sorted(f"scheduled:{lane}", now, first=now + 1) for lane in lanes)
            yield from _once_each(heapq.merge(*timers, key=_by_due))
        elif state is State.WAITING:
            dependents = self._sorted("waiting", now)
            throttled = self._due([lane for lane in lanes if lanes[lane]], now)
            yield from _once_each(heapq.merge(dependents, throttled, key=_by_due))
        elif state is State.READY:
            ranks = groupby(sorted((lane for lane in lanes if not lanes[lane]), key=_rank), _rank)
            yield from _once_each(chain.from_iterable(self._due(same, now) for _, same in ranks))
        elif state is State.RUNNING:
            yield from self._sorted("running", now)
        elif state is State.DEAD:
            # Stopping at now lets a replay end, even while its jobs keep dying again.
            yield from self._sorted("dead", now, last=now)

    def dead_pages(self, after: Cursor | None = None, died_by: int | None = None) -> Iterator[Page]:
        """The dead letters, oldest first. A page costs the same at any depth."""
        return self._pages("dead", 0, after or Cursor(0), died_by)

    def now(self) -> int:
        """Redis's clock, in milliseconds."""
        return int(self._server.run("lanes", self._queue)[0])

    def _due(self, lanes: Iterable[str], now: int) -> Iterator[StoredJob]:
        parts = [
            part
            for lane in lanes
            for part in (self._sorted(f"scheduled:{lane}", now, last=now), self._listed(lane))
        ]
        return heapq.merge(*parts, key=_by_due)

    def _sorted(
        self, zset: str, now: int, first: int = 0, last: int | None = None
    ) -> Iterator[StoredJob]:
        for page in self._pages(zset, now, Cursor(first), last):
            yield from page.jobs

    def _pages(self, zset: str, now: int, after: Cursor, last: int | None) -> Iterator[Page]:
        end = "+inf" if last is None else last
        while reply := self._server.run(
            "page_sorted", self._queue, zset, f"{after.score:.17g}", after.member, end
        ):
            score, member, *entries = reply
            after = Cursor(float(score), member)
            yield Page([wire.parse_job_at(self._queue, text, now) for text in entries], after)

    def _listed(self, lane: str) -> Iterator[StoredJob]:
        position = 0
        while page := self._server.run("page_ready", self._queue, lane, position):
            position = page[0]
            for text in page[1:]:
                yield wire.parse_job(self._queue, text)
