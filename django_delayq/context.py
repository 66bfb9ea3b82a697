"""The job and the transaction that a task runs in."""

from contextvars import ContextVar
from dataclasses import dataclass

from .jobs import StoredJob


@dataclass(slots=True)
class TaskTransaction:
    """An atomic task's transaction. `thread` has its connection, and is None once it is over."""

    alias: str
    thread: int | None


running_job: ContextVar[StoredJob | None] = ContextVar("delayq_running_job", default=None)
task_transaction: ContextVar[TaskTransaction | None] = ContextVar("delayq_atomic", default=None)
