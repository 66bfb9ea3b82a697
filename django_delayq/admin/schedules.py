"""The periodic tasks, with their last runs, missed ticks and next runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.contrib import messages
from django.core import signing
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, gettext_lazy

from ..broker import Enqueue
from ..broker.schedules import note_manual_run
from ..core import codec, ids, registry
from ..core.conf import get_config
from ..core.job import State
from ..core.labels import exact_span
from ..core.options import Options
from ..core.options.schedule import Cron, Interval
from ..core.time_values import When, format_time
from ..db.outbox.operations import Operation
from ..engine import lookup
from ..engine.obstacles import Obstacle
from ..engine.schedules.status import ScheduleStatus, read_statuses
from ..engine.submit import choose_database, submit
from ..exceptions import BrokerError
from . import change_log, obstacles, questions, stores
from .advice import advise
from .base import Context, PageAdmin, report_errors
from .summaries import Viewer

# This must be shorter than Redis keeps the receipt that deduplicates a write.
_FORM_MAX_AGE = timedelta(hours=12)
_STARTED = "Started outside its schedule."
_SALT = "django_delayq.admin.schedules"

# What stands in place of the next run.
_IN_BRIEF = {
    Obstacle.EAGER: gettext_lazy("Not in eager mode"),
    Obstacle.NO_REDIS: gettext_lazy("Unknown without Redis"),
    Obstacle.NO_WORKER: gettext_lazy("No worker"),
    Obstacle.STALLED: gettext_lazy("Workers are held up"),
    Obstacle.UNSEEN: gettext_lazy("Not picked up"),
    Obstacle.OVERDUE: gettext_lazy("Not picked up"),
    Obstacle.PAUSED: gettext_lazy("Paused"),
}


class ScheduleAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("run/", self.run_view, "run", needs="replay"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        viewer = Viewer(request, self.admin_site)
        periodic = [each for queue in registry.queue_names() for each in registry.periodic(queue)]
        statuses = _read(periodic, viewer)
        notices = (
            _notice(viewer, obstacle, status.options)
            for status in statuses
            for obstacle in status.obstacles
        )
        context = {
            "schedules": list(map(_row, statuses)),
            "notices": list(dict.fromkeys(filter(None, notices))),
            "empty_advice": advise(
                viewer.may, gettext("declare one like this"), '@delayed_task(cron="30 2 * * *")'
            ),
        }
        return self.render(request, "schedules.html", context | viewer.notices())

    def run_view(self, request: HttpRequest) -> HttpResponse:
        """Runs a periodic task now. A GET asks, and a POST acts.

        The question's URL holds the job's token, so neither Back nor a resubmit adds a job.
        """
        origin = self.return_url(request)
        ticket = request.POST.get("ticket") or request.GET.get("ticket", "")
        if not ticket and "task" in request.GET:
            run = [_periodic(request.GET["task"]).name, ids.new_token()]
            ticket = signing.dumps(run, salt=_SALT)
            return questions.redirect_to_question(request, {"ticket": ticket})
        try:
            name, token = signing.loads(ticket, salt=_SALT, max_age=_FORM_MAX_AGE)
        except signing.BadSignature:
            messages.warning(request, gettext("The page was out of date. Please try again."))
            return HttpResponseRedirect(origin)
        options = _periodic(name)
        if "confirmed" in request.POST:
            with report_errors(request):
                _start(request, options, token)
                return HttpResponseRedirect(self.job_url(ids.join(options.queue, token)))
            return HttpResponseRedirect(origin)
        if request.method == "POST":
            return questions.redirect_to_question(request, {"ticket": ticket})
        if questions.was_interrupted(request):
            return questions.ask_again(request)
        context = self._question(request, options, token) | questions.form_context(request, origin)
        return self.render(request, "schedule_run.html", context, gettext("Are you sure?"))

    def _question(self, request: HttpRequest, options: Options, token: str) -> Context:
        viewer = Viewer(request, self.admin_site)
        [status] = _read([options], viewer)
        is_started = viewer.redis.read(partial(_is_started, options, token))
        return {
            "task": options.name,
            "started_id": ids.join(options.queue, token) if is_started else "",
            "consequences": list(_consequences(status)),
            "notices": [
                _notice(viewer, obstacle, options)
                for obstacle in status.obstacles
                if obstacle.stops_queue
            ],
            **viewer.notices(),
        }


def _notice(viewer: Viewer, obstacle: Obstacle, options: Options) -> str:
    """Says what the obstacle is, and what this user can do about it."""
    if obstacle.stops_queue:
        return obstacles.warning(viewer, obstacle, options.queue)
    if obstacle in (Obstacle.UNSEEN, Obstacle.OVERDUE):
        text = gettext(
            "The workers of “%(name)s” have not picked up the schedule of “%(task)s”. "
            "They may be starting, or running other code."
        )
        step = advise(viewer.may, gettext("restart them if this lasts"))
    elif obstacle is Obstacle.EAGER:
        text = gettext("In eager mode, schedules do not fire.")
        step = advise(viewer.may, gettext("use Run now"), needs="replay")
    else:
        return ""
    return format_html("{} {}", text % {"name": options.queue, "task": options.name}, step)


def _periodic(name: str) -> Options:
    declaration = registry.find(name)
    if declaration is None or declaration.options.schedule is None:
        raise Http404(gettext("There is no such schedule."))
    return declaration.options


def _read(periodic: Sequence[Options], viewer: Viewer) -> list[ScheduleStatus]:
    read = partial(read_statuses, periodic, read_records=viewer.records.read)
    return viewer.redis.read(lambda: read(stores.fail_fast())) or read(None)


def _row(status: ScheduleStatus) -> Context:
    schedule, last = status.schedule, status.last_run
    is_stale = bool(status.missed or status.obstacles)
    return {
        **status._asdict(),
        "task": status.options.name,
        "queue": status.options.queue,
        "cron": schedule.expression if isinstance(schedule, Cron) else "",
        "every": exact_span(schedule.millis) if isinstance(schedule, Interval) else "",
        "zone": str(schedule.zone),
        "catch_up": schedule.catch_up,
        # A green badge would suggest that the schedule still works.
        "colour": last and not (is_stale and last.state is State.SUCCEEDED) and last.state,
        "obstacles": [_IN_BRIEF[obstacle] for obstacle in status.obstacles],
    }


def _consequences(status: ScheduleStatus) -> Iterator[str]:
    """Says when a run that is enqueued now would start."""
    last, limit = status.last_run, status.options.concurrency
    is_held = any(obstacle.stops_queue for obstacle in status.obstacles)
    is_going = status.skips_ticks or bool(last and last.is_going)
    if Obstacle.EAGER in status.obstacles:
        yield gettext("It runs at once, in this process.")
        return
    if is_held:
        yield gettext("It will not start yet, and waits in the queue.")
    elif not (is_going and limit == 1):
        yield gettext("It starts as soon as a worker is free and the task's limits allow.")
    if is_going and limit == 1:
        yield gettext("An earlier run is not over. The two run one after the other.")
    elif is_going:
        yield gettext("An earlier run is not over. The two may run at the same time.")
    if status.missed and status.schedule.catch_up:
        yield gettext("It is in addition to any missed tick that a worker catches up on.")


def _is_started(options: Options, token: str) -> bool:
    # A job that keeps neither a result nor a record soon leaves no trace but the log entry.
    job_id = ids.join(options.queue, token)
    return bool(lookup.by_token(options.queue, token)) or change_log.has_entry(job_id, _STARTED)


def _start(request: HttpRequest, options: Options, token: str) -> None:
    if _is_started(options, token):
        messages.warning(request, gettext("That run had already been started."))
        return
    user, now = change_log.user_name(request), stores.now()
    payload = codec.encode_call((), {}, {}, get_config().max_payload)
    command = Enqueue.of(options, [(token, payload)])._replace(when=When()).asked_for_by(user)
    # Use the token as the write's id, so Redis treats two submissions of one form as one write.
    operation = Operation(options.queue, command, write_id=(token, 1))
    log = partial(change_log.log_jobs, request, [operation.pending_job(token, 0)])
    with change_log.log_if_unanswered(log, _STARTED):
        [reply] = submit([operation], choose_database())
    log(_STARTED)
    if reply is None:
        messages.warning(request, gettext("The run is saved, and waits for Redis to take it."))
        return
    # The run is enqueued, so failing to note it must not be reported as a failure to start it.
    with suppress(BrokerError):
        note_manual_run(stores.fail_fast(), options.queue, options.name, token, user)
    text = gettext("One run of “%(task)s” was enqueued at %(time)s. Its schedule stays as it is.")
    messages.success(request, text % {"task": options.name, "time": format_time(now)})
