"""What the audit trail knows of a job that Redis has forgotten."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ...broker import EventStream, get_server
from ...core import codec, fields, ids, registry
from ...core.job import FAILURE, FINAL_STATES, REFUSED_RESULT, RESULT, Failure, State, StoredJob
from ...core.redaction.secrets import MASK
from ...core.time_values import to_millis
from .. import tables

if TYPE_CHECKING:
    from ...models import JobRecord


class Recalled(NamedTuple):
    jobs: dict[str, StoredJob]  # by token
    is_complete: bool = True  # false if the events that await storing were too many to search


def recall(queue: str, token: str) -> StoredJob | None:
    return recall_many(queue, [token]).jobs.get(token)


def recall_many(queue: str, tokens: Sequence[str]) -> Recalled:
    if not registry.keeps_records():
        return Recalled({})
    jobs = _all_recorded(queue, tokens)
    rest = [token for token in tokens if token not in jobs or jobs[token].state not in FINAL_STATES]
    if not rest:
        return Recalled(jobs)
    # A job's last event may still be on its way. It leaves the stream only once it is stored,
    # so looking there and then at the record again cannot miss it.
    events, is_complete = EventStream(get_server(), queue).latest(rest)
    for token, event in events.items():
        jobs[token] = _completed(event.job, jobs[token]) if token in jobs else event.job
    jobs |= _all_recorded(queue, [token for token in rest if token not in events])
    return Recalled(jobs, is_complete)


def _completed(latest: StoredJob, earlier: StoredJob) -> StoredJob:
    """An event leaves out the payload and the last error unless they are news."""
    error = b"" if latest.state is State.SUCCEEDED else earlier.outcome
    return latest._replace(
        payload=latest.payload or earlier.payload, outcome=latest.outcome or error
    )


def recorded(queue: str, token: str) -> StoredJob | None:
    return _all_recorded(queue, [token]).get(token)


def _all_recorded(queue: str, tokens: Sequence[str]) -> dict[str, StoredJob]:
    records = tables.JobRecord.objects.using(tables.records_alias())
    found = records.filter(pk__in=[ids.join(queue, token) for token in tokens])
    return {job.token: job for job in map(as_job, found)}


def as_job(record: "JobRecord") -> StoredJob:
    extras = json.loads(record.extras or "{}")
    named = {field.name: getattr(record, field.column) for field in fields.ALL if field.column}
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


def for_display(job: StoredJob, record: "JobRecord | None", *, reveal: bool = False) -> StoredJob:
    """With the payload, which Redis drops when the job finishes."""
    if record and not job.payload:
        job = job._replace(payload=record.payload.encode())
    if reveal or not record or not codec.masked_at(job.payload):
        return job
    # The secrets are gone, so nothing could find them in Redis's outcome or in the last note.
    if (progress := job.progress) and progress.note:
        job = job.with_extra(fields.PROGRESS, replace(progress, note=MASK).as_text())
    return job._replace(outcome=_outcome(record) if job.outcome else b"")


def _outcome(record: "JobRecord") -> bytes:
    if record.result:
        return RESULT + record.result.encode()
    if not record.error_type:
        return b""
    message = record.error.removeprefix(record.error_type).removeprefix(": ")
    failure = Failure(record.error_type, message, record.traceback)
    return failure.to_outcome(REFUSED_RESULT if record.state == State.SUCCEEDED else FAILURE)
