"""Tells of each attempt's end, once Redis has recorded it: one log line, and the signals."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue

from django.db import connections
from django.dispatch import Signal

from .. import registry, signals
from ..handles import Job
from ..jobs import EventKind, Settlement, State
from ..wording import duration
from .fatal import vital_thread

logger = logging.getLogger("django_delayq.worker")

_MAX_BACKLOG = 1000
_VERBS = {
    EventKind.POSTPONED: "was postponed",
    EventKind.LOST: "was lost",
    EventKind.INTERRUPTED: "was interrupted",
    EventKind.DEFERRED: "was deferred",
}

Settled = tuple[Settlement, State | None]


class Reporter:
    """Receivers run on a thread of their own, so that a slow one holds up no settlement."""

    def __init__(self, verbosity: int) -> None:
        self._log_successes = verbosity > 0
        self._backlog: SimpleQueue[tuple[Signal, Settlement] | threading.Event] = SimpleQueue()
        vital_thread("delayq-signals", self._send_signals)

    @property
    def is_behind(self) -> bool:
        return self._backlog.qsize() > _MAX_BACKLOG

    def report(self, settled: Iterable[Settled]) -> None:
        for settlement, state in settled:
            if settlement.kind is EventKind.RETURNED:
                continue
            if state is not State.SUCCEEDED or self._log_successes or settlement.note:
                _log(settlement, state)
            for signal in _signals_for(settlement, state):
                if signal.receivers:
                    self._backlog.put((signal, settlement))

    def flush(self, timeout: float | None = None) -> None:
        done = threading.Event()
        self._backlog.put(done)
        done.wait(timeout)

    def _send_signals(self) -> None:
        while True:
            item = self._backlog.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            # send_robust() logs a receiver's Exception, but lets an exit through.
            with suppress(BaseException):
                Context().run(_send, *item)
            with suppress(Exception):
                connections.close_all()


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
    signal.send_robust(declaration and declaration.task, job=Job(job.queue, job.token), **details)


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
