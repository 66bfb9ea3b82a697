"""What the audit trail knows of a job that Redis has forgotten."""

import json
from typing import TYPE_CHECKING

from .. import ids, tables
from ..broker import EventStream, get_server
from ..conf import get_config
from ..jobs import FAILURE, FINAL_STATES, REFUSED_RESULT, RESULT, Failure, State, StoredJob
from ..times import to_millis

if TYPE_CHECKING:
    from ..models import JobRecord


def recall(queue: str, token: str) -> StoredJob | None:
    if get_config().audit == "off":
        return None
    job = recorded(queue, token)
    if job and job.state in FINAL_STATES:
        return job
    # The job's last event may still be on its way. It leaves the stream only once it is stored,
    # so looking there and then at the record again cannot miss it.
    if event := EventStream(get_server(), queue).latest(token):
        return _completed(event.job, job) if job else event.job
    return recorded(queue, token)


def _completed(latest: StoredJob, earlier: StoredJob) -> StoredJob:
    """An event leaves out the payload and the last error unless they are news."""
    error = b"" if latest.state is State.SUCCEEDED else earlier.outcome
    return latest._replace(
        payload=latest.payload or earlier.payload, outcome=latest.outcome or error
    )


def recorded(queue: str, token: str) -> StoredJob | None:
    records = tables.JobRecord.objects.using(tables.records_alias())
    record = records.filter(pk=ids.join(queue, token)).first()
    return as_job(record) if record else None


def as_job(record: "JobRecord") -> StoredJob:
    extras = json.loads(record.extras or "{}")
    named = {"key": record.key, "winner": record.superseded_by}
    return StoredJob(
        queue=record.queue,
        token=record.job_id.rpartition(".")[2],
        state=State(record.state),
        version=record.version,
        due=extras.pop("due", None) or to_millis(record.due_at, "due_at"),
        priority=record.priority,
        attempts=record.attempts,
        claim="-",
        task=record.task,
        extras=extras | {name: value for name, value in named.items() if value},
        outcome=_outcome(record),
        payload=record.payload.encode(),
    )


def _outcome(record: "JobRecord") -> bytes:
    if record.result:
        return RESULT + record.result.encode()
    if not record.error_type:
        return b""
    message = record.error.removeprefix(record.error_type).removeprefix(": ")
    failure = Failure(record.error_type, message, record.traceback)
    return failure.to_outcome(REFUSED_RESULT if record.state == State.SUCCEEDED else FAILURE)
