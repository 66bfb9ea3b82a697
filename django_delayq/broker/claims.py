"""What worker processes do: claim jobs and settle them."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ..exceptions import BrokerError
from ..jobs import EventKind, Settlement, State, StoredJob
from . import wire
from .batching import in_batches
from .link import Link
from .starts import Start, recount_arguments

# The most claims in one script.
MAX_BATCH = 100
# Less than callers wait for Redis, so a stall that sent any of them to the outbox is noticed.
STALL_SECONDS = 0.5
# After a sleep, though, even a short stall may be the end of a long one.
_STALL_AFTER_SLEEP = 0.05
_REFUSED = -2
# Enough for those that have no record yet.
_STARTS_REMEMBERED = 1000


class Exchanged(NamedTuple):
    now: float  # Redis's clock, in seconds
    wait: float | None  # seconds until there may be more to do, or None if nothing is in sight
    settled: list[tuple[Settlement, State | None]]  # None: the claim had already ended
    set_aside: list[str]
    expired: list[list[str]]  # the token and the task of each
    jobs: list[StoredJob]
    is_paused: bool
    needs_idle: bool  # the next job is limited, and is not given out to wait in a process
    frees_soon: bool  # a limit is about to let a due job start
    has_chores: bool


class Clearance(NamedTuple):
    """Leave to claim, good until Redis may have been away, lost writes or stalled."""

    connection: int
    era: str
    stalls: int


class Claims:
    """One worker process's dealings with one queue.

    When an exchange fails, nobody knows whether it ran. The next one therefore repeats it under
    the same number, and the one after that hands back the claims that never arrived.

    Whatever may have kept this process from Redis may have kept a cancel from it too. So if the
    claims are `guarded`, they claim nothing unless `clearance` matches their `situation`.
    """

    def __init__(
        self,
        link: Link,
        queue: str,
        lease: float,
        limits: Callable[[], str] = str,
        *,
        alone: bool = False,
        guarded: bool = False,
    ) -> None:
        self.queue = queue
        self.clearance: Clearance | None = None
        self._link = link
        self._guarded = guarded
        self._era = ""
        self._stalls = 0
        self._answered = -math.inf
        self._clock_offset = math.inf  # Redis's clock less time.monotonic(), erring late
        self._terms = f"{round(lease * 1000)} {alone:d}"
        self._limits = limits
        self._held: set[str] = set()
        self._starts: dict[str, Start] = {}  # the latest that count towards a rate, by claim id
        self._must_recount = False
        self._unsent: list[Settlement] = []
        self._unconfirmed: tuple[int, list[Settlement]] | None = None
        self._checked_at_connect: int | None = link.connects(queue)

    @property
    def situation(self) -> Clearance:
        return Clearance(self._link.connects(self.queue), self._era, self._stalls)

    @property
    def may_claim(self) -> bool:
        return not self._guarded or self.clearance == self.situation

    @property
    def has_news(self) -> bool:
        """Whether Redis has yet to hear something, which the next exchange will tell it."""
        return bool(self._unsent or self._unconfirmed or self._must_recount) or self._in_doubt

    @property
    def has_settlements(self) -> bool:
        return bool(self._unsent or (self._unconfirmed and self._unconfirmed[1]))

    @property
    def _in_doubt(self) -> bool:
        """Whether a reply may have been lost since Redis last saw the list of held claims."""
        return self._checked_at_connect != self._link.connects(self.queue)

    def settle(self, settlement: Settlement) -> None:
        self._unsent.append(settlement)

    def exchange(self, want: int, idle: int = MAX_BATCH) -> Exchanged:
        """Claim up to `want` jobs, of which the first `idle` can begin at once."""
        if self._must_recount:
            for arguments in recount_arguments(self._limits(), self._starts.values()):
                self._link.run("recount", self.queue, 0, *arguments)
            self._must_recount = False
        repeat = self._unconfirmed is not None
        if self._unconfirmed is None:
            batch: list[Settlement] = next(in_batches(self._unsent, _weight), [])
            self._unconfirmed = self._link.next_number(), batch
            del self._unsent[: len(batch)]
            if self._unsent:
                # Large jobs would otherwise come faster than they go, and pile up here.
                want = min(want, len(batch))
        number, settlements = self._unconfirmed
        check_at = self._link.connects(self.queue) if self._in_doubt and not repeat else None

        held = "-" if check_at is None else " ".join(self._held)
        endings = [wire.settlement(settlement) for settlement in settlements]

        asked = time.monotonic()
        try:
            now, era, wait, flags, states, set_aside, expired, *claimed = self._link.run_with(
                "exchange", self.queue, number, lambda: (self._request(want, idle), held, *endings)
            )
        except BrokerError:
            # Redis can refuse everybody without closing a connection, as under CLUSTERDOWN.
            self._stalls += 1
            raise

        offset, self._clock_offset = self._clock_offset, now / 1e6 - asked
        if wait == _REFUSED or self._clock_offset - offset > self._tolerance(asked):
            self._stalls, wait = self._stalls + 1, 0
        self._must_recount = bool(self._starts) and era.decode() != self._era
        self._era, self._answered = era.decode(), time.monotonic()
        self._unconfirmed = None
        if repeat or check_at is not None:
            self._checked_at_connect = check_at
        jobs = [wire.parse_job(self.queue, text) for text in claimed]
        self._held.difference_update([settlement.job.claim_id for settlement in settlements])
        self._held.update([job.claim_id for job in jobs])
        if self._limits():
            self._remember_starts(now // 1000, jobs, settlements)
        return Exchanged(
            now / 1e6,
            None if wait < 0 else wait / 1e6,
            list(zip(settlements, wire.parse_states(states), strict=True)),
            set_aside.decode().split(),
            [line.split(" ", 1) for line in expired.decode(errors="replace").splitlines()],
            jobs,
            b"p" in flags,
            b"i" in flags,
            b"s" in flags,
            b"c" in flags,
        )

    def _remember_starts(self, now: int, jobs: list[StoredJob], ended: list[Settlement]) -> None:
        """Redis may lose a start before its record is stored, or there may be no records."""
        for settlement in ended:
            if settlement.kind in (EventKind.RETURNED, EventKind.DEFERRED):
                self._starts.pop(settlement.job.claim_id, None)
        for job in jobs:
            if "paced" in job.extras:
                number = int(job.claim.rpartition("/")[2])
                self._starts[job.claim_id] = Start(now, job.token, number, job.task)
        while len(self._starts) > _STARTS_REMEMBERED:
            del self._starts[next(iter(self._starts))]

    def _has_slept(self, until: float) -> bool:
        return until - self._answered >= STALL_SECONDS

    def _tolerance(self, asked: float) -> float:
        return _STALL_AFTER_SLEEP if self._has_slept(asked) else STALL_SECONDS

    def _request(self, want: int, idle: int) -> str:
        if not self.may_claim:
            want = 0
        now = time.monotonic()
        # A process that is awake meets a failover as a stall.
        looks = self._guarded and self._has_slept(now)
        request = f"{min(want, MAX_BATCH)} {idle} {self._terms} {looks:d}"
        if not want or not self._guarded:
            return f"{request} {self._era or '-'} 0{self._limits()}"
        latest = int((now + self._clock_offset + self._tolerance(now)) * 1000)
        return f"{request} {self._era} {latest}{self._limits()}"


def _weight(settlement: Settlement) -> int:
    """Redis reads the whole job to settle it."""
    return len(settlement.job.payload) + len(settlement.outcome)
