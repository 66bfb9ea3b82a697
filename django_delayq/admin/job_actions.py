"""Running a job now, rescheduling it and cancelling it. A GET asks, and a POST acts."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.functional import Promise
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..broker import Cancel, Command, Reschedule, Target
from ..core import fields, ids
from ..core.job import ENDED_STATES, Outcome, State, StoredJob
from ..core.time_values import When, from_millis, to_local
from ..db.outbox.operations import Operation
from ..engine import lookup
from ..engine.submit import choose_database, submit
from ..exceptions import InvalidOption
from . import change_log, stores
from .base import PageAdmin, report_errors
from .summaries import Viewer


class _ActionForm(forms.Form):
    verb: str
    needs: str
    title: Promise
    done: Promise
    too_late: Promise

    def change(self, job: StoredJob, user: str) -> tuple[Command, str]:
        """The command to send to Redis, and the message for the admin's log."""
        raise NotImplementedError

    def obstacle(self, job: StoredJob) -> Promise | None:
        """The reason to refuse the action, if there is one."""
        raise NotImplementedError


class _ChangeDueTime(_ActionForm):
    too_late = _("The job is already running, so it was not moved.")

    version = forms.IntegerField(widget=forms.HiddenInput)

    def obstacle(self, job: StoredJob) -> Promise | None:
        if job.state is State.RUNNING:
            return self.too_late
        # A double click must not cut the wait for a retry short, nor one user undo another.
        if self.cleaned_data["version"] not in (0, job.version):
            return _("The job has changed meanwhile, so it was left alone.")
        return None


class _RunNow(_ChangeDueTime):
    verb, needs = "run", "replay"
    title = _("Run this job now?")
    done = _("The job is due now.")

    def change(self, job: StoredJob, user: str) -> tuple[Command, str]:
        return Reschedule(Target(job.token), When(), user), "Made due at once."

    def obstacle(self, job: StoredJob) -> Promise | None:
        # Rescheduling a ready job would send it to the back of the queue.
        if job.state is State.READY:
            return _("The job is due already, and keeps its place in the queue.")
        return super().obstacle(job)


class _Reschedule(_ChangeDueTime):
    verb, needs = "reschedule", "replay"
    title = _("Reschedule this job")
    done = _("The job was rescheduled.")

    at = forms.DateTimeField(
        label=_("Run it at"),
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S"),
    )
    minutes = forms.FloatField(label=_("Or in this many minutes"), required=False, min_value=0)

    def clean(self) -> dict[str, Any]:
        at, minutes = self.cleaned_data.get("at"), self.cleaned_data.get("minutes")
        if self.errors:
            return self.cleaned_data
        if at is None and minutes is None:
            raise forms.ValidationError(gettext("Give a time, or a number of minutes."))
        try:
            self._when = When.of(None, at) if minutes is None else When.of(minutes * 60, None)
        except InvalidOption:
            raise forms.ValidationError(gettext("That is too far in the future.")) from None
        return self.cleaned_data

    def change(self, job: StoredJob, user: str) -> tuple[Command, str]:
        at = self._when.at_millis
        time = f"in {self._when.delay / 60:g} minutes" if at is None else f"at {from_millis(at)}"
        return Reschedule(Target(job.token), self._when, user), f"Rescheduled to run {time}."


class _Cancel(_ActionForm):
    verb, needs = "cancel", "discard"
    title = _("Cancel this job?")
    done = _("The job was cancelled.")
    too_late = _("The job is already running. This attempt goes on, but it will not be retried.")

    def change(self, job: StoredJob, user: str) -> tuple[Command, str]:
        return Cancel(Target(job.token), by=user), "Cancelled."

    def obstacle(self, job: StoredJob) -> Promise | None:
        return self.too_late if job.has(fields.CANCEL_REQUESTED) else None


ALL = (_RunNow, _Reschedule, _Cancel)


def respond(
    page: PageAdmin, action: type[_ActionForm], request: HttpRequest, job_id: str
) -> HttpResponse:
    if (parts := ids.split(job_id)) is None:
        raise Http404(gettext("There is no such job, or its record is not kept any more."))
    origin = page.return_url(request, page.job_url(job_id))
    with report_errors(request):
        job = stores.store(parts[0]).lookup(Target(parts[1])) or lookup.by_token(*parts)
        if job is None or job.state in ENDED_STATES:
            messages.warning(request, gettext("The job has already ended, so nothing has changed."))
            return HttpResponseRedirect(origin)
        initial = {"version": job.version, "at": to_local(from_millis(job.due))}
        form = action(request.POST if request.method == "POST" else None, initial=initial)
        if not form.is_valid():
            jobs = [Viewer(request, page.admin_site).summary(job)]
            context = {"form": form, "jobs": jobs, "origin": origin, "now": stores.now()}
            return page.render(request, "job_action.html", context, str(form.title))
        if obstacle := form.obstacle(job):
            messages.warning(request, str(obstacle))
        else:
            _submit(request, form, job)
    return HttpResponseRedirect(origin)


def _submit(request: HttpRequest, form: _ActionForm, job: StoredJob) -> None:
    change, message = form.change(job, change_log.user_name(request))
    log = partial(change_log.log_jobs, request, [job])
    with change_log.log_if_unanswered(log, message):
        # Go through the outbox like any other change, or a restore could undo this one.
        [reply] = submit([Operation(job.queue, change)], choose_database())
    outcome = Outcome(reply or Outcome.PENDING)
    # Redis does reschedule a job restored in mid-attempt, but replies that it may be running.
    if (
        outcome is Outcome.RUNNING
        and isinstance(change, Reschedule)
        and job.has(fields.MAY_BE_RUNNING)
    ):
        outcome = Outcome.APPLIED
    if outcome or (outcome is Outcome.RUNNING and isinstance(change, Cancel)):
        log(message)
    if outcome is Outcome.APPLIED:
        messages.success(request, str(form.done))
        if job.state is State.WAITING and isinstance(change, Reschedule):
            messages.info(request, gettext("It still has to wait for its prerequisites or limits."))
    elif outcome is Outcome.PENDING:
        messages.warning(request, gettext("The change is saved, and waits for Redis to take it."))
    elif outcome is Outcome.RUNNING:
        messages.warning(request, str(form.too_late))
    else:
        messages.warning(request, gettext("The job has already ended, so nothing has changed."))
