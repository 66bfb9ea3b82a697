"""Runs one attempt in the caller's thread, through the worker's own code."""

import math
import threading
from contextvars import Context

from ...broker import get_store
from ...core import registry
from ...core.job import Settlement, State, StoredJob
from ...engine import progress
from ..execution import invoke, outcomes
from ..execution.attempt import Attempt
from ..reporting import signals
from .transactions import as_in_a_worker

_progress_lock = threading.Lock()


def run(job: StoredJob, now: float, context: Context) -> Settlement:
    """Run the job in `context`, a new one without the caller's language, zone or variables."""
    declaration = registry.find(job.task)
    if declaration is None:
        return outcomes.unknown_task(job)
    # Redis has already checked the job's expiry, and no time has passed since.
    attempt = Attempt(
        job, declaration, index=0, claimed=0, clock_offset=-math.inf, has_jitter=False
    )
    context.run(_run, attempt, now)
    with _progress_lock:
        progress.send_held()
    return attempt.settlement


def send_signals(settlement: Settlement, state: State | None, context: Context) -> None:
    for signal in signals.signals_for(settlement, state):
        if signal.receivers:
            with as_in_a_worker():
                context.copy().run(signals.send, signal, settlement)


def _run(attempt: Attempt, now: float) -> None:
    if not attempt.begin(_FakeWatchdog(now), interrupt=lambda kind: None):
        return
    try:
        with as_in_a_worker():
            result = invoke.call(attempt)
    except BaseException as error:
        # Drop this frame, so that the traceback starts at the task, as it does on a worker.
        trace = error.__traceback__
        attempt.fail(error.with_traceback(trace and trace.tb_next))
    else:
        attempt.succeed(result)


class _FakeWatchdog:
    """Stands in for the watchdog. It interrupts nothing, and makes the attempt begin at `now`."""

    is_stopping = False

    def __init__(self, now: float) -> None:
        self._now = now

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        attempt.deadline = deadline

    def cancel_of(self, job: StoredJob) -> int:
        return get_store(job.queue).cancels(job.owner).get(job.claim_id, 0)

    def watch(self, attempt: Attempt, began: float) -> None:
        # Aim at the middle of the millisecond, so that rounding cannot change it.
        attempt.clock_offset = self._now + 0.0005 - began
