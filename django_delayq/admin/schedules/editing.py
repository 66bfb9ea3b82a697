"""Adding, changing, pausing and deleting the schedules that are rows. None of it needs Redis."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, DELETION
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, connections, transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from ...core import discovery
from ...db import tables
from ...exceptions import DelayQError
from ...models import Schedule
from .. import change_log
from ..access import Access
from ..base import Context, PageAdmin, report_errors
from ..summaries import Viewer
from . import arguments, preview, run_now
from .form import CALL, TIMING, ScheduleForm, zones
from .rows import RowTable


class ScheduleEditing(PageAdmin):
    """Django's own views for one row, under the model's own permissions."""

    form = ScheduleForm
    actions = None
    # Django's own, which PageAdmin turns off.
    has_add_permission = admin.ModelAdmin.has_add_permission
    has_change_permission = admin.ModelAdmin.has_change_permission
    has_delete_permission = admin.ModelAdmin.has_delete_permission
    has_view_permission = admin.ModelAdmin.has_view_permission

    def get_urls(self) -> list[URLPattern]:
        views: dict[str, Callable[..., HttpResponse]] = {
            "change": self.change_view,
            "delete": self.delete_view,
            "history": self.history_view,
            "pause": partial(self.pause_view, pause=True),
            "resume": partial(self.pause_view, pause=False),
            "run": self.run_view,
        }
        return [
            self._route("add/", self.add_view, "add"),
            *(self._route(f"<object_id>/{name}/", view, name) for name, view in views.items()),
        ]

    def _route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        @sensitive_post_parameters(*arguments.FIELDS)
        @sensitive_variables()
        def guarded(request: HttpRequest, **given: str) -> HttpResponse:
            discovery.import_all_once()
            return view(request, **given)

        return self.staff_route(pattern, guarded, name)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # A replica could lack the latest change, and a write must hold the row that it has read.
        rows = Schedule.objects.using(alias := tables.schedules_alias())
        is_writing = request.method == "POST" and connections[alias].in_atomic_block
        return rows.select_for_update() if is_writing else rows

    def _edits_call(self, request: HttpRequest, row: Any) -> bool:
        """Choosing a task, a key or arguments allows as much as adding a schedule does."""
        may = Access.of(request)
        return row is None or (may.add_schedule and may.change_schedule and may.schedule_payload)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [] if self._edits_call(request, obj) else ["task", "key"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        # As a read-only field, Django would show the model's `args`, with the secrets.
        call = arguments.FIELDS if self._edits_call(request, obj) else ()
        return [
            (None, {"fields": ["task", "key", *call]}),
            (_("Timing"), {"fields": [*TIMING, "is_paused"]}),
        ]

    def get_form(
        self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any
    ) -> Any:
        if obj and not self.has_change_permission(request, obj):
            return super().get_form(request, obj, change, form=forms.ModelForm, **kwargs)
        form = super().get_form(request, obj, change, **kwargs)
        if not self._edits_call(request, obj):
            for name in CALL:
                form.base_fields.pop(name, None)
        return form

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        view = partial(super().changeform_view, request, *args, **kwargs)
        if request.method != "POST":
            return view()
        try:
            return self._write(request, view)
        except IntegrityError:
            # Another transaction has just taken the key, which the form now finds.
            return self._write(request, view)

    def _write(self, request: HttpRequest, view: Callable[[], HttpResponse]) -> HttpResponse:
        try:
            with Schedule._writing(tables.schedules_alias()):
                return view()
        except DelayQError as error:
            text = gettext("The action was not completed. %(error)s")
            messages.error(request, text % {"error": error})
            return HttpResponseRedirect(request.get_full_path())

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_columns if change else None)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        text = message if isinstance(message, str) else json.dumps(message)
        change_log.log_edit(request, [obj], CHANGE, text)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        change_log.log_edit(request, queryset, DELETION)

    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().response_add(request, obj, *args, **kwargs)
        self._tell(request, obj)
        return response

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        response = super().response_change(request, obj)
        self._tell(request, obj)
        return response

    def render_change_form(
        self, request: HttpRequest, context: Context, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        form, row = context["adminform"].form, context["original"]
        if form.is_bound:
            form.withhold_typed_secrets()
        if not form.is_bound or not any(map(form.has_error, TIMING)):
            context["runs"] = preview.next_runs(form.instance)
        if row and not form.is_bound:
            context["fault"] = preview.fault(row)
            context["notices"] = RowTable([row], Viewer(request, self.admin_site)).notices
        if row and Access.of(request).schedule_payload and "args" not in form.fields:
            context["arguments"] = arguments.as_call(row.task, row.payload, "\n")
        context |= {"zones": zones().values(), "here": request.get_full_path()}
        return super().render_change_form(request, context, *args, **kwargs)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        view = partial(super().delete_view, request, *args, **kwargs)
        return self._write(request, view) if request.method == "POST" else view()

    def _row_to_change(self, request: HttpRequest, object_id: str) -> Any:
        row = self.get_object(request, object_id)
        if not self.has_change_permission(request, row):
            raise PermissionDenied
        if row is None:
            messages.warning(request, gettext("There is no such schedule."))
        return row

    def pause_view(self, request: HttpRequest, object_id: str, pause: bool) -> HttpResponse:
        """Pauses or resumes a schedule. Either is easy to undo, so neither asks first."""
        with report_errors(request), Schedule._writing(tables.schedules_alias()):
            if row := self._row_to_change(request, object_id):
                self._set_paused(request, row, pause=pause)
        return HttpResponseRedirect(self.return_url(request))

    def _set_paused(self, request: HttpRequest, row: Schedule, *, pause: bool) -> None:
        if row.is_paused == pause:
            text = gettext("The schedule “%(name)s” has not changed.")
        elif was_intercepted(request):
            return
        elif pause:
            row.pause()
            self.log_change(request, row, "Paused.")
            text = gettext(
                "Paused the schedule “%(name)s”. Its jobs that had not started are cancelled."
            )
        else:
            row.resume()
            self.log_change(request, row, "Resumed.")
            text = gettext("Resumed the schedule “%(name)s”. The ticks in the pause do not run.")
        self._tell(request, row, text % {"name": row})

    def run_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if row := self._row_to_change(request, object_id):
            return run_now.of_row(self, request, row)
        return HttpResponseRedirect(self.return_url(request))

    def _tell(self, request: HttpRequest, row: Schedule, done: str = "") -> None:
        """Says when the row runs next. That asks Redis, so it waits until the row is unlocked."""

        def tell() -> None:
            stops = []
            if not row.is_paused:
                stops = RowTable([row], Viewer(request, self.admin_site)).rows[0]["obstacles"]
            level = messages.WARNING if stops else messages.SUCCESS
            messages.add_message(request, level, f"{done} {preview.outlook(row, stops)}".strip())

        transaction.on_commit(tell, tables.schedules_alias())


def was_intercepted(request: HttpRequest) -> bool:
    """Whether the login page has turned a POST into a GET. If so, it tells the user."""
    if request.method == "POST":
        return False
    text = gettext("The action was not carried out, because you had to log in. Please try again.")
    messages.warning(request, text)
    return True
