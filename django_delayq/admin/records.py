"""The list of records, and the way to a job's page."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import dateformat
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import registry
from ..conf import read_config
from ..jobs import State
from ..models import JobRecord
from ..times import to_local
from . import job_page
from .access import Access
from .base import PageAdmin
from .labels import label

_OPEN_TO_LOOKUPS = {"job_id", "task", "queue", "key", "state", "error_type", "enqueued_at"}


class _Filter(admin.SimpleListFilter):
    """Its choices come from the code, since collecting them would read the whole table."""

    parameter_name: str

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(**{self.parameter_name: self.value()}) if self.value() else queryset


class _StateFilter(_Filter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(state.value, label(state)) for state in State]


class _QueueFilter(_Filter):
    title = _("queue")
    parameter_name = "queue"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(name, name) for name in registry.queue_names()]


class _TaskFilter(_Filter):
    title = _("task")
    parameter_name = "task"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(found.options.name, found.options.name) for found in registry.declarations()]


class RecordAdmin(PageAdmin):
    actions = None
    list_display = ["job", "key", "state_badge", "attempts", "enqueued"]
    list_filter = [_StateFilter, _QueueFilter, "enqueued_at", _TaskFilter]
    ordering = ["-enqueued_at"]
    search_help_text = _("A job's id or key, or part of a task's name or of an error.")
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    class Media:
        css = {"all": ["django_delayq/admin.css"]}

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("<path:object_id>/change/", self.job_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        notes = {
            "failures": gettext("Only jobs that have failed are recorded."),
            "off": gettext("Recording is off. The dead letters are still listed on their page."),
        }
        config, _problems = read_config()
        titles = {"title": gettext("Records"), "subtitle": notes.get(config.audit)}
        return self.changelist_view(request, titles)

    def job_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        job_id = unquote(object_id)
        context = job_page.describe(job_id, Access.of(request))
        return self.render(request, "job.html", context, job_id)

    def get_queryset(self, request: HttpRequest) -> QuerySet[JobRecord]:
        return super().get_queryset(request).defer("payload", "result", "error", "traceback")

    # Whether a search or a lookup finds a record would give its hidden text away, bit by bit.

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        fields = ["job_id__exact", "key__exact", "task", "error_type"]
        return [*fields, "error", "payload"] if Access.of(request).payload else fields

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup.partition("__")[0] in _OPEN_TO_LOOKUPS

    @admin.display(description=_("job"), ordering="task")
    def job(self, record: JobRecord) -> str:
        return format_html('{}<span class="delayq-subline">{}</span>', record.task, record.job_id)

    @admin.display(description=_("state"), ordering="state")
    def state_badge(self, record: JobRecord) -> str:
        error = "" if record.state == State.SUCCEEDED else record.error_type.rpartition(".")[2]
        return format_html(
            '<span class="delayq-badge delayq-{}">{}</span><span class="delayq-subline">{}</span>',
            record.state,
            label(record.state),
            error,
        )

    @admin.display(description=_("enqueued at"), ordering="enqueued_at")
    def enqueued(self, record: JobRecord) -> str:
        return dateformat.format(to_local(record.enqueued_at), "Y-m-d H:i:s")
