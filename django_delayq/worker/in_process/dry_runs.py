"""Replays a run's journal against this process's code, with no step and no write."""

import math
import time
from contextlib import ExitStack
from contextvars import Context

from ...core import hooks, registry
from ...core.job import StoredJob
from ...core.redaction.errors import Redactor
from ...core.text import class_name
from ...exceptions import JobCancelled, RetryAfter, StepFailed, Suspended, WorkflowError
from ..execution.attempt import Attempt
from ..execution.workflow import call_body
from .attempts import FakeWatchdog


def problem_of(job: StoredJob) -> str | None:
    """Why this code could not go on with the run, with secrets masked. None if it could."""
    declaration = registry.find(job.task)
    if declaration is None or not declaration.options.workflow:
        return (
            "This code has no workflow of that name. Keep it until its runs have ended, or list "
            "the name in the aliases= of the workflow that replaces it."
        )
    attempt = Attempt(job, declaration, index=0, claimed=0, clock_offset=-math.inf)
    return Context().run(_replay, attempt)


def _replay(attempt: Attempt) -> str | None:
    if not attempt.begin(FakeWatchdog(time.time()), interrupt=lambda kind: None):
        return attempt.settlement.note or None
    try:
        with ExitStack() as stack:
            for hook in hooks.all_hooks():
                hooks.enter(stack, hook, hook.restore(attempt.context.get(hook.name)))
            error = _call_body(attempt)
    except Exception as hook_error:
        error = hook_error
    if isinstance(error, Suspended):
        # Without the database nothing was checked.
        raise error.__cause__ or error
    if isinstance(error, RetryAfter):
        # A worker would postpone a run of a later version for as long as it has this code.
        error = error.__cause__ if isinstance(error.__cause__, WorkflowError) else None
    if error is None:
        return None
    message = Redactor(attempt.job, attempt.arguments()).message(error)
    return f"{class_name(type(error)).rpartition('.')[2]}: {' '.join(message.split())}"


def _call_body(attempt: Attempt) -> BaseException | None:
    """The body's error, unless it follows from the journal or the workflow expects it."""
    try:
        call_body(attempt, host=None)
    except Suspended as wait:
        return wait if wait.due is None else None
    except (JobCancelled, StepFailed):
        return None
    except Exception as error:
        is_expected = isinstance(error, attempt.options.expected)
        return None if is_expected and not isinstance(error, WorkflowError) else error
    return None
