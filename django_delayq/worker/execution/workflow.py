"""Runs a workflow's body as an attempt, and its steps as attempts inside that one."""

import logging
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from ...api.workflows.flow import Flow
from ...api.workflows.wake import Host, Wake
from ...core import registry
from ...core.job import Settlement, StoredJob
from ...core.runtime_context import job_fields, running_job
from ...core.text import class_name
from ...db.workflows import Overtaken
from ...exceptions import JobCancelled, JobTimeout, SimulatedCrash, Suspended
from ..runtime import sentry
from . import outcomes
from .attempt import Attempt, Shutdown

logger = logging.getLogger("django_delayq.worker")

# Calls the task of a step's attempt, and passes what it returns to the function.
CallStep = Callable[[Attempt, Callable[[object], None]], Any]


def wake(attempt: Attempt, call_step: CallStep) -> Any:
    return call_body(attempt, _Host(attempt, call_step))


def call_body(attempt: Attempt, host: Host | None) -> Any:
    args, kwargs, _ = attempt.call
    run = Wake(attempt.job, attempt.options, host)
    attempt.flow_values = run.values
    return run.run(partial(attempt.declaration.function, Flow(run), *args, **kwargs))


class _Host:
    """Serves the `Wake`, and stands in for the watchdog of its steps' attempts."""

    def __init__(self, attempt: Attempt, call_step: CallStep) -> None:
        assert attempt.began is not None
        self._attempt = attempt
        self._call_step = call_step
        self._has_step_timed_out = False
        self._began = max(attempt.job.due, int((attempt.began + attempt.clock_offset) * 1000))
        self._wall_clock = time.time()

    def now(self) -> int:
        # The test clock stops only the wall clock.
        return self._began + max(0, int((time.time() - self._wall_clock) * 1000))

    def is_cancelled(self) -> bool:
        return bool(self._attempt.read_cancel())

    def checkpoint(self) -> None:
        """Stop for a deploy, or for an interruption that the next attempt must deal with."""
        attempt = self._attempt
        # An interruption can land anywhere in the body, so only the next wake can journal it.
        if attempt.interruption is JobCancelled or self._has_step_timed_out:
            raise Suspended(0)
        attempt.stop_if_asked()
        attempt.restart_timeout(attempt.options.timeout)

    def warn(self, message: str, *args: object, step: Settlement | None = None) -> None:
        run = self._attempt.job
        cause = class_name(type(step.cause)) if step else None
        task = step.job.task if step else run.task
        fields = {**job_fields(run), "task": task, "error_type": cause, "outcome": "warning"}
        log = partial(logger.warning, f"%s %s{message}", run.task, run.id, *args)
        sentry.describing(fields, step)(log)

    def run_step(
        self, job: StoredJob, record: Callable[[bytes], None], *, is_cancellable: bool
    ) -> Settlement:
        run, declaration = self._attempt, registry.find(job.task)
        assert declaration is not None
        run.is_cancellable = is_cancellable
        step = Attempt(job, declaration, run.index, run.claimed, run.clock_offset, is_inline=True)
        step.has_jitter = run.has_jitter
        copy_context().run(self._run, step, record)
        run.has_left_loop_running |= step.has_left_loop_running
        run.restart_timeout(run.options.timeout)
        return step.settlement

    def _run(self, step: Attempt, record: Callable[[bytes], None]) -> None:
        run = self._attempt
        if not step.begin(self, run.interrupt):
            return
        # Log lines, connections and progress belong to the job that is claimed.
        running_job.set(run.job)
        try:
            with run.around_step(step):
                result = self._call_step(
                    step, lambda value: record(outcomes.succeeded(step.job, value).outcome)
                )
        except (Overtaken, SimulatedCrash):
            raise
        except BaseException as error:
            step.interruption = run.interruption or step.interruption
            if step.interruption is Shutdown:
                run.interruption = Shutdown
                raise
            step.fail(error)
        else:
            step.succeed(result)
        self._has_step_timed_out = run.interruption is JobTimeout

    @property
    def is_stopping(self) -> bool:
        return self._attempt.watchdog.is_stopping

    def watch(self, attempt: Attempt, began: float) -> None:
        self.move_deadline(attempt, attempt.deadline)

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        self._attempt.watchdog.move_deadline(self._attempt, deadline)

    def cancel_of(self, job: StoredJob) -> int:
        return self._attempt.read_cancel() if self._attempt.is_cancellable else 0
