"""Calls a task for an attempt, in the caller's thread."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncContextDecorator, ContextDecorator
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ...core.text import class_name
from ...core.wrappers import run_coroutine
from ...db.outbox import on_commit
from ...exceptions import Fatal, JobCancelled
from ...signals import job_started
from . import workflow
from .atomic import run_atomically
from .attempt import Attempt
from .hooks import HookScope, needs_hooks

# The last two are what @contextmanager and @asynccontextmanager make of a generator.
_NOT_YET_RUN = (
    GeneratorType,
    AsyncGeneratorType,
    CoroutineType,
    ContextDecorator,
    AsyncContextDecorator,
)


def call(attempt: Attempt) -> Any:
    if attempt.options.atomic or job_started.receivers or needs_hooks(attempt):
        return call_through(_call_task, attempt)
    return _call_task(attempt)


def call_through(task: Callable[[Attempt], Any], attempt: Attempt) -> Any:
    """Call `task` inside the job's context hooks and, if the job is atomic, its transaction."""
    if not needs_hooks(attempt):
        return _start(task, attempt)
    alias, committed = attempt.options.atomic, None
    try:
        with HookScope(attempt):
            result = _start(task, attempt)
            # Inside a hook's own transaction, the commit is still to come.
            if alias and not on_commit.is_open(alias):
                committed = result
    except BaseException as error:
        if committed is None:
            raise
        note = f"its writes are committed, but a context hook raised {class_name(type(error))}"
        return committed._replace(note=note)
    return result


def _start(task: Callable[[Attempt], Any], attempt: Attempt) -> Any:
    if job_started.receivers and not attempt.is_inline:
        attempt.announce_start()
    if alias := attempt.options.atomic:
        return run_atomically(attempt.job, alias, partial(_call_in_transaction, task, attempt))
    return task(attempt)


def _call_in_transaction(task: Callable[[Attempt], Any], attempt: Attempt) -> Any:
    result = task(attempt)
    # The workflow gets JobCancelled from such a step, and so would not know to undo its writes.
    if attempt.has_noticed_cancel and attempt.job.step:
        raise JobCancelled
    return result


def _call_step(step: Attempt, record: Callable[[object], None]) -> Any:
    """Call a workflow's step, and then `record`, both in the step's transaction if it is atomic."""
    return call_through(lambda attempt: record(_call_task(attempt)), step)


def _call_task(attempt: Attempt) -> Any:
    if attempt.options.workflow:
        return require_ran(workflow.wake(attempt, _call_step))
    args, kwargs, _ = attempt.call
    loop = asyncio._get_running_loop()
    try:
        result = attempt.declaration.function(*args, **kwargs)
    finally:
        # Playwright's sync API marks its loop as running until it is stopped. Django then refuses
        # every query on this thread, starting with an atomic task's commit.
        if asyncio._get_running_loop() is not loop:
            asyncio._set_running_loop(loop)
            attempt.has_left_loop_running = True
    # An async function under a plain decorator looks like a sync one until it is called.
    if type(result) is CoroutineType:
        result = run_coroutine(result)
    return require_ran(result)


def require_ran(result: Any) -> Any:
    """Return the result, or fail the job if that is a generator or coroutine that has not run."""
    if result is None or not issubclass(type(result), _NOT_YET_RUN):
        return result
    raise Fatal(
        f"The task returned a {type(result).__name__} object, whose code never ran. A task cannot "
        "be a generator: return a list instead. An async wrapper must await what it calls."
    )
