"""Running a job now, rescheduling it and cancelling it. A GET asks, and a POST acts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.functional import Promise
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...broker import Cancel, Command, Reschedule, Target, read_start_conditions
from ...core import fields, ids
from ...core.conf import get_config
from ...core.job import ENDED_STATES, Outcome, State, StoredJob
from ...core.labels import label
from ...core.time_values import When, from_millis, user_zone
from ...db.outbox.operations import Operation
from ...engine.dependencies.affected_jobs import AffectedJobs
from ...engine.run_history import is_started_run, run_of_step
from ...engine.submit import choose_database, submit
from ...exceptions import InvalidOption
from .. import change_log, obstacles, questions, stores
from ..base import Context, PageAdmin, report_errors
from ..summaries import Viewer, may_interrupt, sets_own_time
from .due_time_fields import LocalTimeField, MinutesField, time_with_zone

# A refused form comes back with its values in the URL. Nothing this long is a time or a number.
_MAX_TYPED = 100


class _ActionForm(forms.Form):
    verb: str
    needs: str
    title: Promise
    sets_due_time = False
    makes_due = False  # whether the job would start at once, if nothing held it up

    def __init__(self, job: StoredJob, viewer: Viewer, data: Mapping[str, Any] | None) -> None:
        super().__init__(data)
        self.job, self.viewer = job, viewer

    @cached_property
    def now(self) -> int:
        return stores.now()

    @cached_property
    def is_on_hold(self) -> bool:
        """Whether the job's group is on hold, which a new due time from the admin overrides."""
        if is_started_run(self.job):
            return False  # Its due time overrides no hold.
        conditions = read_start_conditions(stores.fail_fast(), self.job, "", get_config().lease)
        return conditions.hold_ends > conditions.now

    def heading(self) -> str:
        return str(self.title)

    def is_complete(self) -> bool:
        """Whether the user has said all that the action needs."""
        return self.is_valid()

    def refusal(self) -> str | None:
        """The reason to refuse the action, if there is one."""
        raise NotImplementedError

    def effects(self) -> Context:
        """What the question shows of the action's effects."""
        raise NotImplementedError

    def if_running(self) -> str:
        """The message for when the job turns out to be running."""
        raise NotImplementedError

    def change(self, user: str) -> tuple[Sequence[Command], str]:
        """The commands to send to Redis, and the message for the admin's log."""
        raise NotImplementedError

    def report(self) -> tuple[str, str]:
        """The message for when Redis applies the change, and for when only the outbox has it."""
        raise NotImplementedError


class _RunNow(_ActionForm):
    verb, needs = "run", "replay"
    title = _("Run this job now?")
    sets_due_time = makes_due = True

    @property
    def deadline(self) -> int | None:
        """The time by which the job must start. An `expires` duration moves with the due time."""
        return None if self.job.has(fields.EXPIRES_IN) else self.job.get(fields.EXPIRES_AT)

    def refusal(self) -> str | None:
        if self.job.state is State.RUNNING:
            return self.if_running()
        if sets_own_time(self.job):
            return gettext(
                "This run has started, so its workflow decides when it continues. "
                "It cannot be run now or rescheduled."
            )
        if self.deadline is not None and self.deadline < self.now:
            text = gettext("The job had to start by %(time)s, so it can no longer run.")
            return text % {"time": time_with_zone(self.deadline)}
        # Rescheduling a job that is in line would send it to the back. A job that a limit holds
        # back is in line too, although it shows as waiting. Lifting a hold moves no due job.
        is_held_back = self.job.state is State.WAITING and not self.job.has(fields.WAITING_SINCE)
        is_in_line = self.job.state is State.READY or is_held_back
        if self.makes_due and is_in_line and not self.is_on_hold:
            return gettext("The job is due already, and keeps its place in the queue.")
        return None

    def effects(self) -> Context:
        return {"due": time_with_zone(self.job.due)}

    def if_running(self) -> str:
        return gettext("The job is already running, so it was not rescheduled.")

    def change(self, user: str) -> tuple[Sequence[Command], str]:
        return [Reschedule(Target(self.job.token), When(), user)], "Made due at once."

    def report(self) -> tuple[str, str]:
        done = gettext("The job is due now. It was due at %(time)s.")
        saved = gettext("The change is saved. The job becomes due once Redis takes the change.")
        return done % {"time": time_with_zone(self.job.due)}, saved


