"""Builds a `Settlement`, the report to Redis, from an attempt's outcome: its result or error."""

import os
import traceback
from collections.abc import Mapping

from django.db import Error

from ... import exceptions
from ...core import codec, exception_groups, fields, handlers
from ...core.conf import get_config
from ...core.job import REFUSED_RESULT, RESULT, EventKind, Failure, Hold, Settlement, StoredJob
from ...core.options import Options
from ...core.options.retry import postponement
from ...core.redaction.errors import Redactor
from ...core.text import class_name, counted, describe_error
from .error_policy import Action, decide

# The waits double from one second, which gives a deploy a good hour to bring the task.
MAX_DEFERRALS = 12
# The last three attempts run isolated in a process, so those losses are the job's own doing.
MAX_LOSSES = 5


def succeeded(job: StoredJob, result: object) -> Settlement:
    if result is None:
        return Settlement(job, EventKind.SUCCEEDED)
    try:
        outcome = RESULT + codec.encode(result, get_config().max_payload)
    except BaseException as error:
        # The task's work is done, and a retry would do it again. Only the result is lost.
        reason = (
            str(error) if isinstance(error, codec.EncodeError) else f"raised {type(error).__name__}"
        )
        if job.step:
            # The workflow cannot go on without the result, and an atomic step can still roll back.
            raise exceptions.InvalidReturnValue(f"The step's result {reason}") from None
        failure = Failure.cleaned(class_name(exceptions.SerializationError), f"its result {reason}")
        outcome = failure.to_outcome(REFUSED_RESULT)
        return Settlement(job, EventKind.SUCCEEDED, outcome, note=failure.message)
    return Settlement(job, EventKind.SUCCEEDED, outcome)


def raised(
    job: StoredJob, error: BaseException, options: Options, arguments: Mapping[str, object]
) -> Settlement:
    action, cause, delay, seconds_held = decide(job, error, options)
    hold = Hold(seconds_held, options.names) if seconds_held else None
    if action is Action.POSTPONE:
        note = describe_error(cause) if isinstance(cause, Error) else ""
        postponed = Settlement(job, EventKind.POSTPONED, delay=delay, note=note, hold=hold)
        return _ending(postponed, dead=False)
    if action is Action.DISCARD:
        discarded = _with_error(job, EventKind.DISCARDED, error, arguments, cause)
        return discarded._replace(is_intended=True)
    dead = action is Action.GIVE_UP or job.number(fields.FAILURES) >= options.retry.times
    failed = _with_error(job, EventKind.FAILED, error, arguments, cause)._replace(
        delay=delay, is_intended=action is Action.RETRY_ON_REQUEST and not dead, hold=hold
    )
    return _ending(failed, dead=dead)


def unretryable(job: StoredJob, error: BaseException) -> Settlement:
    """Fail the job for good, as when its payload cannot be read."""
    return _ending(_with_error(job, EventKind.FAILED, error, {}), dead=True)


def unknown_task(job: StoredJob) -> Settlement:
    deferrals = job.number(fields.DEFERRALS)
    error = exceptions.UnknownTask(
        f"This worker has no task named {job.task!r}. Deploy the code that has it, add its module "
        'to DELAYQ["IMPORTS"], or list the name in the aliases= of the task that replaced it.'
    )
    if deferrals >= MAX_DEFERRALS:
        return _ending(_with_error(job, EventKind.FAILED, error), dead=True)
    return _with_error(job, EventKind.DEFERRED, error)._replace(delay=2**deferrals)


def interrupted(job: StoredJob, reason: str = "") -> Settlement:
    """Send the job to the back of its queue, or it would take the thread after every restart."""
    # One deploy should not change the order of the jobs that take turns at a concurrency slot.
    keeps_place = job.attempts == 1 and job.has(fields.SLOT)
    return Settlement(job, EventKind.INTERRUPTED, delay=None if keeps_place else 0, note=reason)


def suspended(job: StoredJob, suspension: exceptions.Suspended) -> Settlement:
    if suspension.due is not None:
        return Settlement(job, EventKind.SUSPENDED, due=suspension.due)
    # Unlike a RetryAfter, this has no limit: no outage may cost the run a retry.
    delay = postponement(job.number(fields.POSTPONEMENTS))
    note = describe_error(cause) if isinstance(cause := suspension.__cause__, Error) else ""
    return Settlement(job, EventKind.POSTPONED, delay=delay, note=note)


def lost(job: StoredJob, reason: str) -> Settlement:
    settlement = _with_error(job, EventKind.LOST, exceptions.WorkerLost(reason))
    return _ending(settlement, dead=job.number(fields.LOSSES) + 1 >= MAX_LOSSES)


def _ending(settlement: Settlement, *, dead: bool) -> Settlement:
    """Say whether the job dies, and if it may, add the job of its `on_dead` handler."""
    job = settlement.job
    # Redis itself gives up on a job whose series has too many retries waiting.
    if not dead and not job.has(fields.SERIES):
        return settlement
    return settlement._replace(dead=dead, handling=handlers.for_death(job, settlement.outcome))


def _with_error(
    job: StoredJob,
    kind: EventKind,
    error: BaseException,
    arguments: Mapping[str, object] | None = None,
    cause: BaseException | None = None,
) -> Settlement:
    """Settle with a masked error. `arguments` is None if the error is the worker's own."""
    cause = error if cause is None else cause
    failure, line = Redactor(job, arguments).failure(error, cause)
    return Settlement(
        job,
        kind,
        failure.to_outcome(),
        error=cause if isinstance(error, exceptions.RetryAfter) else error,
        note=line + (_location(cause) or _location(error)) + _other_members(error, cause),
        arguments=arguments,
        cause=cause,
    )


def _other_members(error: BaseException, cause: BaseException) -> str:
    members = exception_groups.members(error)
    if len(members) == 1:
        return ""
    names = dict.fromkeys(class_name(type(each)) for each in members if each is not cause)
    return f", with {counted(len(members) - 1, 'other error')}: {', '.join(names):.200}"


def _location(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames:
        return ""
    frame, line = frames[-1]
    return f" ({os.path.basename(frame.f_code.co_filename)}:{line})"
