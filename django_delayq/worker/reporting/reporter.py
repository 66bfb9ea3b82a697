"""Reports each attempt once Redis has settled it: a log line, signals and metrics."""

import logging
from collections.abc import Iterable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from django.db import connections
from django.dispatch import Signal

from ...broker import ExchangeResult
from ...core import ids
from ...core.job import MALFORMED, EventKind, Settlement, State
from ...core.runtime_context import job_fields
from ...core.text import class_name, duration
from ..runtime import sentry
from ..runtime.logs import log_executor, logger
from ..runtime.threads import SerialExecutor
from . import signals
from .metrics import MetricsFlusher, lateness

_VERBS = {
    EventKind.CANCELLED: "stopped",
    EventKind.DISCARDED: "met an expected error",
    EventKind.POSTPONED: "was postponed",
    EventKind.SUSPENDED: "came to a wait",
    EventKind.LOST: "was lost",
    EventKind.INTERRUPTED: "was interrupted",
    EventKind.DEFERRED: "was deferred",
}

Settled = tuple[Settlement, State | None]


class Reporter:
    """Handlers and receivers run on threads of their own, so that they hold up no settlement."""

    def __init__(self, verbosity: int, watched: Sequence[str] = ()) -> None:
        """The `watched` queues have their depths sampled, even while no job ends."""
        self.metrics = MetricsFlusher(watched)
        self.metrics.start()
        self._log_successes = verbosity > 0
        self._lines = log_executor()
        self._signals = SerialExecutor("delayq-signals")

    def stall_reason(self) -> str:
        """Why new jobs have to wait, if they do."""
        if self._signals.is_long:
            return "a receiver of a job signal is slow or stuck"
        return "a log handler is slow or stuck" if self._lines.is_long else ""

    def report(self, settled: Iterable[Settled]) -> None:
        settled = list(settled)
        self.metrics.count(settled)
        for settlement, state in settled:
            if settlement.kind is EventKind.RETURNED:
                continue
            is_usual = state is State.SUCCEEDED or settlement.kind is EventKind.SUSPENDED
            if not is_usual or self._log_successes or settlement.note:
                _log(settlement, state)
            for signal in signals.signals_for(settlement, state):
                if signal.receivers:
                    self._signals.add(partial(Context().run, _send, signal, settlement))

    def report_exchange(self, queue: str, reply: ExchangeResult) -> None:
        """Report the depth that a claim found, and the malformed and expired jobs that it ended."""
        if reply.ready:
            self.metrics.observe_ready(queue, reply.ready)
        for token in reply.malformed:
            self.metrics.count_malformed(queue)
            job_id = ids.join(queue, token)
            message = "Redis held an entry that is no job. It is now the dead letter %s."
            logger.error(message, job_id, **_log_details(job_id, MALFORMED, queue, State.DEAD))
        for token, task in reply.expired:
            self.metrics.count_expired(queue, task)
            job_id = ids.join(queue, token)
            details = _log_details(job_id, task, queue, State.EXPIRED)
            logger.warning("%s %s: expired before it could start", task, job_id, **details)

    def flush(self, timeout: float) -> bool:
        """Send the metrics, wait for signals and log lines, and return whether both are done."""
        self.metrics.flush(timeout)
        return self._signals.flush(timeout) & self._lines.flush(timeout)

    def close(self) -> None:
        self._signals.close()
        self.metrics.close()


def _send(signal: Signal, settlement: Settlement) -> None:
    try:
        signals.send(signal, settlement)
    finally:
        connections.close_all()


def _log(settlement: Settlement, state: State | None) -> None:
    job = settlement.job
    level = logging.WARNING
    if state is None:
        next_step = ", but the job had been taken from this worker"
    elif state is State.DEAD and job.step:
        next_step = " for good, and its run is told"
    elif state is State.DEAD:
        level, next_step = logging.ERROR, " and is now a dead letter"
    elif state is State.DISCARDED:
        level, next_step = logging.INFO, " and is now discarded"
    elif state is State.CANCELLED:
        next_step = " and is now cancelled"
    elif state is State.SUCCEEDED or settlement.kind is EventKind.SUSPENDED:
        next_step = ""
    elif settlement.delay:
        next_step = f" and runs again in {duration(settlement.delay)}"
    else:
        next_step = " and is back in the queue"
    if state is not None and not settlement.note:
        level = logging.INFO
    fields = _fields(settlement, state)
    logger.log(
        level,
        "%s %s%s: attempt %d %s%s%s%s",
        job.task,
        job.id,
        "" if job.key is None else f" key={job.key}",
        job.attempts,
        _VERBS.get(settlement.kind, settlement.kind),
        "" if settlement.duration is None else f" after {duration(settlement.duration)}",
        next_step,
        f": {settlement.note}" if settlement.note else "",
        extra=fields,
        through=None if level == logging.INFO else sentry.describing(fields, settlement),
    )


def _fields(settlement: Settlement, state: State | None) -> dict[str, object]:
    cause = settlement.cause
    return {
        **job_fields(settlement.job),
        "outcome": str(settlement.kind),
        "state": None if state is None else str(state),
        "duration": settlement.duration,
        "lateness": lateness(settlement),
        "error_type": None if cause is None else class_name(type(cause)),
    }


def _log_details(job_id: str, task: str, queue: str, state: State) -> dict[str, Any]:
    """The logger's keyword arguments for a job that ended without an attempt."""
    known = {"job_id": job_id, "task": task, "queue": queue}
    unknown = dict.fromkeys(("key", "attempt", "duration", "lateness", "error_type"))
    fields = {**known, **unknown, "outcome": str(state), "state": str(state)}
    return {"extra": fields, "through": sentry.describing(fields)}
