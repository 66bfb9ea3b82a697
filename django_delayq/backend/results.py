"""Describes a job as Django's TaskResult."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ..core import codec, hooks, ids
from ..core.job import ENDED_STATES, FORGOTTEN, EventKind, Failure, State, StoredJob
from ..core.text import class_name, import_path
from ..core.time_values import from_millis
from ..db.audit.reader import Timeline, TimelineEntry, read_timeline
from ..exceptions import InvalidReturnValue, JobFailed, UndecodableReturnValue
from .aliases import choose_alias
from .framework import AnyResult, AnyTask, TaskError, TaskResult, TaskResultStatus, unvalidated_copy

_STATUSES = {
    **dict.fromkeys(State, TaskResultStatus.READY),
    **dict.fromkeys(ENDED_STATES, TaskResultStatus.FAILED),
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
}
# Our classes only keep such a job from being retried. A result has the class that Django raises.
_DJANGOS_ERRORS = {
    class_name(InvalidReturnValue): "TypeError",
    class_name(UndecodableReturnValue): "ValueError",
}
# Stands for a masked return value. It cannot come from JSON, and survives pickling.
_MASKED = Ellipsis
# The same for one that forget() has erased.
_ERASED = NotImplemented
# A discard has a worker and an error only if the task raised one that it expects.
_FAILURES = (EventKind.FAILED, EventKind.LOST, EventKind.DISCARDED)
# A returned or deferred claim is not an attempt, and carries the previous attempt's number.
_ATTEMPT_ENDS = (*_FAILURES, EventKind.SUCCEEDED, EventKind.POSTPONED, EventKind.INTERRUPTED)


class DelayQResult(TaskResult):  # type: ignore[type-arg]
    """Raises for a masked or erased return value, which refresh() can load into any result."""

    __slots__ = ()

    @property
    def return_value(self) -> Any:
        if (value := super().return_value) is _MASKED:
            raise codec.masked_result_error(self.id)
        if value is _ERASED:
            return codec.decode_result(self.id, FORGOTTEN)
        return value


def from_new_job(task: AnyTask, job_id: str, args: list[Any], kwargs: dict[str, Any]) -> AnyResult:
    return DelayQResult(
        task=task,
        id=job_id,
        status=TaskResultStatus.READY,
        enqueued_at=_enqueued_at(job_id),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def from_stored_job(declared: AnyTask, job: StoredJob) -> AnyResult:
    is_untouched = not job.attempts and job.state not in ENDED_STATES
    return from_timeline(
        declared, job, Timeline([], job.payload) if is_untouched else read_timeline(job)
    )


def from_timeline(declared: AnyTask, job: StoredJob, timeline: Timeline) -> AnyResult:
    # Skip the hooks' context: the result does not need it, and it may fail to decode.
    payload = hooks.without_context(timeline.payload)
    call = codec.decode_call(payload) if payload else codec.Call([], {}, {})
    task = _as_enqueued(declared, job, call.overrides)
    attempts = _attempts(job, timeline.steps)
    result: AnyResult = DelayQResult(
        task=task,
        id=job.id,
        status=_STATUSES[job.state],
        enqueued_at=_enqueued_at(job.id),
        started_at=attempts[0][1] if attempts else None,
        last_attempted_at=attempts[-1][1] if attempts else None,
        finished_at=_finished_at(job, timeline.steps),
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[_as_error(failure) for failure in _failures(job, timeline.steps)],
        worker_ids=[worker for worker, _ in attempts],
    )
    if job.state is State.SUCCEEDED:
        object.__setattr__(result, "_return_value", _return_value(job))
    return result


def _return_value(job: StoredJob) -> object:
    if job.is_forgotten:
        return _ERASED
    is_masked = codec.is_masked_result(job.result or b"")
    return _MASKED if is_masked else codec.decode_result(job.id, job.outcome)


def _enqueued_at(job_id: str) -> datetime:
    return from_millis(ids.created_millis(job_id.rpartition(".")[2]))


def _as_enqueued(declared: AnyTask, job: StoredJob, overrides: dict[str, Any]) -> AnyTask:
    """The task as it was enqueued. Avoids using(), which refuses a queue no longer in TASKS."""
    run_after = overrides.get("run_after")
    return unvalidated_copy(
        declared,
        backend=choose_alias(overrides.get("backend"), declared.backend).name,
        queue_name=job.queue,
        priority=job.priority,
        run_after=datetime.fromisoformat(run_after) if run_after else None,
    )


def _attempts(job: StoredJob, steps: Sequence[TimelineEntry]) -> list[tuple[str, datetime | None]]:
    """Each attempt's worker and start. Unknown ones are padded, as Django counts the workers."""
    ends = (step for step in steps if step.kind in _ATTEMPT_ENDS and step.worker)
    starts = (step for step in steps if step.kind is EventKind.STARTED)
    known = {step.attempt: (step.worker, step.started_at) for step in ends}
    # Prefer the start event's time, which is by Redis's clock and does not change at the end.
    known |= {step.attempt: (step.worker, step.at) for step in starts}
    if job.owner:
        known.setdefault(job.attempts, (job.owner, None))
    return [known.get(number, ("", None)) for number in range(1, job.attempts + 1)]


def _finished_at(job: StoredJob, steps: Sequence[TimelineEntry]) -> datetime | None:
    # A discarded dead letter counts as finished from its death.
    if job.state is State.DISCARDED:
        ends = [step.at for step in steps if step.state is State.DEAD or step.failure]
    else:
        ends = [step.at for step in steps if step.state is job.state and step.kind != "forgotten"]
    return ends[-1] if ends and job.state in ENDED_STATES else None


def _failures(job: StoredJob, steps: Sequence[TimelineEntry]) -> list[Failure]:
    if job.is_forgotten:
        reason = Failure(class_name(JobFailed), f"Job {job.id} was forgotten.")
        return [reason] if _STATUSES[job.state] is TaskResultStatus.FAILED else []
    failures = [step.failure for step in steps if step.failure and step.kind in _FAILURES]
    # The job holds its last error even without an audit trail. Before the first attempt, that
    # error only means that a worker lacked the task.
    last = Failure.from_outcome(job.outcome) if job.attempts else None
    if last and _as_error(last) not in map(_as_error, failures):
        failures.append(last)
    if job.state in (State.CANCELLED, State.EXPIRED):
        failures.append(Failure(class_name(JobFailed), f"Job {job.id} ended {job.state}."))
    return failures


def _as_error(failure: Failure) -> TaskError:
    path = import_path(_DJANGOS_ERRORS.get(failure.type, failure.type))
    return TaskError(exception_class_path=path, traceback=failure.traceback or f"{failure}\n")
