"""Builds a `Settlement`, the report to Redis, from an attempt's outcome: its result or error."""

import os
import traceback
from collections.abc import Mapping

from django.db import Error

from ... import exceptions
from ...core import codec, fields
from ...core.conf import get_config
from ...core.job import REFUSED_RESULT, RESULT, EventKind, Failure, Settlement, StoredJob
from ...core.options.retry import Retry, postponement
from ...core.redaction.errors import Redactor
from ...core.text import class_name, describe_error
from ...core.time_values import to_seconds
from .conflicts import is_from_our_query

# Past this many, a RetryAfter spends a retry like any other error.
MAX_POSTPONEMENTS = 100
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
        failure = Failure.cleaned(class_name(exceptions.SerializationError), f"its result {reason}")
        outcome = failure.to_outcome(REFUSED_RESULT)
        return Settlement(job, EventKind.SUCCEEDED, outcome, note=failure.message)
    return Settlement(job, EventKind.SUCCEEDED, outcome)


def raised(
    job: StoredJob, error: BaseException, retry: Retry, arguments: Mapping[str, object]
) -> Settlement:
    failures, postponements = job.number(fields.FAILURES), job.number(fields.POSTPONEMENTS)
    if postponements < MAX_POSTPONEMENTS and isinstance(error, Error) and is_from_our_query(error):
        delay, note = postponement(postponements), describe_error(error)
        return Settlement(job, EventKind.POSTPONED, delay=delay, note=note)
    if isinstance(error, exceptions.RetryAfter):
        try:
            delay = max(0, to_seconds(getattr(error, "delay", None), "RetryAfter's delay"))
        except exceptions.InvalidOption as invalid:
            invalid.__cause__ = error
            return raised(job, invalid, retry, arguments)
        if postponements < MAX_POSTPONEMENTS:
            return Settlement(job, EventKind.POSTPONED, delay=delay)
        error.add_note(f"The job has used up its {MAX_POSTPONEMENTS} free postponements.")
        worth_retrying = True
    else:
        delay = retry.delay(failures + 1)
        worth_retrying = not isinstance(error, exceptions.Fatal) and retry.covers(error)
    failed = _with_error(job, EventKind.FAILED, error, arguments)
    return failed._replace(delay=delay, dead=not worth_retrying or failures >= retry.times)


def unretryable(job: StoredJob, error: BaseException) -> Settlement:
    """Fail the job for good, as when its payload cannot be read."""
    return _with_error(job, EventKind.FAILED, error, {})._replace(dead=True)


def unknown_task(job: StoredJob) -> Settlement:
    deferrals = job.number(fields.DEFERRALS)
    error = exceptions.UnknownTask(
        f"This worker has no task named {job.task!r}. Deploy the code that has it, "
        "or list the name in the aliases= of the task that replaced it."
    )
    if deferrals >= MAX_DEFERRALS:
        return _with_error(job, EventKind.FAILED, error)._replace(dead=True)
    return _with_error(job, EventKind.DEFERRED, error)._replace(delay=2**deferrals)


def interrupted(job: StoredJob, reason: str = "") -> Settlement:
    """Send the job to the back of its queue, or it would take the thread after every restart."""
    return Settlement(job, EventKind.INTERRUPTED, delay=0, note=reason)


def lost(job: StoredJob, reason: str) -> Settlement:
    settlement = _with_error(job, EventKind.LOST, exceptions.WorkerLost(reason))
    return settlement._replace(dead=job.number(fields.LOSSES) + 1 >= MAX_LOSSES)


def _with_error(
    job: StoredJob,
    kind: EventKind,
    error: BaseException,
    arguments: Mapping[str, object] | None = None,
) -> Settlement:
    """Settle with a masked error. `arguments` is None if the error is the worker's own."""
    failure, line = Redactor(job, arguments).failure(error)
    note = line + _location(error)
    return Settlement(job, kind, failure.to_outcome(), error=error, note=note, arguments=arguments)


def _location(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames:
        return ""
    frame, line = frames[-1]
    return f" ({os.path.basename(frame.f_code.co_filename)}:{line})"
