"""Runs one attempt in the caller's thread, through the worker's own code."""

import math
import threading
from contextlib import AbstractContextManager
from contextvars import Context

from ...broker import get_store
from ...core import registry, runtime
from ...core.job import Settlement, State, StoredJob
from ...engine import progress
from ..execution import invoke, outcomes
from ..execution.attempt import Attempt
from ..reporting import signals
from .steps import is_bookkeeping
from .transactions import as_in_a_worker

_progress_lock = threading.Lock()


def run(job: StoredJob, now: float, context: Context) -> tuple[Settlement, list[Settlement]]:
    """Run the job in `context`, a new one without the caller's language, zone or variables.

    Returns how it ended, and how each step that ran inside it did.
    """
    declaration = registry.find(job.task)
    if declaration is None:
        return outcomes.unknown_task(job), []
    steps: list[Attempt] = []

    def around_step(step: Attempt) -> AbstractContextManager[None]:
        steps.append(step)
        return as_in_a_worker()

    # Redis has already checked the job's expiry, and no time has passed since.
    attempt = Attempt(
        job, declaration, index=0, claimed=0, clock_offset=-math.inf, has_jitter=False
    )
    attempt.around_step = around_step
    context.run(_run, attempt, now)
    with _progress_lock:
        progress.send_held()
    # A step that has crashed has no settlement.
    return attempt.settlement, [step.settlement for step in steps if hasattr(step, "settlement")]


def send_signals(settlement: Settlement, state: State | None, context: Context) -> None:
    for signal in signals.signals_for(settlement, state):
        if signal.receivers:
            with as_in_a_worker():
                context.copy().run(signals.send, signal, settlement)


def _run(attempt: Attempt, now: float) -> None:
    if not attempt.begin(FakeWatchdog(now), interrupt=lambda kind: None):
        return
    try:
        with as_in_a_worker():
            result = invoke.call(attempt)
        if is_bookkeeping(attempt.job.task):
            runtime.current.on_boundary("after recording the end of a step's job")
        elif attempt.job.step or attempt.loops:
            runtime.current.on_boundary(f"after running the job of {attempt.job.task}")
    except BaseException as error:
        # Drop this frame, so that the traceback starts at the task, as it does on a worker.
        trace = error.__traceback__
        attempt.fail(error.with_traceback(trace and trace.tb_next))
    else:
        attempt.succeed(result)


class FakeWatchdog:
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
