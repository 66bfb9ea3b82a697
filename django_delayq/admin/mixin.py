"""Shows the jobs that are about an object on that object's own page."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core import checks
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from ..core import ids
from ..core.job import State, StoredJob
from ..core.options import related_object
from ..db.audit.reader import as_job
from ..exceptions import DelayQError
from ..models import JobRecord
from . import stores
from .base import Context
from .summaries import Viewer

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object

_SHOWN = 20


class JobsMixin(_ModelAdmin):
    """For a ModelAdmin: lists, below the form, the jobs that were enqueued with `about=`."""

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
        is_wanted = viewer.may.view and not context.get("is_popup")
        is_saved = isinstance(instance, Model) and not instance._state.adding and instance.pk != ""
        if is_wanted and is_saved and isinstance(response, TemplateResponse):
            # Extend whichever template the admin chose, so that a custom one keeps working.
            panel = _panel(related_object.label_of(instance), viewer)
            panel["here"] = request.get_full_path()
            parent = response.resolve_template(response.template_name)
            response.context_data = {**(response.context_data or {}), "delayq": panel}
            response.context_data["delayq_parent"] = parent
            response.template_name = "admin/django_delayq/object.html"
        return response


def _panel(label: str, viewer: Viewer) -> Context:
    """The panel's context. A Redis or database error must not break the object's own page."""
    live: dict[str, StoredJob] = {}
    now, outage = None, ""
    try:
        for queue in viewer.queues:
            live |= {job.id: job for job in stores.inspection(queue).about(label, _SHOWN + 1)}
        now = stores.now()
    except DelayQError as error:
        outage = str(error)

    jobs = dict(live)
    records = JobRecord.objects.filter(about=label).order_by("-enqueued_at")[: _SHOWN + 1]
    with suppress(DelayQError):
        recorded = map(as_job, viewer.records.read(lambda: list(records)) or ())
        jobs = {job.id: job for job in recorded} | live
        # A job that has just ended has a stale record, so take its state from Redis.
        for queue, tokens in ids.by_queue(() if outage else jobs.keys() - live).items():
            for job in stores.inspection(queue).summaries(tokens):
                jobs[job.id] = jobs[job.id]._replace(state=job.state, attempts=job.attempts)

    def urgency(job: StoredJob) -> tuple[bool, bool, str]:
        return job.state is State.DEAD, job.id in live, job.token

    ordered = sorted(jobs.values(), key=urgency, reverse=True)
    shown = (viewer.summary(job, is_live=job.id in live) for job in ordered[:_SHOWN])
    return {
        "label": label,
        "jobs": [replace(summary, about=None) for summary in shown],
        "has_more": len(ordered) > _SHOWN,
        "may": viewer.may,
        "now": now,
        "outage": outage,
        "no_records": viewer.records.error,
    }