class _Reschedule(_RunNow):
    """Sets a due time that the user gives. A time that is not ahead runs the job now."""

    verb = "reschedule"
    title = _("Reschedule this job")
    makes_due = is_past = False

    at = LocalTimeField(label=_("Run it at"), required=False)
    minutes = MinutesField(label=_("Or in this many minutes"), required=False)

    def clean(self) -> dict[str, Any]:
        at, seconds = self.cleaned_data.get("at"), self.cleaned_data.get("minutes")
        if self.errors:
            return self.cleaned_data
        if at is None and seconds is None:
            raise forms.ValidationError(gettext("Give a time, or a number of minutes."))
        if at is not None and seconds is not None:
            raise forms.ValidationError(
                gettext("You gave both a time and a number of minutes. Clear one of them.")
            )
        try:
            self._when = When.of(seconds, at)
        except InvalidOption:
            raise forms.ValidationError(gettext("That is too far in the future.")) from None
        given = self._when.at_millis
        self._due = self.now + round(self._when.delay * 1000) if given is None else given
        if self.deadline is not None and self._due >= self.deadline:
            text = gettext(
                "The job expires at %(time)s, so it would never run. Choose an earlier time."
            )
            raise forms.ValidationError(text % {"time": time_with_zone(self.deadline)})
        self.makes_due = self._due <= self.now
        self.is_past = self.makes_due and given is not None
        return self.cleaned_data

    def is_complete(self) -> bool:
        return self.is_valid() and (not self.is_past or "past" in self.data)

    def effects(self) -> Context:
        # The typed time is shown, since one before 1970 has no milliseconds.
        typed = self.is_past and self.cleaned_data["at"]
        return super().effects() | {
            "zone": str(user_zone()),
            "deadline": self.deadline and time_with_zone(self.deadline),
            "past_time": typed and f"{typed:%Y-%m-%d %H:%M} ({typed.tzinfo})",
        }

    def change(self, user: str) -> tuple[Sequence[Command], str]:
        if self.makes_due:
            return super().change(user)
        delay = self._when.delay
        time = f"in {delay / 60:g} minutes" if delay else f"at {from_millis(self._due)}"
        # Send minutes as a time too, so that the message names the time that Redis stores.
        command = Reschedule(Target(self.job.token), When(at_millis=self._due), user)
        return [command], f"Rescheduled to run {time}."

    def report(self) -> tuple[str, str]:
        if self.makes_due:
            return super().report()
        done = gettext("The job was rescheduled to %(time)s.")
        saved = gettext(
            "The change is saved. The job is rescheduled to %(time)s once Redis takes the change."
        )
        time = {"time": time_with_zone(self._due)}
        return done % time, saved % time


class _Cancel(_ActionForm):
    verb, needs = "cancel", "discard"
    title = _("Cancel this job?")

    @property
    def interrupts(self) -> bool:
        return "interrupt" in self.data

    def heading(self) -> str:
        return gettext("Interrupt this job?") if self.job.cancel_requested else super().heading()

    def refusal(self) -> str | None:
        asks_for_more = may_interrupt(self.job) and (self.interrupts or not self.is_bound)
        if self.job.cancel_requested and not asks_for_more:
            return gettext("The job has been cancelled already, and has yet to end.")
        return None

    def effects(self) -> Context:
        holder = self._key_holder()
        return questions.dependents_context(self._affected()) | {
            "same_key": holder and holder.id,
            "is_successor": holder and _is_successor(holder, self.job),
            "is_started_run": is_started_run(self.job),
            "may_interrupt": may_interrupt(self.job),
            "run_of_step": run_of_step(self.job),
        }

    def if_running(self) -> str:
        if self.interrupts:
            return gettext("The job was cancelled while it ran, and its task is being interrupted.")
        if self.job.has(fields.WORKFLOW):
            return self._about_run()
        return gettext(
            "The job is running. Its task is told of the cancel, and it will not be retried. "
            "A task that does not check for a cancel goes on, and may still succeed."
        )

    def change(self, user: str) -> tuple[Sequence[Command], str]:
        cancel = Cancel(Target(self.job.token), by=user)
        if self.interrupts:
            return cancel.interrupting(), "Cancelled and interrupted."
        return [cancel], "Cancelled."

    def report(self) -> tuple[str, str]:
        if is_started_run(self.job):
            done = self._about_run()
        else:
            done = gettext("The job was cancelled. It was due at %(time)s.")
            done %= {"time": time_with_zone(self.job.due)}
        saved = gettext("The change is saved. The job is cancelled once Redis takes the change.")
        dependents = questions.about_dependents(self._affected())
        return f"{done} {dependents}".strip(), f"{saved} {dependents}".strip()

    def _about_run(self) -> str:
        return gettext("The run was cancelled. It may run steps that undo its work before it ends.")

    def _affected(self) -> AffectedJobs:
        affected = questions.affected_jobs(self.viewer)
        affected.add([self.job.id])
        return affected

    def _key_holder(self) -> StoredJob | None:
        """The job's successor, or another job with its key."""
        job = self.job
        holder = stores.store(job.queue).lookup(Target(job.key, [job.task])) if job.key else None
        return holder if holder and holder.id != job.id else None


def _is_successor(other: StoredJob, job: StoredJob) -> bool:
    """Whether a cancel of `job` ends `other` too. broker/lua/lib/change.lua has the same rule."""
    series = {each.get(fields.SERIES) or ids.number_of(each.token) for each in (job, other)}
    is_later = other.number(fields.SERIES_POSITION) > job.number(fields.SERIES_POSITION)
    return job.attempts > 0 and len(series) == 1 and is_later


