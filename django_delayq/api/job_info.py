"""`JobInfo`: everything about a job at one instant."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..core import codec, fields, hooks
from ..core.job import Failure, Progress, State, StoredJob
from ..core.time_values import from_millis
from ..engine import lookup
from ..exceptions import SerializationError


class _Arguments:
    """Decodes a job's arguments on first use, since a project's decoder may be slow or fail.

    They are no dataclass fields, so `repr()`, `asdict()` and pickles leave their secrets out.
    """

    __slots__ = ("_call", "_job")

    id: str
    _call: codec.Call
    _job: StoredJob

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. Once a finished job's record is masked, a secret is "***"."""
        return tuple(self._decoded().args)

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments, masked as `args` are."""
        return dict(self._decoded().kwargs)

    def _decoded(self) -> codec.Call:
        if not hasattr(self, "_call"):
            payload = self._load_payload()
            if not payload and hasattr(self, "_job") and self._job.is_forgotten:
                raise SerializationError(f"The arguments of job {self.id} were erased by forget().")
            if not payload:
                raise SerializationError(
                    f"The arguments of job {self.id} are not kept any more. A finished job has "
                    'them only in its record: see DELAYQ["AUDIT"] and DELAYQ["RETENTION"].'
                )
            object.__setattr__(self, "_call", codec.decode_call(hooks.without_context(payload)))
        return self._call

    def _load_payload(self) -> bytes:
        queue, _, token = self.id.rpartition(".")
        # A copy of a JobInfo has only its fields.
        job = getattr(self, "_job", None) or lookup.by_token(queue, token)
        if job is None:
            return b""
        object.__setattr__(self, "_job", job._replace(payload=lookup.payload_of(job)))
        return self._job.payload


@dataclass(frozen=True, slots=True)
class JobInfo(_Arguments):
    """A job at one instant. `error` is the last failure, unless the job has since succeeded."""

    id: str
    task: str
    queue: str
    key: str | None
    state: State
    priority: int
    attempts: int
    due_at: datetime
    superseded_by: str | None
    error: Failure | None = field(repr=False)
    progress: Progress | None = None
    about: str | None = None  # as in "shop.order:4711"
    cancel_requested: bool = False  # cancel() came after the job had started

    @classmethod
    def _of(cls, job: StoredJob) -> "JobInfo":
        info = cls(
            id=job.id,
            task=job.task,
            queue=job.queue,
            key=job.key,
            state=job.state,
            priority=job.priority,
            attempts=job.attempts,
            due_at=from_millis(job.due),
            superseded_by=job.get(fields.SUPERSEDED_BY),
            error=Failure.from_outcome(job.outcome),
            progress=job.progress,
            about=job.about,
            cancel_requested=job.cancel_requested,
        )
        object.__setattr__(info, "_job", job)
        return info
