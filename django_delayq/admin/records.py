"""The list of job records, and the view of a job's page."""

from functools import partial

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db import Error
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import dateformat
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core import registry
from ..core.conf import read_config
from ..core.job import State
from ..core.labels import label
from ..core.text import describe_error
from ..core.time_values import to_local
from ..db import sql, tables
from ..models import JobRecord
from . import job_page
from .base import PageAdmin
from .record_filters import DaysFilter, QueueFilter, StateFilter, TaskFilter
from .record_list import RecordList
from .summaries import Viewer, name_of_object

# A lookup on any other column would let a user guess its hidden text piece by piece.
_OPEN_TO_LOOKUPS = {"job_id", "task", "queue", "key", "about", "state", "error_type"}
_TIMES = {"enqueued_at__gte", "enqueued_at__lt", "from", "to"}


class RecordAdmin(PageAdmin):
    actions = None
    change_list_template = "admin/django_delayq/records.html"
    list_display = ["job", "subject", "state_badge", "attempts", "enqueued"]
    list_filter = [StateFilter, QueueFilter, "enqueued_at", DaysFilter, TaskFilter]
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
        notes = {
            "failures": gettext("Only jobs that have failed, or were changed here, are recorded."),
            "off": gettext("Recording is off. The dead letters are still listed on their page."),
        }
        config, _problems = read_config()
        own = {found.options.audit for found in registry.declarations()} - {None, config.audit}
        note = None if own else notes.get(config.audit)
        if config.eager:
            note = gettext("Eager mode keeps no records. Dead letters are listed on their page.")
        context = self.base_context(request) | {"note": note}
        try:
            return sql.in_savepoint(
                tables.records_alias(), partial(self.changelist_view, request, context)
            )
        except Error as error:
            return self.render(request, "page.html", {"no_records": describe_error(error)})

    def job_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        job_id = unquote(object_id)
        viewer = Viewer(request, self.admin_site)
        context = job_page.describe(job_id, viewer) | {"no_records": viewer.records.error}
        response = self.render(request, "job.html", context, job_id)
        # Render the 404 as our page, so it shows the message of an action that just ended the job.
        response.status_code = 404 if context.get("is_missing") else 200
        return response

    def get_changelist(self, request: HttpRequest, **kwargs: object) -> type[RecordList]:
        return RecordList

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[JobRecord], search_term: str
    ) -> tuple[QuerySet[JobRecord], bool]:
        return queryset, False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup in _OPEN_TO_LOOKUPS or lookup in _TIMES

    @admin.display(description=_("job"))
    def job(self, record: JobRecord) -> str:
        return format_html('{}<span class="delayq-subline">{}</span>', record.task, record.job_id)

    @admin.display(description=_("key and object"))
    def subject(self, record: JobRecord) -> str:
        about = record.about and name_of_object(record.about)
        return format_html('{}<span class="delayq-note">{}</span>', record.key, about)

    @admin.display(description=_("state"))
    def state_badge(self, record: JobRecord) -> str:
        error = "" if record.state == State.SUCCEEDED else record.error_type.rpartition(".")[2]
        return format_html(
            '<span class="delayq-badge delayq-{}">{}</span><span class="delayq-subline">{}</span>',
            record.state,
            label(record.state),
            error,
        )

    @admin.display(description=_("enqueued at"))
    def enqueued(self, record: JobRecord) -> str:
        day, time = dateformat.format(to_local(record.enqueued_at), "Y-m-d H:i:s").split()
        return format_html('<span class="nowrap">{}</span> {}', day, time)
