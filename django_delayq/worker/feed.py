"""A child's view of one queue: when it is next worth asking for jobs, and whether it may."""

import math

from ..broker import Claims, Exchanged
from . import pace
from .gate import Gate, Request
from .outage import Outage
from .timetable import Timetable

# Chores need no thread, so a process that has none to spare still asks for them this often.
_LOOK_WHILE_BUSY = 1


class Feed:
    def __init__(self, claims: Claims, gate: Gate | None, timetable: Timetable) -> None:
        self.claims = claims
        self.timetable = timetable
        self.outage = Outage(f"serve the queue {claims.queue}")
        self.due = 0.0
        self.not_before = 0.0
        self.is_paused = False
        self.needs_idle = False
        self._frees_soon = False
        self._exchanged_at = 0.0
        self._longest_sleep = pace.between("exchange")
        self._gate = gate
        self._request: Request | None = None

    @property
    def is_at_gate(self) -> bool:
        return self._request is not None

    @property
    def obstacle(self) -> str:
        queue = self.claims.queue
        if self.outage.reason:
            return f"Redis does not serve the queue {queue}. {self.outage.reason.rstrip('.')}"
        return f"the queue {queue} waits for its outbox to be sent" if self._request else ""

    def next_exchange(self, wants_jobs: bool) -> float:
        due = self.due if wants_jobs else max(self.due, self._exchanged_at + _LOOK_WHILE_BUSY)
        if self.claims.has_news:
            due = 0
        return max(min(due, self.timetable.due), self.not_before)

    def is_busy(self, now: float) -> bool:
        """Whether a burst has to stay for this queue."""
        return (
            self.claims.has_news
            or min(self.due, self.timetable.due) <= now
            or self.is_at_gate
            or self._frees_soon
        )

    def exchanged(self, reply: Exchanged, want: int, asked: float, now: float) -> None:
        self.outage.over()
        self._exchanged_at = now
        sleep = math.inf if reply.wait is None else pace.sleep_towards(reply.wait)
        # From the request, so that the next one arrives when a job is due, instead of leaving then.
        self.due = asked + min(sleep, self._longest_sleep)
        self.is_paused, self._frees_soon = reply.is_paused, reply.frees_soon
        # Only a claim looks at what is next.
        self.needs_idle = reply.needs_idle or (self.needs_idle and not want and reply.wait == 0)
        if self._gate and not self.claims.may_claim:
            self._wait_at(self._gate)
        elif self.timetable.keep(reply.now, now):
            self.due = 0

    def _wait_at(self, gate: Gate) -> None:
        self.due, situation = math.inf, self.claims.situation
        # Redis may have lost a tick that has fired, and it must be put back first.
        self.timetable.suspend()
        if self._request is None or self._request.clearance != situation:
            if self._request:
                # Or the gate would work through one request for each reconnect.
                self._request.passed = False
            self._request = gate.ask(self.claims.queue, situation)

    def look_at_gate(self) -> None:
        if self._gate and self._request and self._gate.is_decided(self._request):
            if self._request.passed:
                self.claims.clearance = self._request.clearance
            self._request, self.due = None, 0
            self.timetable.resume()
