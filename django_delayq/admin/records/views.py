"""The list of job records, and the view of a job's page."""

from datetime import datetime
from functools import partial
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db import Error
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core.conf import read_config
from ...core.job import State
from ...core.labels import label, short_key
from ...core.text import describe_error, storable
from ...core.time_values import format_time
from ...db import sql, tables
from ...models import JobRecord
from .. import outages
from ..access import Access
from ..base import PageAdmin
from ..jobs import job_page
from ..schedules import rows
from ..summaries import Viewer
from . import gaps
from .changelist import ListedFailure, RecordList
from .filters import QueueFilter, StateFilter, TaskFilter
from .period import PARAMETERS, DateRange, PeriodFilter, asks_for_failures

# A lookup on any other column would let a user guess its hidden text piece by piece.
_OPEN_TO_LOOKUPS = {"job_id", "task", "queue", "key", "about", "state", "error_type"}


class RecordAdmin(PageAdmin):
    actions = None
    change_list_template = "admin/django_delayq/records.html"
    list_display = ["job", "subject", "state_badge", "attempt_count", "enqueued"]
    list_filter = [PeriodFilter, StateFilter, QueueFilter, TaskFilter]
    # This only makes the search box appear. RecordList does the search.
    search_fields = ["job_id"]
    search_help_text = _("An id, or words from anything that you may see of a job.")
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("<path:object_id>/change/", self.job_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        show = partial(self.changelist_view, request, self.base_context(request))
        try:
            response = sql.in_savepoint(tables.records_alias(), show)
        except Error as error:
            advice = outages.database_advice(Access.of(request))
            notice = {"no_records": describe_error(error), "database_advice": advice}
            return self.render(request, "page.html", notice)
        if (context := getattr(response, "context_data", None)) and (found := context.get("cl")):
            context["notes"] = _notes(found)
            if label := request.GET.get("about"):
                viewer = Viewer(request, self.admin_site)
                context["schedule_panel"] = rows.panel(storable(label, len(label)), viewer)
            response.status_code = 400 if found.problem else 200
        return response

    def job_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        job_id = unquote(object_id)
        viewer = Viewer(request, self.admin_site)
        context = job_page.describe(job_id, viewer) | {"no_records": viewer.records.error}
        response = self.render(request, "job.html", context, job_id)
        # Render the 404 as our page, so it shows the message of an action that just ended the job.
        response.status_code = 404 if context.get("is_missing") else 200
        return response

    def get_list_display(self, request: HttpRequest) -> Any:
        if asks_for_failures(request):
            return ["job", "subject", "failure", "state_now"]
        return self.list_display

    def get_changelist(self, request: HttpRequest, **kwargs: object) -> type[RecordList]:
        return RecordList

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[JobRecord], search_term: str
    ) -> tuple[QuerySet[JobRecord], bool]:
        return queryset, False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup in _OPEN_TO_LOOKUPS or lookup in PARAMETERS

    @admin.display(description=_("job"))
    def job(self, record: JobRecord) -> str:
        return format_html('{}<span class="delayq-subline">{}</span>', record.task, record.job_id)

    @admin.display(description=_("key and object"))
    def subject(self, record: Any) -> str:
        template = "admin/django_delayq/parts/object_name.html"
        about = record.about and render_to_string(template, {"object": record.object_link})
        html = '<span title="{}">{}</span><span class="delayq-note">{}</span>'
        return format_html(html, record.key, short_key(record.key), about)

    @admin.display(description=_("state"))
    def state_badge(self, record: JobRecord) -> str:
        error = "" if record.state == State.SUCCEEDED else record.error_type.rpartition(".")[2]
        return format_html('{}<span class="delayq-subline">{}</span>', _badge(record.state), error)

    @admin.display(description=_("Attempts"))
    def attempt_count(self, record: JobRecord) -> str:
        return _headed(gettext("Attempts"), record.attempts)

    @admin.display(description=_("enqueued at"))
    def enqueued(self, record: JobRecord) -> str:
        return _headed(gettext("Enqueued at"), _moment(record.enqueued_at))

    @admin.display(description=_("failure"))
    def failure(self, record: Any) -> str:
        failure: ListedFailure = record.listed_failure
        attempt = gettext("attempt %(number)s") % {"number": failure.attempt}
        return format_html(
            '{} <span class="delayq-quiet">{}</span>'
            '<span class="delayq-note"><b title="{}">{}</b> {}</span>',
            _moment(failure.at),
            attempt if failure.attempt else gettext("without an attempt"),
            failure.type,
            failure.type.rpartition(".")[2] or label("forgotten"),
            failure.message,
        )

    @admin.display(description=_("state now"))
    def state_now(self, record: JobRecord) -> str:
        return _badge(record.state)


def _notes(found: RecordList) -> list[str]:
    config, _problems = read_config()
    notes = list(gaps.unrecorded(config, found.chosen["task"], found.period))
    if found.period != DateRange() or not (found.result_list or found.problem):
        notes += filter(None, [gaps.pruned(config, found.chosen["state"], found.period)])
    return notes


def _headed(heading: str, value: object) -> str:
    """A value that shows its own heading where the table is too narrow to have columns."""
    return format_html('<span data-heading="{}">{}</span>', heading, value)


def _badge(state: str) -> str:
    return format_html('<span class="delayq-badge delayq-{}">{}</span>', state, label(state))


def _moment(moment: datetime) -> str:
    day, time = format_time(moment).split()
    return format_html('<span class="nowrap">{}</span> {}', day, time)
