"""Jobs as the templates get them, without anything that the user may not see."""

from dataclasses import dataclass
from datetime import datetime

from django.utils.text import Truncator

from ..jobs import MALFORMED, Failure, StoredJob
from ..times import from_millis
from . import values
from .access import Access

_PREVIEW = 120


@dataclass(frozen=True, slots=True)
class Summary:
    """A dead letter in one row of a table."""

    id: str
    choice: str
    task: str
    key: str
    attempts: int
    due_at: datetime
    replayable: bool
    arguments: str
    error: Failure | None

    @classmethod
    def of(cls, job: StoredJob, may: Access) -> "Summary":
        error = visible_failure(Failure.from_outcome(job.outcome), may)
        arguments = values.arguments(job.task, job.payload, ", ") if may.payload else ""
        return cls(
            id=job.id,
            choice=choice(job),
            task=job.task,
            key=job.key or "",
            attempts=job.attempts,
            due_at=from_millis(job.due),
            replayable=job.task != MALFORMED,
            arguments=_preview(arguments),
            error=error and Failure(error.type, _preview(error.message)),
        )


def choice(job: StoredJob) -> str:
    """Names one death of a job, so that a form which is sent twice cannot replay its next one."""
    return f"{job.token}:{job.version}"


def visible_failure(failure: Failure | None, may: Access) -> Failure | None:
    """An exception's class is code, while its message and traceback may repeat the arguments."""
    return failure if failure is None or may.payload else Failure(failure.type, "")


def _preview(text: str) -> str:
    return Truncator(text[: 2 * _PREVIEW]).chars(_PREVIEW)
