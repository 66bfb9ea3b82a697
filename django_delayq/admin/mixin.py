"""Shows the jobs and schedules that are about an object on that object's own page."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core import checks
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from ..core import discovery
from ..core.job import FINISHED_STATES, State, StoredJob
from ..core.options import related_object
from ..db import tables
from ..db.audit.reader import as_job
from ..exceptions import DelayQError
from ..models import JobRecord
from . import known_jobs, stores
from .base import Context
from .schedules import rows
from .summaries import JobSummary, Viewer

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object

_SHOWN = 20


class JobsMixin(_ModelAdmin):
    """For a ModelAdmin: lists, below the form, the jobs and schedules `about=` the object."""

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        errors = list(super().check(**kwargs))
        if not self.admin_site.is_registered(JobRecord):
            errors.append(
                checks.Error(
                    f"JobsMixin links to pages that the site {self.admin_site.name!r} lacks.",
                    hint="Call django_delayq.admin.register(site).",
                    obj=type(self),
                    id="delayq.E006",
                )
            )
        return errors

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        response = super().render_change_form(request, context, *args, **kwargs)
        viewer, instance = Viewer(request, self.admin_site), context.get("original")
        is_wanted = (viewer.may.view or viewer.may.schedules) and not context.get("is_popup")
        is_saved = isinstance(instance, Model) and not instance._state.adding and instance.pk != ""
        if is_wanted and is_saved and isinstance(response, TemplateResponse):
            # Only its declaration names a task's queue and secrets. Workers report a faulty one.
            with suppress(DelayQError):
                discovery.import_all_once()
            label = related_object.label_of(instance)
            panel = _panel(label, viewer) if viewer.may.view else {}
            panel |= {"here": request.get_full_path(), "schedules": rows.panel(label, viewer)}
            # Extend whichever template the admin chose, so that a custom one keeps working.
            parent = response.resolve_template(response.template_name)
            response.context_data = {**(response.context_data or {}), "delayq": panel}
            response.context_data["delayq_parent"] = parent
            response.template_name = "admin/django_delayq/object.html"
        return response


def _panel(label: str, viewer: Viewer) -> Context:
    """The panel's context. A Redis or database error must not break the object's own page."""
    live = viewer.redis.read(partial(_in_redis, label, viewer)) or {}
    # Storing a record deletes the job's outbox row, so this order misses no job. A replica would.
    queues, limit = viewer.redis.known_queues, known_jobs.MAX_SKIPPED
    outbox = known_jobs.from_outbox(
        viewer, queues, lambda job: True, {}, about=label, sent_too=True, max_skipped=limit
    )
    recorded = viewer.records.read(partial(_recorded, label)) or ()
    known = {job.id: job for job in (*(job for job, _ in outbox.found), *recorded)}
    for job in known.values():
        if job.id in live and known_jobs.is_outdated(viewer, live[job.id], job.version):
            del live[job.id]
    others = [(job, job.due) for job in known.values() if job.id not in live]

    def urgency(job: JobSummary) -> tuple[bool, bool, str]:
        return job.state == State.DEAD, job.state not in FINISHED_STATES, job.id.rpartition(".")[2]

    jobs = [*map(viewer.summary, live.values()), *known_jobs.summaries(viewer, others)]
    jobs.sort(key=urgency, reverse=True)
    return {
        "label": label,
        "jobs": [replace(summary, about=None) for summary in jobs[:_SHOWN]],
        "has_more": len(jobs) > _SHOWN,
        "is_cut_short": outbox.is_cut_short,
        "may": viewer.may,
        "now": viewer.redis.read(stores.now),
        **known_jobs.unrecorded_notice(),
        **viewer.notices(),
    }


def _recorded(label: str) -> list[StoredJob]:
    records = JobRecord.objects.using(tables.records_alias()).filter(about=label)
    return list(map(as_job, records.order_by("-enqueued_at")[: _SHOWN + 1]))


def _in_redis(label: str, viewer: Viewer) -> dict[str, StoredJob]:
    found = (stores.inspection(queue).about(label, _SHOWN + 1) for queue in viewer.queues)
    return {job.id: job for jobs in found for job in jobs}
