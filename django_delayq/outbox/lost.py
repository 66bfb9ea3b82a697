"""Turns the records of lost jobs into steps that put them back."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import registry
from ..audit.recall import as_job
from ..broker import Restore, Step
from ..jobs import FINAL_STATES, Failure, State
from ..options import Options
from ..times import to_millis

if TYPE_CHECKING:
    from ..models import JobRecord

# A job that comes back to find its key taken is superseded. So those that must leave Redis go
# first, and one that was waiting comes before one that was running when it took the key.
STATES_IN_ORDER = (
    tuple(FINAL_STATES),
    (State.DEAD,),
    (State.SCHEDULED, State.WAITING, State.READY),
    (State.RUNNING,),
)

_NO_PAYLOAD = Failure(
    "PayloadLost",
    "Redis lost the job, and its record lacks the arguments because audit events were dropped.",
)


def name_of(job_id: str, version: int) -> str:
    """Any process gives the same name to the same restore, so Redis applies it once."""
    return f"{job_id.rpartition('.')[2]}/{version}"


def is_name(name: str) -> bool:
    return "/" in name


def steps(records: Iterable["JobRecord"]) -> list[Step]:
    newest_first = sorted(records, key=lambda record: record.job_id, reverse=True)
    return [
        _step(record)
        for states in STATES_IN_ORDER
        for record in newest_first
        if record.state in states
    ]


def _step(record: "JobRecord") -> Step:
    job = as_job(record)
    declaration = registry.find(job.task)
    options = declaration.options if declaration else Options(job.task)
    keep_millis = options.keep_millis
    if job.state in FINAL_STATES:
        job, keep_millis = job._replace(payload=b""), 0
    elif not job.payload and job.state is not State.DEAD:
        job = job._replace(state=State.DEAD, outcome=_NO_PAYLOAD.to_outcome())
    names = options.names_by_queue().get(job.queue, [job.task])
    died = to_millis(record.finished_at or record.due_at, "finished_at")
    return Step(name_of(record.job_id, record.version), Restore(job, names, keep_millis, died))