ALL = (_RunNow, _Reschedule, _Cancel)


def respond(
    page: PageAdmin, action: type[_ActionForm], request: HttpRequest, job_id: str
) -> HttpResponse:
    parts = split_id(job_id)
    origin, response = page.return_url(request, page.job_url(job_id)), None
    viewer = Viewer(request, page.admin_site)
    with report_errors(request):
        job = stores.find_job(*parts)
        if job is None or job.state in ENDED_STATES:
            messages.warning(request, _already_ended(job))
        elif request.method == "POST":
            response = _answer(request, action(job, viewer, request.POST), origin)
        else:
            form = action(job, viewer, request.GET if "check" in request.GET else None)
            response = _ask(page, request, form, origin)
    return response or HttpResponseRedirect(origin)


def split_id(job_id: str) -> tuple[str, str]:
    if (parts := ids.split(job_id)) is None:
        raise Http404(gettext("There is no such job, or its record is not kept any more."))
    return parts


def _already_ended(job: StoredJob | None) -> str:
    if job is None:
        return gettext("Nothing has changed: the job has already ended, or Redis has lost it.")
    text = gettext("The job has already ended, so nothing more was done. Its state: %(state)s.")
    return text % {"state": label(job.state)}


def _ask(
    page: PageAdmin, request: HttpRequest, form: _ActionForm, origin: str
) -> HttpResponse | None:
    form.full_clean()
    if refusal := form.refusal():
        messages.warning(request, refusal)
        return None
    version, seen = str(form.job.version), request.GET.get("version")
    if form.sets_due_time and not seen:
        # With the version in its URL, the page can tell after Back that it has been answered.
        return questions.redirect_to_question(request, request.GET.dict() | {"version": version})
    has_changed = form.sets_due_time and seen != version
    if questions.was_interrupted(request) and not has_changed:
        return questions.ask_again(request)
    context = {
        "form": form,
        "jobs": [form.viewer.summary(form.job)],
        "now": form.now,
        "version": version,
        "has_changed": has_changed,
        "obstacles": list(_obstacles(form)),
    }
    context |= questions.form_context(request, origin) | form.effects()
    return page.render(request, "job_action.html", context, form.heading())


def _answer(request: HttpRequest, form: _ActionForm, origin: str) -> HttpResponse | None:
    is_complete, seen = form.is_complete(), request.POST.get("version", "")
    if refusal := form.refusal():
        messages.warning(request, refusal)
    elif not is_complete or (form.sets_due_time and not seen):
        typed = {name: request.POST.get(name, "")[:_MAX_TYPED] for name in form.fields}
        query = {"version": seen, "check": "1", **typed, "next": origin}
        return questions.redirect_to_question(request, query)
    elif form.sets_due_time and seen not in ("0", str(form.job.version)):
        # A double click must not cut the wait for a retry short, nor one user undo another.
        text = gettext(
            "The job has changed meanwhile, so it was left alone. It is due at %(time)s."
        )
        messages.warning(request, text % {"time": time_with_zone(form.job.due)})
    else:
        _submit(request, form)
    return None


def _submit(request: HttpRequest, form: _ActionForm) -> None:
    job = form.job
    commands, message = form.change(change_log.user_name(request))
    # Read all that the messages need first, so that an error cannot hide a change that was made.
    (done, saved), warnings = form.report(), list(_obstacles(form))
    log = partial(change_log.log_jobs, request, [job])
    with change_log.log_if_unanswered(log, message):
        # Go through the outbox like any other change, or a restore could undo this one.
        reply, *_ = submit([Operation(job.queue, each) for each in commands], choose_database())
    outcome = Outcome(reply or Outcome.PENDING)
    # Redis does reschedule a job restored in mid-attempt, but replies that it may be running.
    if outcome is Outcome.RUNNING and form.sets_due_time and job.has(fields.MAY_BE_RUNNING):
        outcome = Outcome.APPLIED
    if outcome or (outcome is Outcome.RUNNING and isinstance(form, _Cancel)):
        log(message)
    if outcome is Outcome.APPLIED:
        messages.success(request, done)
        for warning in warnings:
            messages.warning(request, warning)
    elif outcome is Outcome.PENDING:
        messages.warning(request, saved)
    elif outcome is Outcome.RUNNING:
        messages.warning(request, form.if_running())
    else:
        messages.warning(request, _already_ended(None))


def _obstacles(form: _ActionForm) -> Iterator[str]:
    """What would keep the job from starting at its new due time, and what that time overrides."""
    if form.sets_due_time and form.job.has(fields.WAITING_SINCE):
        yield gettext("It still has to wait for its prerequisites.")
    if form.sets_due_time and form.is_on_hold:
        yield gettext("The hold on its whole group ends no later than the job's new due time.")
    if form.makes_due:
        if form.job.has(fields.IS_LIMITED):
            yield gettext("Any rate or concurrency limit still applies.")
        yield from obstacles.of_queues(form.viewer, [form.job.queue])
