"""Pausing, resuming and deleting the schedules that are ticked in the list."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.contrib.admin.actions import delete_selected
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext

from ...db import tables
from ...models import Schedule
from .. import questions
from ..base import report_errors
from .editing import ScheduleEditing, was_intercepted


class ScheduleSelection(ScheduleEditing):
    """Each action is one transaction, and writes a log entry for each row that it changes."""

    def get_urls(self) -> list[URLPattern]:
        return [
            self._route("pause/", partial(self.pause_selected, pause=True), "pause_selected"),
            self._route("resume/", partial(self.pause_selected, pause=False), "resume_selected"),
            self._route("delete/", self.delete_selected, "delete_selected"),
            *super().get_urls(),
        ]

    def pause_selected(self, request: HttpRequest, pause: bool) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        if not was_intercepted(request) and (ids := _ticked(request, request.POST)):
            with report_errors(request):
                count = self._set_all_paused(request, ids, pause=pause)
                messages.success(request, _outcome(count, pause=pause))
        return HttpResponseRedirect(self.return_url(request))

    def _set_all_paused(self, request: HttpRequest, ids: list[int], *, pause: bool) -> int:
        with Schedule._writing(tables.schedules_alias()):
            rows = list(self._rows(request, ids).filter(is_paused=not pause))
            self._rows(request, [row.pk for row in rows]).update(is_paused=pause)
            for row in rows:
                self.log_change(request, row, "Paused." if pause else "Resumed.")
        return len(rows)

    def delete_selected(self, request: HttpRequest) -> HttpResponse:
        """Django's own question, at an address that holds the ids."""
        if not self.has_delete_permission(request):
            raise PermissionDenied
        back = HttpResponseRedirect(self.return_url(request))
        is_from_list = "ask" in request.POST
        if not (ids := _ticked(request, request.POST if is_from_list else request.GET)):
            return back
        if is_from_list:
            return questions.redirect_to_question(request, {"selected": ids, "next": back.url})

        def ask_or_delete() -> HttpResponse:
            if not (rows := self._rows(request, ids)):
                messages.warning(request, gettext("There is no such schedule."))
                return back
            return delete_selected(self, request, rows) or back

        return self._write(request, ask_or_delete) if request.method == "POST" else ask_or_delete()

    def _rows(self, request: HttpRequest, ids: list[int]) -> QuerySet[Any]:
        return self.get_queryset(request).filter(pk__in=ids).order_by("pk")


def _ticked(request: HttpRequest, given: Any) -> list[int]:
    ids = [int(each) for each in given.getlist("selected") if each.isdecimal() and len(each) < 19]
    if not ids:
        messages.warning(request, gettext("No schedule was selected."))
    return ids


def _outcome(count: int, *, pause: bool) -> str:
    if pause:
        text = ngettext("Paused %(n)s schedule.", "Paused %(n)s schedules.", count)
    else:
        text = ngettext("Resumed %(n)s schedule.", "Resumed %(n)s schedules.", count)
    return text % {"n": count}
