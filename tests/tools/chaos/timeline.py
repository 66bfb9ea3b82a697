"""The faults that happened, and what they excuse."""

from enum import StrEnum
from typing import NamedTuple

LEASE = 2
# An event is in the database within this much calm, even if the worker storing it is killed.
AUDIT_SECONDS = 5
# Workers reconnect at most this far apart.
RECOVERY_SECONDS = 2
# On a busy machine, a task begins within this long of its claim, and is settled as soon after.
LAG_SECONDS = 0.5


class Kind(StrEnum):
    KILL_CHILD = "children killed"
    KILL_WORKER = "workers killed"
    KILL_PRODUCER = "producers killed"
    DROP_REPLIES = "spells of dropped replies"
    RESTART_REDIS = "Redis restarted"
    CUT_AOF = "Redis killed and its AOF cut"
    FLUSH = "Redis flushed"
    BLACK_HOLE = "Redis black-holed"
    STOP_POSTGRES = "PostgreSQL stopped"
    EVICT = "keys evicted"
    CUT_OFF = "workers cut off from Redis alone"
    VISIT = "visits from a copy's worker"


KILLS = (Kind.KILL_CHILD, Kind.KILL_WORKER, Kind.KILL_PRODUCER)
DATA_LOSSES = (Kind.CUT_AOF, Kind.FLUSH, Kind.EVICT)
HARMLESS = (Kind.KILL_PRODUCER, Kind.VISIT)


class Fault(NamedTuple):
    kind: Kind
    began: float
    ended: float
    detail: str = ""

    def __str__(self):
        return f"{self.kind} {self.detail}".strip()

    def overlaps(self, began, ended):
        return self.began <= ended and began <= self.ended


class Timeline:
    def __init__(self, faults):
        self.faults = sorted(faults, key=lambda fault: fault.began)
        self._outages = [fault for fault in self.faults if fault.kind not in KILLS + HARMLESS]
        self._stops = [fault for fault in self.faults if fault.kind is Kind.STOP_POSTGRES]
        self._losses = [fault for fault in self.faults if fault.kind in DATA_LOSSES]

    @property
    def calm_since(self):
        return max((fault.ended for fault in self.faults), default=0)

    def database_down(self, began, ended):
        return any(stop.overlaps(began, ended) for stop in self._stops)

    def _lost_data(self, began, ended):
        return any(loss.overlaps(began, ended) for loss in self._losses)

    def both_stores_failed(self, began, ended):
        """Whether Redis lost data while the database could not make up for it."""
        is_down = self.database_down(began - RECOVERY_SECONDS, ended)
        return is_down and self._lost_data(began, ended)

    def may_have_lost(self, span):
        """Whether Redis lost data while it may have been alone in knowing of what happened then."""
        loss = next((loss for loss in self._losses if loss.ended >= span.began), None)
        return loss is not None and self.calm(span.ended, loss.began) < AUDIT_SECONDS

    def forgot(self, attempt, known_at, by):
        """Whether Redis may have lost an attempt's end after `known_at`, and before `by`."""
        return any(
            # Work goes on until an eviction is noticed.
            loss.overlaps(attempt.began if loss.kind is Kind.EVICT else known_at - LAG_SECONDS, by)
            and self.calm(attempt.ended, loss.began) < AUDIT_SECONDS
            for loss in self._losses
        )

    def killed_a_worker(self, began, ended):
        kinds = (Kind.KILL_CHILD, Kind.KILL_WORKER)
        return any(fault.kind in kinds and fault.overlaps(began, ended) for fault in self.faults)

    def may_have_undone(self, attempt):
        """Whether an attempt that ran to its end may have counted for nothing."""
        return self.may_have_lost(attempt) or self.may_have_interrupted(attempt)

    def may_have_interrupted(self, attempt):
        """Whether Redis may have learnt of an attempt's end late, or not at all."""
        began, ended = attempt.began - LEASE, attempt.ended + LAG_SECONDS
        return any(
            fault.kind not in HARMLESS and fault.overlaps(began, ended) for fault in self.faults
        )

    def calm(self, began, ended):
        """How many seconds of this time were free of outages and of the recovery from them."""
        calm = 0
        for outage in self._outages:
            calm += max(0, min(outage.began, ended) - began)
            began = max(began, outage.ended + RECOVERY_SECONDS)
        return calm + max(0, ended - began)
