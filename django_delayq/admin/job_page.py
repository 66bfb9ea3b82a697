"""What a job's page shows: Redis's word on the present, and the record's on the past."""

from typing import Any

from django.http import Http404
from django.utils.translation import gettext

from .. import ids
from ..audit.recall import recall, recorded
from ..broker import Subject, get_store
from ..exceptions import DelayQError
from ..jobs import MALFORMED, Failure, State, StoredJob
from ..models import JobEvent, JobRecord
from ..times import from_millis
from ..wording import duration
from . import values
from .access import Access
from .labels import label
from .summaries import choice, visible_failure

# Enough for any ordinary retry policy, while a job with endless retries still opens.
_MAX_EVENTS = 500


def describe(job_id: str, may: Access) -> dict[str, Any]:
    missing = Http404(gettext("There is no such job, or its record is not kept any more."))
    if (parts := ids.split(job_id)) is None:
        raise missing
    queue, token = parts
    live, job, outage = None, None, ""
    try:
        live = get_store(queue).lookup(Subject(token))
        job = live or recall(queue, token)
    except DelayQError as error:
        outage = str(error)
    if (job := job or recorded(queue, token)) is None:
        if not outage:
            raise missing
        return {"outage": outage}

    record = JobRecord.objects.filter(pk=job_id).first()
    events = list(record.events.order_by("-version")[: _MAX_EVENTS + 1]) if record else []
    return {
        "outage": outage,
        "job": _facts(job, record),
        "choice": choice(live) if live and live.state is State.DEAD else "",
        "replayable": job.task != MALFORMED,
        "error": visible_failure(_last_failure(job, record), may),
        "timeline": [_step(event, may) for event in reversed(events[:_MAX_EVENTS])],
        "timeline_is_cut": len(events) > _MAX_EVENTS,
        **(_contents(job, record) if may.payload else {}),
    }


def _facts(job: StoredJob, record: JobRecord | None) -> dict[str, Any]:
    return {
        "id": job.id,
        "task": job.task,
        "queue": job.queue,
        "key": job.key,
        "state": job.state.value,
        "state_label": label(job.state),
        "priority": job.priority,
        "attempts": job.attempts,
        "superseded_by": job.extras.get("winner"),
        "enqueued_at": record and record.enqueued_at,
        "due_at": from_millis(job.due),
        "finished_at": record.finished_at if record and record.state == job.state else None,
    }


def _contents(job: StoredJob, record: JobRecord | None) -> dict[str, str | None]:
    # Redis drops a job's payload when the job finishes.
    payload = job.payload or (record.payload.encode() if record else b"")
    return {
        "arguments": values.arguments(job.task, payload, "\n") if payload else None,
        "result": values.result(job.result) if job.result else None,
    }


def _last_failure(job: StoredJob, record: JobRecord | None) -> Failure | None:
    if failure := Failure.from_outcome(job.outcome):
        return failure
    return _failure(record) if record else None


def _failure(row: JobRecord | JobEvent) -> Failure | None:
    kind, _, message = row.error.partition(": ")
    return Failure(kind, message, row.traceback) if kind else None


def _step(event: JobEvent, may: Access) -> dict[str, Any]:
    return {
        "at": event.at,
        "label": label(event.kind),
        "attempt": event.attempt if event.worker else None,
        "worker": event.worker,
        "started_at": event.started_at,
        "duration": "" if event.duration is None else duration(event.duration),
        "state": event.state,
        "state_label": label(event.state),
        "due_at": event.due_at if event.state == State.SCHEDULED else None,
        "error": visible_failure(_failure(event), may),
    }
