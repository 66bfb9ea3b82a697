"""Reads a job and its history from the audit trail: its record, stored events and the stream.

Redis keeps only a job's current state, and soon forgets a finished job. Lookups, the admin,
`delayq show` and the django.tasks backend get the rest from here.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...broker import EventStream, get_server
from ...core import codec, fields, ids, registry
from ...core.conf import get_config
from ...core.job import (
    FAILURE,
    FINISHED_STATES,
    REFUSED_RESULT,
    RESULT,
    Event,
    EventKind,
    Failure,
    State,
    StoredJob,
)
from ...core.redaction.secrets import MASK
from ...core.text import describe_error
from ...core.time_values import from_millis, to_millis
from .. import sql, tables
from ..throttled_log import log_throttled

if TYPE_CHECKING:
    from ...models import JobEvent, JobRecord

T = TypeVar("T")

_MAX_TIMELINE = 1000
# A later release may store others, which stay text.
_KINDS = {kind.value: kind for kind in EventKind}
_STATES = {state.value: state for state in State}


class TimelineEntry(NamedTuple):
    """One event in a job's history, and the state that it led to."""

    kind: EventKind | str
    state: State | str
    at: datetime
    attempt: int
    worker: str
    started_at: datetime | None = None
    failure: Failure | None = None
    duration: float | None = None
    user: str = ""
    due_at: datetime | None = None  # set if the event left the job scheduled


class Timeline(NamedTuple):
    steps: list[TimelineEntry]  # oldest first
    payload: bytes  # Redis drops it when the job finishes


class FoundJobs(NamedTuple):
    jobs: dict[str, StoredJob]  # by token
    is_complete: bool = True  # false if the stream held too many events to search them all


def find_job(queue: str, token: str) -> StoredJob | None:
    return find_jobs(queue, [token]).jobs.get(token)


def find_jobs(queue: str, tokens: Sequence[str]) -> FoundJobs:
    """The latest state of each job, from its record or from an event that is not yet stored."""
    if not registry.keeps_events():
        return FoundJobs({})
    jobs = _all_recorded(queue, tokens)
    rest = [each for each in tokens if each not in jobs or jobs[each].state not in FINISHED_STATES]
    if not rest:
        return FoundJobs(jobs)
    # An event leaves the stream only after it is stored, so reading the stream and then the
    # record again cannot miss a job's last event.
    events, is_complete = EventStream(get_server(), queue).latest(rest)
    for token, event in events.items():
        jobs[token] = _completed(event.job, jobs[token]) if token in jobs else event.job
    jobs |= _all_recorded(queue, [token for token in rest if token not in events])
    return FoundJobs(jobs, is_complete)


def _completed(latest: StoredJob, earlier: StoredJob) -> StoredJob:
    """Fills in the payload and the last error, which an event carries only when they change."""
    error = b"" if latest.state is State.SUCCEEDED else earlier.outcome
    return latest._replace(
        payload=latest.payload or earlier.payload, outcome=latest.outcome or error
    )


def find_record(job_id: str) -> "JobRecord | None":
    return tables.JobRecord.objects.using(tables.records_alias()).filter(pk=job_id).first()


def recorded(queue: str, token: str) -> StoredJob | None:
    """The job according to its record alone, without asking Redis."""
    return _all_recorded(queue, [token]).get(token)


def _all_recorded(queue: str, tokens: Sequence[str]) -> dict[str, StoredJob]:
    if get_config().eager:
        return {}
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
    """Completes a job from its record, which has the payload and may have masked its secrets."""
    if record and not job.payload:
        job = job._replace(payload=record.payload.encode())
    if reveal or not record or not codec.masked_at(job.payload):
        return job
    # Without the payload's secrets, we cannot mask them in Redis's outcome or the progress note.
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


def stored_events(job_id: str, limit: int | None = None) -> dict[int, TimelineEntry]:
    """A job's latest `limit` stored events by version, oldest first, in one query."""
    rows = tables.JobEvent.objects.using(tables.records_alias()).filter(record=job_id)
    return {row.version: _from_row(row) for row in list(rows.order_by("-version")[:limit])[::-1]}


def read_timeline(job: StoredJob) -> Timeline:
    """The history up to this version of the job, including the events still in the stream.

    It has gaps where the audit trail has gaps or cannot be read. Safe in async code.
    """

    def query(read: Callable[[], T]) -> T | None:
        if not registry.keeps_records():
            return None
        return sql.outside_event_loop(partial(sql.in_savepoint, tables.records_alias(), read))

    stored = partial(stored_events, job.id, _MAX_TIMELINE)
    steps: dict[int, TimelineEntry] = {}
    payload = job.payload
    try:
        if registry.keeps_events():
            steps = query(stored) or {}
            if job.version not in steps:
                stream = EventStream(get_server(), job.queue)
                for event in stream.of_job(job.token, after=max(steps, default=0)):
                    steps[event.job.version] = _from_stream(event)
                    payload = payload or event.job.payload
                # An event leaves the stream only after it is stored, so this order misses none.
                steps |= query(stored) or {}
            if not payload and (record := query(partial(find_record, job.id))):
                payload = record.payload.encode()
    # Catch more than database errors, because a test case may forbid queries.
    except Exception as error:
        log_throttled("Task results lack their earlier attempts for now. %s", describe_error(error))
    return Timeline([steps[each] for each in sorted(steps) if each <= job.version], payload)


def _from_stream(event: Event) -> TimelineEntry:
    job, at = event.job, from_millis(event.at)
    started_at = None if event.started is None else from_millis(event.started)
    failure = Failure.from_outcome(job.outcome)
    return TimelineEntry(event.kind, job.state, at, job.attempts, event.worker, started_at, failure)


def _from_row(row: "JobEvent") -> TimelineEntry:
    kind, state = _KINDS.get(row.kind, row.kind), _STATES.get(row.state, row.state)
    failure = Failure._from_text(row.error, row.traceback)
    entry = TimelineEntry(kind, state, row.at, row.attempt, row.worker, row.started_at, failure)
    due_at = row.due_at if state is State.SCHEDULED else None
    return entry._replace(duration=row.duration, user=row.user, due_at=due_at)
