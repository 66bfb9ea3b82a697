"""What the worker does around a Django task: its context, its return value and its signals."""

import functools
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.dispatch import Signal
from django.utils import timezone

from ..core.job import EventKind, Failure, Settlement, State, StoredJob
from ..core.runtime_context import running_job
from ..core.time_values import from_millis
from ..db.audit.reader import Timeline, TimelineEntry, read_timeline
from ..exceptions import JobFailed
from . import results
from .aliases import choose_alias
from .framework import AnyResult, AnyTask, TaskContext, signals
from .values import storable_return_value


def as_job_function(task: AnyTask) -> Callable[..., Any]:
    """Wraps a Django task as the function that a worker calls with a job's arguments."""

    def run(*args: Any, **kwargs: Any) -> Any:
        value = task.func(*_start(task), *args, **kwargs)
        # An async function under a plain decorator looks like a sync one until it is called.
        return _awaited(value) if type(value) is CoroutineType else storable_return_value(value)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        context = await sync_to_async(_start)(task)
        return storable_return_value(await task.func(*context, *args, **kwargs))

    return functools.wraps(task.func)(arun if iscoroutinefunction(task.func) else run)


def send(signal: Signal, result: AnyResult) -> None:
    signal.send_robust(choose_alias(result.backend).backend_class, task_result=result)


def send_finished(task: AnyTask, settlement: Settlement, state: State) -> None:
    """Sends task_finished, after an attempt that has ended its job."""
    claimed, now = settlement.job, timezone.now()
    started_at = None if settlement.started is None else from_millis(settlement.started)
    failure = Failure.from_outcome(settlement.outcome)
    end = TimelineEntry(
        settlement.kind, state, now, claimed.attempts, claimed.owner, started_at, failure
    )
    job = claimed._replace(state=state, outcome=settlement.outcome)
    result = results.from_timeline(task, job, _timeline_with(end, claimed))
    if state is State.SUCCEEDED:
        send(signals.task_finished, result)
        return
    # Django's receiver logs the current exception, so raise a substitute: the task's own may
    # quote secrets, and a traceback would lead error reporters to the arguments.
    try:
        raise JobFailed(settlement.note or f"Job {job.id} ended {state}.", failure) from None
    except JobFailed as substitute:
        substitute.__traceback__ = None
        send(signals.task_finished, result)


def _start(task: AnyTask) -> tuple[object, ...]:
    """Sends task_started, and returns the context argument if the task takes one."""
    job = running_job.get()
    assert job is not None
    start = TimelineEntry(EventKind.STARTED, State.RUNNING, timezone.now(), job.attempts, job.owner)
    result = results.from_timeline(task, job, _timeline_with(start, job))
    send(signals.task_started, result)
    return (TaskContext(task_result=result),) if task.takes_context else ()


def _timeline_with(step: TimelineEntry, claimed: StoredJob) -> Timeline:
    """The job's timeline plus `step`. A first attempt has no history, so needs no query."""
    earlier = read_timeline(claimed).steps if claimed.attempts > 1 else []
    return Timeline([*earlier, step], claimed.payload)


async def _awaited(value: Awaitable[object]) -> Any:
    return storable_return_value(await value)
