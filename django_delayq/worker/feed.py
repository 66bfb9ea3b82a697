"""A child's view of one queue: when it is next worth asking for jobs, and whether it may."""

import math

from ..broker import Claims
from .gate import Gate, Request
from .outage import Outage


class Feed:
    def __init__(self, claims: Claims, gate: Gate | None) -> None:
        self.claims = claims
        self.outage = Outage(f"serve the queue {claims.queue}")
        self.due = 0.0
        self.not_before = 0.0
        self._gate = gate
        self._request: Request | None = None

    @property
    def is_at_gate(self) -> bool:
        return self._request is not None

    def next_exchange(self, wants_jobs: bool) -> float:
        due = 0 if self.claims.has_news else self.due if wants_jobs else math.inf
        return max(due, self.not_before)

    def exchanged(self, due: float) -> None:
        self.outage.over()
        self.due = due
        if self._gate and not self.claims.may_claim:
            self.due, situation = math.inf, self.claims.situation
            if self._request is None or self._request.clearance != situation:
                if self._request:
                    # Or the gate would work through one request for each reconnect.
                    self._request.passed = False
                self._request = self._gate.ask(self.claims.queue, situation)

    def look_at_gate(self) -> None:
        if self._gate and self._request and self._gate.is_decided(self._request):
            if self._request.passed:
                self.claims.clearance = self._request.clearance
            self._request, self.due = None, 0
