"""What a job's page shows: Redis's word on the present, and the record's on the past."""

from functools import partial
from typing import Any

from django.http import Http404
from django.utils.translation import gettext

from ..broker import Target
from ..core import fields, ids
from ..core.conf import get_config
from ..core.job import FINAL_STATES, Failure, State, StoredJob
from ..core.redaction.job_text import Display
from ..db.audit.reader import as_job, for_display
from ..engine import lookup
from ..exceptions import DelayQError
from ..models import JobEvent, JobRecord
from . import relatives, sources
from .base import Context
from .summaries import Viewer

# Enough for any ordinary retry policy, while a job with endless retries still opens.
_MAX_EVENTS = 500
_SOON_TO_CHANGE = (State.PENDING, State.READY, State.RUNNING)


def describe(job_id: str, viewer: Viewer) -> Context:
    """Has `is_missing` if nothing is kept of the job."""
    if (parts := ids.split(job_id)) is None:
        raise Http404(gettext("There is no such job, or its record is not kept any more."))
    records, live, job, now, outage = viewer.records, None, None, None, ""
    look = partial(sources.store(parts[0]).lookup, Target(parts[1]))
    try:
        live, now = look(), sources.now()
        job = live or records.read(partial(lookup.by_token, *parts))
        # Perhaps it was only on its way from the outbox.
        if not live and job and _belongs_in_redis(job):
            live = look()
    except DelayQError as error:
        outage = str(error)
    record = records.read(JobRecord.objects.filter(pk=job_id).first)
    if (job := live or job or (as_job(record) if record else None)) is None:
        is_unsure = bool(outage or records.trouble)
        return {"outage": outage, "refreshes": is_unsure, "is_missing": not is_unsure}

    job = for_display(job, record)
    display = Display(job.task, job.payload)
    latest = JobEvent.objects.filter(record=job_id).order_by("-version")[: _MAX_EVENTS + 1]
    events = (record and records.read(lambda: list(latest))) or []
    # The record is worth waiting for only while a worker is about to write it.
    is_behind = record is not None and record.version < job.version
    is_lost = not live and not outage and _belongs_in_redis(job)
    return {
        "outage": outage,
        "now": now,
        "job": viewer.summary(job, is_live=live is not None or job.state is State.PENDING),
        "facts": _facts(job, record),
        "refreshes": job.state in _SOON_TO_CHANGE or is_behind or is_lost or bool(outage),
        "is_lost": is_lost,
        "error": viewer.failure(Failure.from_outcome(job.outcome) or _failure(record), display),
        "timeline": list(map(partial(_step, viewer, display), reversed(events[:_MAX_EVENTS]))),
        "timeline_is_cut": len(events) > _MAX_EVENTS,
        "prerequisites": relatives.prerequisites(job, records, has_redis=not outage),
        "dependents": relatives.dependents(job, records, has_redis=not outage),
        **(_contents(job, display) if viewer.may.payload else {}),
    }


def _belongs_in_redis(job: StoredJob) -> bool:
    """Without audit, an old record may be stale for good."""
    is_unfinished = job.state not in FINAL_STATES and job.state is not State.PENDING
    return is_unfinished and (job.get(fields.AUDIT_LEVEL) == 2 or get_config().audit != "off")


def _facts(job: StoredJob, record: JobRecord | None) -> dict[str, Any]:
    winner = job.get(fields.SUPERSEDED_BY)
    return {
        "priority": job.priority,
        "labelled": job.labelled_fields().items(),
        "superseded_by": winner if ids.split(winner) else None,
        "enqueued_at": record and record.enqueued_at,
        "expires": job.get(fields.EXPIRES_AT),
        "finished_at": record.finished_at if record and record.state == job.state else None,
        "is_held_by_limit": job.state is State.WAITING and not job.has(fields.WAITING_SINCE),
        "is_last_attempt": job.state is State.RUNNING and job.has(fields.CANCEL_REQUESTED),
    }


def _contents(job: StoredJob, display: Display) -> dict[str, str | None]:
    return {
        "arguments": display.arguments("\n") if job.payload else None,
        "result": display.result(job.result) if job.result else None,
    }


def _failure(row: JobRecord | JobEvent | None) -> Failure | None:
    return None if row is None else Failure._from_text(row.error, row.traceback)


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
