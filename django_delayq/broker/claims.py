"""Claims and settles jobs for a worker process, through exchange.lua."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ..core import fields
from ..core.job import Settlement, State, StoredJob
from ..exceptions import BrokerError
from . import wire
from .batching import in_batches
from .connection.client import Client
from .connection.clock import Clock, monotonic
from .rate_windows import HeldGroup, RecentStarts, Start, recount_arguments

# The most claims in one script.
MAX_BATCH = 100
# For this long after a relay, lower priorities may start ahead of timers that fell due since.
_RELAY_IS_RECENT = 0.01
_HOLDS_REMEMBERED = 10_000
# An older hold is in the records, or has been lifted and must not come back.
_HOLDS_REMEMBERED_MILLIS = 600_000


class ExchangeResult(NamedTuple):
    now: float  # Redis's clock, in seconds
    wait: float | None  # seconds until there may be more to do, or None if nothing is in sight
    settled: list[tuple[Settlement, State | None]]  # None: the claim had already ended
    malformed: list[str]  # the tokens of unreadable jobs, which have become dead letters
    expired: list[list[str]]  # the token and the task of each
    ready: int  # how many jobs were ready before the claim, or 0 if they were not counted
    jobs: list[StoredJob]
    is_paused: bool
    needs_idle: bool  # a limit or a group keeps the next job from being prefetched
    frees_soon: bool  # a limit is about to let a due job start
    has_chores: bool  # dependency updates are waiting for the DependencyResolver
    needs_relay: bool  # the next job cannot be claimed until the outbox is relayed again


class ClaimPermit(NamedTuple):
    """Permission to claim, valid until Redis may have been unreachable or lost writes."""

    connection: int  # how many times the client has connected
    generation: str  # the queue's epoch and term, one of which changes at any sign of lost writes
    failures: int  # how many exchanges have failed


class Claims:
    """One worker process's claims on one queue.

    When an exchange fails, nobody knows whether it ran. The next one therefore repeats it under the
    same number, and the one after that hands back the claims that never arrived.

    An outage may also have cost Redis its last writes. So with a claim barrier, it claims nothing
    unless its `permit` matches `required_permit`.
    """

    def __init__(
        self,
        client: Client,
        queue: str,
        lease: float,
        limits: Callable[[], str] = str,
        *,
        isolated: bool = False,
        has_barrier: bool = False,
    ) -> None:
        self.queue = queue
        self.permit: ClaimPermit | None = None
        self._client = client
        self._has_barrier = has_barrier
        self._generation = ""
        self._failures = 0
        self._answered = 0  # in milliseconds, by Redis's clock
        self._clock = Clock()
        self._relayed: int | None = None
        self._relay_recorded_at = -math.inf
        self._lease_and_mode = f"{round(lease * 1000)} {isolated:d}"
        self._limits = limits
        self._held: dict[str, StoredJob] = {}  # by token and claim
        self._starts = RecentStarts()
        self._holds: deque[tuple[int, HeldGroup]] = deque(maxlen=_HOLDS_REMEMBERED)  # when placed
        self._must_recount = False
        self._unsent: list[Settlement] = []
        self._unconfirmed: tuple[int, list[Settlement]] | None = None
        self._checked_at_connect: int | None = client.connects(queue)

    @property
    def required_permit(self) -> ClaimPermit:
        return ClaimPermit(self._client.connects(self.queue), self._generation, self._failures)

    @property
    def may_claim(self) -> bool:
        return not self._has_barrier or self.permit == self.required_permit

    @property
    def needs_exchange(self) -> bool:
        """Whether there are settlements, starts or held claims to report to Redis."""
        return bool(self._unsent or self._unconfirmed or self._must_recount) or self._in_doubt

    @property
    def has_settlements(self) -> bool:
        return bool(self._unsent or (self._unconfirmed and self._unconfirmed[1]))

    @property
    def _in_doubt(self) -> bool:
        """Whether a reply may have been lost since Redis last saw the list of held claims."""
        return self._checked_at_connect != self._client.connects(self.queue)

    def redis_time(self) -> int:
        """Redis's clock in microseconds, never later than the true time."""
        return self._clock.not_after(monotonic())

    def record_relay(self, began: int) -> None:
        """Allow claims of the timers that were due when a relay `began`, by `redis_time()`."""
        self._relayed, self._relay_recorded_at = began // 1000, time.monotonic()

    def settle(self, settlement: Settlement) -> None:
        self._unsent.append(settlement)

    def exchange(self, want: int, idle: int = MAX_BATCH) -> ExchangeResult:
        """Send settlements and claim up to `want` jobs. The first `idle` can begin at once."""
        if self._must_recount:
            remembered: list[HeldGroup | Start] = [held for _, held in self._holds]
            remembered += self._starts
            for arguments in recount_arguments(self._limits(), remembered):
                self._client.run("recount_starts", self.queue, 0, *arguments)
            self._must_recount = False
        repeat = self._unconfirmed is not None
        if self._unconfirmed is None:
            batch: list[Settlement] = next(in_batches(self._unsent, _weight), [])
            self._unconfirmed = self._client.next_number(), batch
            del self._unsent[: len(batch)]
            if self._unsent:
                # Otherwise large jobs would be claimed faster than they are settled.
                want = min(want, len(batch))
        number, settlements = self._unconfirmed
        check_at = self._client.connects(self.queue) if self._in_doubt and not repeat else None

        held = "-" if check_at is None else " ".join(job.claim_id for job in self._held.values())
        encoded = [wire.settlement(settlement) for settlement in settlements]

        asked = monotonic()
        try:
            now, generation, wait, flags, states, malformed, expired, ready, *claimed = (
                self._client.run_with(
                    "exchange",
                    self.queue,
                    number,
                    lambda: (self._request(want, idle), held, *encoded),
                )
            )
        except BrokerError:
            # Redis can refuse everybody without closing a connection, as under CLUSTERDOWN.
            self._failures += 1
            raise

        self._clock.observe(now, asked)
        if self._relayed and now // 1000 < self._answered:
            # Redis's clock has gone back, so timers will fall due again before that time.
            self._relayed = min(self._relayed, now // 1000)
        self._remember_holds(now // 1000, settlements)
        has_remembered = bool(self._starts or self._holds)
        self._must_recount = has_remembered and generation.decode() != self._generation
        self._generation, self._answered = generation.decode(), now // 1000
        self._unconfirmed = None
        if repeat or check_at is not None:
            self._checked_at_connect = check_at
        jobs = self._hold(claimed, settlements)
        if self._limits():
            self._starts.update(now // 1000, jobs, settlements)
        return ExchangeResult(
            now / 1e6,
            None if wait < 0 else wait / 1e6,
            list(zip(settlements, wire.parse_states(states), strict=True)),
            malformed.decode().split(),
            [line.split(" ", 1) for line in expired.decode(errors="replace").splitlines()],
            ready,
            jobs,
            b"p" in flags,
            b"i" in flags,
            b"s" in flags,
            b"c" in flags,
            b"o" in flags,
        )

    def _hold(self, claimed: list[bytes], ended: list[Settlement]) -> list[StoredJob]:
        for settlement in ended:
            self._held.pop(settlement.job.token + settlement.job.claim, None)
        jobs = [wire.parse_job(self.queue, text) for text in claimed]
        # After losing writes, Redis can repeat a claim. The running attempt will settle it.
        return [job for job in jobs if self._held.setdefault(job.token + job.claim, job) is job]

    def _remember_holds(self, now: int, ended: list[Settlement]) -> None:
        """Keep this process's recent holds, to place them again if Redis loses them."""
        for settlement in ended:
            if hold := settlement.hold:
                group = settlement.job.get(fields.GROUP) or ""
                held = HeldGroup(now + math.ceil(hold.seconds * 1000), hold.task_names, group)
                self._holds.append((now, held))
        while self._holds and self._holds[0][0] < now - _HOLDS_REMEMBERED_MILLIS:
            self._holds.popleft()

    def _request(self, want: int, idle: int) -> str:
        want = min(want, MAX_BATCH) if self.may_claim else 0
        is_recent = time.monotonic() - self._relay_recorded_at < _RELAY_IS_RECENT
        return (
            f"{want} {idle} {self._lease_and_mode} {self._answered if self._has_barrier else '-'} "
            f"{self._generation or '-'} {bool(want and self._has_barrier):d} "
            f"{'-' if self._relayed is None else self._relayed} {is_recent:d}{self._limits()}"
        )


def _weight(settlement: Settlement) -> int:
    """The bytes that settling costs Redis, which reads the whole job."""
    return len(settlement.job.payload) + len(settlement.outcome)
