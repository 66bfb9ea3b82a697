"""A child's view of one queue: when it is next worth asking for jobs, and whether it may."""

import math
import time

from ...broker import Claims, EmptyQueues, ExchangeResult
from ...core import fields
from ..runtime import wakeups
from ..runtime.service import Backoff
from .claim_barrier import ClaimBarrier, PermitRequest
from .scheduler import Scheduler
from .spare_threads import IDLE_SECONDS

# Dependency updates need no job thread, so even a full process checks for them this often.
_CHECK_WHILE_BUSY = 1
# A relay this long before a timer opens the database connection, and reads Redis's clock afresh.
_WARM_UP = 0.5
# Only a relay that takes longer is a stall. With several queues, some relay may always be running.
_SLOW_RELAY = 1
# After a slower exchange, prefetched jobs with a rate would mostly be too late to begin.
_SLOW_EXCHANGE = fields.PREFETCH_MILLIS / 1000 / 2
# A little longer than Redis may wake only another process: STANDBY_MILLIS in lib/queue.lua.
_STANDBY = 0.25
# `redis_time` underestimates Redis's clock. Wait a bit longer, or the relay would seem too early.
_STRETCH, _ROUNDING = 1.0002, 5e-6


class QueuePoller:
    def __init__(self, claims: Claims, barrier: ClaimBarrier | None, scheduler: Scheduler) -> None:
        self.claims = claims
        self.scheduler = scheduler
        self.backoff = Backoff(f"serve the queue {claims.queue}")
        self.due = 0.0
        self.not_before = 0.0
        self._standby_ends = math.inf
        self.is_paused = False
        self.needs_idle = False
        self._frees_soon = False
        self._exchanged_at = 0.0
        self._routine_at = math.nan  # `due`, if nothing was in sight and nothing has happened since
        self._longest_sleep = wakeups.idle_interval("exchange")
        self._barrier = barrier
        self._request: PermitRequest | None = None
        self._relay_at = math.inf
        self._relayed_at = -math.inf

    @property
    def is_at_barrier(self) -> bool:
        return self._request is not None

    @property
    def stall_reason(self) -> str:
        queue = self.claims.queue
        if self.backoff.reason:
            return f"Redis does not serve the queue {queue}. {self.backoff.reason.rstrip('.')}"
        if self._barrier and self._barrier.cause:
            return f"the queue {queue} waits {self._barrier.cause}"
        request = self._request
        if request and (not request.only_relay or time.monotonic() - request.made > _SLOW_RELAY):
            return f"the queue {queue} waits for its outbox to be sent"
        return ""

    def next_exchange(self, wants_jobs: bool) -> float:
        due = self.due if wants_jobs else max(self.due, self._exchanged_at + _CHECK_WHILE_BUSY)
        if self.claims.needs_exchange:
            due = 0
        return max(min(due, self.scheduler.due, self._standby_ends), self.not_before)

    def stand_by(self) -> None:
        """Look for jobs again soon, since only one process may be woken for those until then."""
        self._standby_ends = time.monotonic() + _STANDBY

    def review(self, empty_queues: EmptyQueues, now: float) -> None:
        """Bring `due` up to date. This may ask Redis whether a routine poll can be skipped."""
        self.check_barrier()
        if now >= self._standby_ends:
            self.due, self._standby_ends = 0, math.inf
        if self.due == self._routine_at <= now and empty_queues.may_skip(self.claims.queue):
            self.due = self._routine_at = now + self._longest_sleep

    def is_busy(self, now: float) -> bool:
        """Whether a burst has to stay for this queue."""
        return (
            self.claims.needs_exchange
            or min(self.due, self.scheduler.due) <= now
            or self.is_at_barrier
            or self._frees_soon
        )

    def exchanged(self, reply: ExchangeResult, want: int, asked: float, now: float) -> None:
        self.backoff.reset()
        self._exchanged_at = now
        sleep = math.inf if reply.wait is None else wakeups.sleep_towards(reply.wait)
        # Count from the request, so that the next one reaches Redis just as a job falls due.
        self.due = asked + min(sleep, self._longest_sleep)
        self._routine_at = self.due if reply.wait is None else math.nan
        self._relay_at = math.inf
        # A far timer is reached in several sleeps, and only the last one ends in a relay.
        if reply.needs_relay and sleep == reply.wait:
            self._relay_at = self._time_to_relay(reply.now + sleep)
            self.due = min(self._relay_at, asked + self._longest_sleep)
        self.is_paused, self._frees_soon = reply.is_paused, reply.frees_soon
        # Only an exchange that claims learns about the next job, so keep the flag through others.
        self.needs_idle = reply.needs_idle or (self.needs_idle and not want and reply.wait == 0)
        if now - asked > _SLOW_EXCHANGE:
            self.needs_idle |= any(job.has(fields.COUNTS_FOR_RATE) for job in reply.jobs)
        if self._barrier and not self.claims.may_claim:
            self._wait_at(self._barrier)
            return
        if self._barrier and not (reply.needs_relay and reply.wait == 0):
            # The timer whose relay failed may have gone to another process.
            self._barrier.cause = ""
        if self.scheduler.fire_due(reply.now, now):
            self.due = 0

    def _time_to_relay(self, due: float) -> float:
        """When to relay for a timer: early once to open the connection, then when due. 0 is now."""
        wait, now = due - self.claims.redis_time() / 1e6, time.monotonic()
        if wait > 2 * _WARM_UP:
            return now + wait - _WARM_UP
        is_warm = now + wait < self._relayed_at + IDLE_SECONDS
        return now + wait * _STRETCH + _ROUNDING if is_warm and wait > 0 else 0

    def needs_relay(self, now: float) -> bool:
        """Whether the outbox must be relayed before the next claim can get a job."""
        return self._relay_at <= now

    def relay(self, now: float) -> None:
        self.due = self._relay_at = math.inf
        if self._barrier and self._request is None:
            self._request, self._relayed_at = self._barrier.ask(self.claims, only_relay=True), now

    def _wait_at(self, barrier: ClaimBarrier) -> None:
        self.due, self._relay_at, required_permit = math.inf, math.inf, self.claims.required_permit
        # Redis may have lost a tick that has fired, and it must be put back first.
        self.scheduler.suspend()
        if self._request is None or self._request.permit != required_permit:
            if self._request:
                # Otherwise the barrier would work through one request for each reconnect.
                self._request.passed = False
            self._request = barrier.ask(self.claims)

    def check_barrier(self) -> None:
        if self._barrier and (request := self._request) and self._barrier.is_decided(request):
            if request.passed and not request.only_relay:
                self.claims.permit = request.permit
            if request.passed and self._barrier.needs_relays(request.queue):
                self.claims.record_relay(request.redis_time)
            self._request, self.due, self._relay_at = None, 0, math.inf
            if not request.only_relay:
                self.scheduler.resume()
