"""What a running task can learn about its own job."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime

from .jobs import StoredJob
from .times import from_millis


@dataclass(slots=True)
class TaskTransaction:
    """An atomic task's transaction. `thread` has its connection, and is None once it is over."""

    alias: str
    thread: int | None


running_job: ContextVar[StoredJob | None] = ContextVar("delayq_running_job", default=None)
task_transaction: ContextVar[TaskTransaction | None] = ContextVar("delayq_atomic", default=None)


class CurrentJob:
    __slots__ = ("_job",)

    def __init__(self, job: StoredJob) -> None:
        self._job = job

    @property
    def id(self) -> str:
        """The same for every attempt, which makes it an idempotency key."""
        return self._job.id

    @property
    def attempt(self) -> int:
        """Counted from 1, and on through replays."""
        return self._job.attempts

    @property
    def key(self) -> str | None:
        return self._job.key

    @property
    def due_at(self) -> datetime:
        """When this attempt became due."""
        return from_millis(self._job.due)

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id}, attempt {self.attempt}>"


def current_job() -> CurrentJob | None:
    """The job that is being run, or None when the task was called as a plain function."""
    job = running_job.get()
    return None if job is None else CurrentJob(job)
