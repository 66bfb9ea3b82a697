"""Tells of each attempt's end, once Redis has recorded it: one log line, and the signals."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextvars import Context
from functools import partial

from django.db import connections
from django.dispatch import Signal

from .. import ids, registry, signals
from ..broker import Exchanged
from ..handles import Job
from ..jobs import EventKind, Settlement, State
from ..wording import duration
from .backlog import Backlog
from .logs import log_backlog, logger

_WARN_EVERY = 60
_VERBS = {
    EventKind.POSTPONED: "was postponed",
    EventKind.LOST: "was lost",
    EventKind.INTERRUPTED: "was interrupted",
    EventKind.DEFERRED: "was deferred",
}

Settled = tuple[Settlement, State | None]


class Reporter:
    """Handlers and receivers run on threads of their own, so that they hold up no settlement."""

    def __init__(self, verbosity: int, watched: Sequence[str] = ()) -> None:
        self._watched = watched
        self._log_successes = verbosity > 0
        self._lines = log_backlog()
        self._signals = Backlog("delayq-signals")
        self._warn_after = 0.0

    def is_behind(self) -> bool:
        if not self._signals.is_long:
            return self._lines.is_long
        if time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + _WARN_EVERY
            logger.warning("A receiver of a job signal is slow or stuck, so new jobs wait for it.")
        return True

    def report(self, settled: Iterable[Settled]) -> None:
        for settlement, state in settled:
            if settlement.kind is EventKind.RETURNED:
                continue
            if state is not State.SUCCEEDED or self._log_successes or settlement.note:
                _log(settlement, state)
            for signal in _signals_for(settlement, state):
                if signal.receivers:
                    self._signals.add(partial(Context().run, _send, signal, settlement))

    def report_unattempted(self, queue: str, reply: Exchanged) -> None:
        """Of the jobs that Redis ended without an attempt."""
        for token in reply.set_aside:
            job_id = ids.join(queue, token)
            logger.error(
                "Redis held an entry that is no job. It is now the dead letter %s.", job_id
            )
        for token, task in reply.expired:
            logger.warning("%s %s: expired before it could start", task, ids.join(queue, token))

    def flush(self, timeout: float) -> bool:
        """Wait for each of the two backlogs, and say whether both are done."""
        return self._signals.flush(timeout) & self._lines.flush(timeout)

    def close(self) -> None:
        self._signals.close()


def _signals_for(settlement: Settlement, state: State | None) -> tuple[Signal, ...]:
    if state is State.SUCCEEDED:
        return (signals.job_succeeded,)
    if state is State.DEAD:
        return signals.job_failed, signals.job_dead
    if state is not None and settlement.kind in (EventKind.FAILED, EventKind.LOST):
        return (signals.job_failed,)
    return ()


def _send(signal: Signal, settlement: Settlement) -> None:
    job = settlement.job
    declaration = registry.find(job.task)
    details = {} if settlement.error is None else {"error": settlement.error}
    sender = declaration and declaration.task
    try:
        signal.send_robust(sender, job=Job(job.queue, job.token), **details)
    finally:
        connections.close_all()


def _log(settlement: Settlement, state: State | None) -> None:
    job = settlement.job
    level = logging.WARNING
    if state is None:
        sequel = ", but the job had been taken from this worker"
    elif state is State.DEAD:
        level, sequel = logging.ERROR, " and is now a dead letter"
    elif state is State.CANCELLED:
        sequel = " and is now cancelled"
    elif state is State.SUCCEEDED:
        sequel = ""
    elif settlement.delay:
        sequel = f" and runs again in {duration(settlement.delay)}"
    else:
        sequel = " and is back in the queue"
    if state is not None and not settlement.note:
        level = logging.INFO
    logger.log(
        level,
        "%s %s%s: attempt %d %s%s%s%s",
        job.task,
        job.id,
        "" if job.key is None else f" key={job.key}",
        job.attempts,
        _VERBS.get(settlement.kind, settlement.kind),
        "" if settlement.duration is None else f" after {duration(settlement.duration)}",
        sequel,
        f": {settlement.note}" if settlement.note else "",
    )
