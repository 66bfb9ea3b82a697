"""The job and the transaction that a task runs in, and that job in its log records."""

import logging
from contextvars import ContextVar
from dataclasses import dataclass

from django.dispatch import Signal

from .job import StoredJob

_FIELDS = "job_id", "task", "queue", "key", "attempt"


@dataclass(slots=True)
class TaskTransaction:
    """An atomic task's transaction. `thread` has its connection, and is None once it is over."""

    alias: str
    thread: int | None


running_job: ContextVar[StoredJob | None] = ContextVar("delayq_running_job", default=None)
task_transaction: ContextVar[TaskTransaction | None] = ContextVar("delayq_atomic", default=None)

# Sent with `queue` and `token` each time that result() finds that it has to go on waiting.
waiting_for_result = Signal()


def job_fields(job: StoredJob) -> dict[str, object]:
    """What a log record says of the job that it is about."""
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
