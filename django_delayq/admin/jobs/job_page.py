"""The context of a job's page: its current state from Redis, and its history from its record."""

from functools import partial
from itertools import chain
from typing import Any

from django.http import Http404
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext

from ...broker import Target
from ...core import fields, ids, registry
from ...core.job import FINISHED_STATES, Failure, StoredJob
from ...core.redaction.job_text import Display
from ...db import schedules
from ...db.audit import reader
from ...db.outbox import listing as outbox
from ...engine import lookup
from ...engine.explanation.causes import StepKind
from ...engine.explanation.sentence import belongs_in_redis, during_outage, explain
from ...engine.run_history import run_of_step, shown_kind
from ...models import JobRecord
from .. import known_jobs, stores
from ..advice import advise
from ..base import Context
from ..summaries import Viewer
from . import job_steps, related_jobs, run_page

# Enough for any ordinary retry policy, while a job with endless retries still opens.
_MAX_EVENTS = 500


def describe(job_id: str, viewer: Viewer) -> Context:
    """The template context for a job. It has `is_missing` if nothing is kept of the job."""
    if (parts := ids.split(job_id)) is None:
        raise Http404(gettext("There is no such job, or its record is not kept any more."))
    records, redis = viewer.records, viewer.redis
    live, job = redis.read(partial(_look_up, *parts, viewer)) or (None, None)
    if not live and (redis.error or records.error):
        # Storing a record deletes the job's outbox row, so this order misses no job.
        job = viewer.outbox.read(partial(outbox.find, *parts))
    record = records.read(partial(reader.find_record, job_id))
    if live and record and known_jobs.is_outdated(viewer, live, record.version):
        live = job = None
    if (job := live or job or (reader.as_job(record) if record else None)) is None:
        is_unsure = bool(redis.error or records.error)
        return {"refreshes": is_unsure, "is_missing": not is_unsure, **viewer.notices()}

    outage = bool(redis.error)
    job = reader.for_display(job, record)
    display = Display(job.task, job.payload)
    events = record and records.read(partial(reader.stored_events, job_id, _MAX_EVENTS + 1))
    steps = list(events.values()) if events else []
    last_error = Failure._from_text(record.error, record.traceback) if record else None
    # Keep refreshing while the record is behind, since a worker is about to update it.
    is_behind = record is not None and record.version < job.version
    is_lost = not live and not outage and belongs_in_redis(job)
    summary = viewer.summary(job) if live else known_jobs.unconfirmed(viewer, [(job, job.due)])[0]
    run = run_page.describe(job, viewer)
    return {
        "now": redis.read(stores.now),
        "job": summary,
        "explanation": _explanation(job, viewer),
        "facts": _facts(job, record, viewer),
        "run": run,
        "refreshes": job.state not in FINISHED_STATES or is_behind or outage,
        "is_lost": is_lost,
        "is_forgotten": job.is_forgotten,
        "error": viewer.failure(Failure.from_outcome(job.outcome) or last_error, display),
        "timeline": [
            step._replace(
                kind=shown_kind(step, is_run=bool(run)),
                failure=viewer.failure(step.failure, display),
                worker=viewer.worker(job.queue, step.worker),
            )
            for step in steps[-_MAX_EVENTS:]
        ],
        "timeline_advice": advise(
            viewer.may, gettext("list them all"), f"manage.py delayq show {job_id}"
        ),
        "timeline_is_cut": len(steps) > _MAX_EVENTS,
        "prerequisites": related_jobs.prerequisites(job, records, has_redis=not outage),
        "dependents": related_jobs.dependents(job, records, has_redis=not outage),
        "arguments": display.arguments("\n") if viewer.may.payload and job.payload else None,
        "result": display.result(job.result) if viewer.may.payload and job.result else None,
        **viewer.notices(),
    }


def _look_up(queue: str, token: str, viewer: Viewer) -> tuple[StoredJob | None, StoredJob | None]:
    """The job as Redis has it, and otherwise as the outbox or the audit trail has it."""
    look = partial(stores.store(queue).lookup, Target(token))
    if live := look():
        return live, None
    job = viewer.records.read(partial(lookup.by_token, queue, token))
    # The job may have just been sent from the outbox, so check Redis again.
    return look() if job and belongs_in_redis(job) else None, job


def _explanation(job: StoredJob, viewer: Viewer) -> Context | None:
    error = viewer.redis.error
    if found := during_outage(job, error) if error else explain(job):
        # The notice of a loss has its own step, which may be only to start a worker.
        has_notice = viewer.redis.has_lost([job.queue])
        steps = [step for step in found.steps if not (has_notice and step.kind is StepKind.RESTORE)]
        advice = [job_steps.advice(step, job.id, viewer) for step in steps]
        is_on_hold = any(step.kind is StepKind.LIFT_HOLD for step in steps)
        return {"sentence": found.sentence, "advice": advice, "is_on_hold": is_on_hold}
    return None


def _schedule_link(job: StoredJob, viewer: Viewer) -> dict[str, str]:
    """The fact that links to the schedule which made the job, if there is one to link to."""
    if key := job.get(fields.SCHEDULE):
        declaration = registry.find(job.task)
        names = declaration.options.names_by_queue().values() if declaration else ()
        tasks = {job.task, *chain(*names)}
        row_ids = schedules.rows().filter(key=key, task__in=tasks).values_list("pk", flat=True)
        if not (viewer.may.schedules and (row_id := viewer.schedules.read(row_ids.first))):
            return {}
        url, text = viewer.url("schedule_change", str(row_id)), key
    elif job.token == ids.token_of_tick(job.task, ids.created_millis(job.token)):
        url = f"{viewer.url('schedule_changelist')}?{urlencode({'task': job.task})}"
        text = gettext("In code")
    else:
        return {}
    return {str(fields.SCHEDULE.label): format_html('<a href="{}">{}</a>', url, text)}


def _facts(job: StoredJob, record: JobRecord | None, viewer: Viewer) -> dict[str, Any]:
    superseded_by = job.get(fields.SUPERSEDED_BY)
    return {
        "priority": job.priority,
        "labelled": (job.labelled_fields() | _schedule_link(job, viewer)).items(),
        "superseded_by": superseded_by if ids.split(superseded_by) else None,
        "run": run_of_step(job),
        "enqueued_at": record and record.enqueued_at,
        "expires": job.get(fields.EXPIRES_AT),
        "finished_at": record.finished_at if record and record.state == job.state else None,
    }
