"""The workers, with their heartbeats and the jobs that they hold."""

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from ..engine import overview
from . import stores
from .advice import advise
from .base import Context, PageAdmin
from .summaries import Viewer

_JOBS_SHOWN = 20


class WorkerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_view, "changelist")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return self.render_live(request, "workers.html", _listing)


def _listing(viewer: Viewer) -> Context:
    workers, unaccounted = overview.workers_with_jobs(stores.fail_fast(), viewer.queues)
    rows = []
    for worker, jobs in workers:
        shown = list(map(viewer.summary, jobs[:_JOBS_SHOWN]))
        rows.append({"worker": worker, "jobs": shown, "more": len(jobs) - len(shown)})
    advice = advise(viewer.may, gettext("start a worker"), "manage.py runqueue")
    return {"rows": rows, "unaccounted": unaccounted, "now": stores.now(), "advice": advice}
