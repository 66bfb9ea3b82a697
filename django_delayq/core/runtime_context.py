"""Context variables for the running job and its transaction, and a log filter that uses them."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from django.dispatch import Signal

from .job import StoredJob

_FIELDS = "job_id", "task", "queue", "key", "attempt"


class RunningAttempt(Protocol):
    """What a task may ask of the worker's `Attempt`."""

    job: StoredJob
    loops: tuple[tuple[str, object], ...]  # the label and call site of each for_each() so far

    def notice_cancel(self) -> bool: ...

    def checkpoint(self) -> None: ...


@dataclass(slots=True)
class TaskTransaction:
    """An atomic task's transaction. `thread` owns the connection, and is None once it ends."""

    alias: str
    thread: int | None


@dataclass(slots=True, eq=False, repr=False)  # A repr would show the jobs' arguments to Sentry.
class ResultWait:
    """A call of result(). While its block runs, the worker checks it for a deadlock."""

    thread: int | None = None  # the one that it blocks, unless it is awaited
    began: float = field(default_factory=time.monotonic)
    deadline: float = math.inf
    waiter: StoredJob | None = field(default_factory=lambda: running_job.get())
    awaited: StoredJob | None = None  # as it was last read
    deadlock: str = ""  # the worker sets this to the reason why the awaited job cannot end

    def __enter__(self) -> "ResultWait":
        result_waits.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        result_waits.remove(self)


result_waits: set[ResultWait] = set()
running_job: ContextVar[StoredJob | None] = ContextVar("delayq_running_job", default=None)
running_attempt: ContextVar[RunningAttempt | None] = ContextVar("delayq_attempt", default=None)
task_transaction: ContextVar[TaskTransaction | None] = ContextVar("delayq_atomic", default=None)
# Set during a workflow's wake. Raises if the body, and not a step, takes the named action.
body_guard: ContextVar[Callable[[str], None] | None] = ContextVar("delayq_body", default=None)
# The job that a signal is being sent about, with the arguments that Redis may have dropped by now.
signalled_job: ContextVar[StoredJob | None] = ContextVar("delayq_signalled_job", default=None)

# Sent with `queue` and `token` each time result() finds that the job has not finished yet.
waiting_for_result = Signal()


@contextmanager
def signalling(job: StoredJob) -> Iterator[None]:
    token = signalled_job.set(job)
    try:
        yield
    finally:
        signalled_job.reset(token)


def job_fields(job: StoredJob) -> dict[str, object]:
    """The attributes that identify a job in a log record."""
    return dict(zip(_FIELDS, (job.id, job.task, job.queue, job.key, job.attempts), strict=True))


class JobLogFilter(logging.Filter):
    """Gives each record the running job's `job_id`, `task`, `queue`, `key` and `attempt`.

    Outside a job they are `default`. A field that the record already has is left as it is.
    """

    def __init__(self, default: object = None) -> None:
        super().__init__()
        self._outside = dict.fromkeys(_FIELDS, default)

    def filter(self, record: logging.LogRecord) -> bool:
        job = running_job.get()
        for name, value in (self._outside if job is None else job_fields(job)).items():
            vars(record).setdefault(name, value)
        return True
