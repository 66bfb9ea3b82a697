"""The list of all schedules: those in code, followed by those that are rows."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from ...core import discovery, registry
from ...db import schedules
from ...models import Schedule
from ..access import Access
from ..advice import advise
from ..base import PageAdmin
from ..overview.schedule_warnings import of_missing_tasks
from ..summaries import Viewer
from . import in_code, rows, run_now
from .search import Page, Query
from .selection import ScheduleSelection


class ScheduleAdmin(ScheduleSelection):
    def get_urls(self) -> list[URLPattern]:
        return [self.staff_route("", self.list_view, "changelist"), *super().get_urls()]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return any(self.get_model_perms(request).values())

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        # The index links to the list, which also has the schedules in code.
        may = Access.of(request)
        return super().get_model_perms(request) | {"view": may.view or may.schedules}

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return _list(self, request)


class CodeScheduleAdmin(PageAdmin):
    """Runs the schedules in code. It also has the list, at the address that it first had."""

    def get_urls(self) -> list[URLPattern]:
        return [
            self.staff_route("", self.list_view, "changelist"),
            self.route("run/", self.run_view, "run", needs="replay"),
        ]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return False

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return _list(self, request)

    def run_view(self, request: HttpRequest) -> HttpResponse:
        return run_now.respond(self, request, request.GET.get("task", ""), in_code.run_of)


def _list(admin: PageAdmin, request: HttpRequest) -> HttpResponse:
    viewer = Viewer(request, admin.admin_site)
    may, query = viewer.may, Query(viewer)
    if not (may.view or may.schedules):
        raise PermissionDenied
    discovery.import_all_once()

    def read() -> tuple[list[str], Page, list[Schedule]]:
        tasks = list(schedules.distinct("task"))
        page = query.page(tasks) if tasks else Page()
        return tasks, page, rows.with_ids(page.ids)

    stored = viewer.schedules.read(read) if may.schedules else None
    tasks, page, found = stored or ([], Page(), [])
    queues = registry.queue_names() if may.view else ()
    periodic = [each for queue in queues for each in registry.periodic(queue)]
    declared, notices = in_code.describe(
        [p for p in periodic if query.matches_task(p.name)], viewer
    )
    table = rows.RowTable(found, viewer)
    missing = [rows.as_notice(alert, viewer) for alert in of_missing_tasks(tasks)]
    context = {
        "query": query,
        "about": query.about and viewer.objects.link(query.about),
        "tasks": sorted({*tasks, *(each.name for each in periodic), query.task} - {""}),
        "page": page,
        "filters": request.GET.urlencode(),
        "ticks": bool(found) and (may.change_schedule or may.delete_schedule),
        "is_first_page": query.after is None,
        "schedules": [*declared, *table.rows],
        "notices": list(dict.fromkeys([*query.warnings, *missing, *notices, *table.notices])),
        "no_schedules": viewer.schedules.error,
        "empty_advice": advise(
            may, gettext("declare one like this"), '@delayed_task(cron="30 2 * * *")'
        ),
    }
    return admin.render(request, "schedules.html", context | viewer.notices())
