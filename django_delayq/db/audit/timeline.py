"""A job's earlier steps. Redis keeps only its present, so they come from the audit trail."""

from datetime import datetime
from functools import partial
from typing import NamedTuple

from ...broker import EventStream, get_server
from ...core import registry
from ...core.job import Event, EventKind, Failure, State, StoredJob
from ...core.text import describe_error
from ...core.time_values import from_millis
from .. import sql, tables
from ..throttled_log import log_throttled

_MAX_STORED_STEPS = 1000
_KINDS = {kind.value: kind for kind in EventKind}


class TimelineEntry(NamedTuple):
    kind: EventKind | str
    state: State
    at: datetime
    attempt: int
    worker: str
    started_at: datetime | None = None
    failure: Failure | None = None


class Timeline(NamedTuple):
    steps: list[TimelineEntry]  # oldest first
    payload: bytes  # which Redis drops when the job finishes


def read(job: StoredJob) -> Timeline:
    """Up to the job as it is given. It has gaps wherever the audit trail has, or cannot be read."""
    steps: dict[int, TimelineEntry] = {}
    payload = job.payload
    try:
        if registry.keeps_records():
            steps = _stored(job)
            if job.version not in steps:
                stream = EventStream(get_server(), job.queue)
                for event in stream.of_job(job.token, after=max(steps, default=0)):
                    steps[event.job.version] = _step(event)
                    payload = payload or event.job.payload
                # An event leaves the stream only once it is stored, so this order misses none.
                steps |= _stored(job)
            payload = payload or _stored_payload(job)
    # Not only the database's errors: a test case may forbid queries.
    except Exception as error:
        log_throttled("Task results lack their earlier attempts for now. %s", describe_error(error))
    return Timeline(
        [steps[version] for version in sorted(steps) if version <= job.version], payload
    )


def _step(event: Event) -> TimelineEntry:
    job, at = event.job, from_millis(event.at)
    started_at = None if event.started is None else from_millis(event.started)
    failure = Failure.from_outcome(job.outcome)
    return TimelineEntry(event.kind, job.state, at, job.attempts, event.worker, started_at, failure)


def _stored(job: StoredJob) -> dict[int, TimelineEntry]:
    alias = tables.records_alias()
    events = tables.JobEvent.objects.using(alias).filter(record=job.id).order_by("-version")
    rows = sql.outside_event_loop(
        partial(sql.in_savepoint, alias, lambda: list(events[:_MAX_STORED_STEPS]))
    )
    steps = {}
    for row in rows:
        failure = Failure._from_text(row.error, row.traceback)
        kind, state = _KINDS.get(row.kind, row.kind), State(row.state)
        steps[row.version] = TimelineEntry(
            kind, state, row.at, row.attempt, row.worker, row.started_at, failure
        )
    return steps


def _stored_payload(job: StoredJob) -> bytes:
    alias = tables.records_alias()
    payloads = tables.JobRecord.objects.using(alias).filter(pk=job.id).values_list("payload")
    row = sql.outside_event_loop(partial(sql.in_savepoint, alias, payloads.first))
    return row[0].encode() if row else b""
