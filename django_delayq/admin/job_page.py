"""What a job's page shows: Redis's word on the present, and the record's on the past."""

from functools import partial
from typing import Any

from django.http import Http404
from django.utils.translation import gettext

from .. import finding, ids
from ..audit.recall import as_job
from ..broker import Subject
from ..display import Display
from ..exceptions import DelayQError
from ..jobs import Failure, State, StoredJob
from ..models import JobEvent, JobRecord
from . import relatives, sources
from .base import Context
from .summaries import Viewer

# Enough for any ordinary retry policy, while a job with endless retries still opens.
_MAX_EVENTS = 500
_SOON_TO_CHANGE = (State.PENDING, State.READY, State.RUNNING)


def describe(job_id: str, viewer: Viewer) -> Context:
    missing = Http404(gettext("There is no such job, or its record is not kept any more."))
    if (parts := ids.split(job_id)) is None:
        raise missing
    live, job, now, outage = None, None, None, ""
    try:
        live, now = sources.store(parts[0]).lookup(Subject(parts[1])), sources.now()
        job = live or finding.by_token(*parts)
    except DelayQError as error:
        outage = str(error)
    record = sources.from_records(JobRecord.objects.filter(pk=job_id).first)
    if (job := job or (as_job(record) if record else None)) is None:
        if not outage:
            raise missing
        return {"outage": outage}

    # Redis drops a job's payload when the job finishes.
    if record and not job.payload:
        job = job._replace(payload=record.payload.encode())
    display = Display(job.task, job.payload)
    events = list(record.events.order_by("-version")[: _MAX_EVENTS + 1]) if record else []
    is_current = record is not None and record.version >= job.version
    return {
        "outage": outage,
        "now": now,
        "job": viewer.summary(job, is_live=live is not None or job.state is State.PENDING),
        "facts": _facts(job, record),
        # The record is worth waiting for only while a worker is about to write it.
        "refreshes": job.state in _SOON_TO_CHANGE or (record is not None and not is_current),
        "error": viewer.failure(Failure.from_outcome(job.outcome) or _failure(record), display),
        "timeline": list(map(partial(_step, viewer, display), reversed(events[:_MAX_EVENTS]))),
        "timeline_is_cut": len(events) > _MAX_EVENTS,
        "prerequisites": relatives.prerequisites(job, has_redis=not outage),
        "dependents": relatives.dependents(job, has_redis=not outage),
        **(_contents(job, display) if viewer.may.payload else {}),
    }


def _facts(job: StoredJob, record: JobRecord | None) -> dict[str, Any]:
    winner = job.extras.get("winner")
    return {
        "priority": job.priority,
        "group": job.extras.get("group"),
        "superseded_by": winner if ids.split(winner) else None,
        "enqueued_at": record and record.enqueued_at,
        "expires": job.extras.get("expires"),
        "finished_at": record.finished_at if record and record.state == job.state else None,
        "is_held_by_limit": job.state is State.WAITING and "waits" not in job.extras,
        "is_last_attempt": job.state is State.RUNNING and "cancel" in job.extras,
    }


def _contents(job: StoredJob, display: Display) -> dict[str, str | None]:
    return {
        "arguments": display.arguments("\n") if job.payload else None,
        "result": display.result(job.result) if job.result else None,
    }


def _failure(row: JobRecord | JobEvent | None) -> Failure | None:
    if row is None or not row.error:
        return None
    kind, _, message = row.error.partition(": ")
    return Failure(kind, message, row.traceback)


def _step(viewer: Viewer, display: Display, event: JobEvent) -> dict[str, Any]:
    return {
        "at": event.at,
        "kind": event.kind,
        "attempt": event.attempt if event.worker else None,
        "worker": event.worker,
        "user": event.user,
        "duration": event.duration,
        "state": event.state,
        "due_at": event.due_at if event.state == State.SCHEDULED else None,
        "error": viewer.failure(_failure(event), display),
    }
