"""The periodic tasks, with their last and next runs."""

from datetime import timedelta
from functools import partial

from django.contrib import messages
from django.core import signing
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from ..broker import Enqueue
from ..core import codec, ids, registry
from ..core.conf import get_config
from ..core.labels import exact_span
from ..core.options import Options
from ..core.options.schedule import Cron, Interval
from ..core.time_values import When
from ..db.outbox.operations import Operation
from ..engine import lookup
from ..engine.submit import choose_database, submit
from . import change_log, related_jobs, stores
from .base import Context, PageAdmin, report_errors
from .summaries import Viewer

# This must be shorter than Redis keeps the receipt that deduplicates a write.
_FORM_MAX_AGE = timedelta(hours=12)
_STARTED = "Started outside its schedule."
_SALT = "django_delayq.admin.schedules"


class ScheduleAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("run/", require_POST(self.run_view), "run", needs="replay"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return self.render_live(request, "schedules.html", _listing)

    def run_view(self, request: HttpRequest) -> HttpResponse:
        """Runs a periodic task now. The form holds the job's token, so a resubmit adds no job."""
        ticket = request.POST.get("ticket", "")
        try:
            name, token = signing.loads(ticket, salt=_SALT, max_age=_FORM_MAX_AGE)
        except signing.BadSignature:
            messages.warning(request, gettext("The page was out of date. Please try again."))
            return HttpResponseRedirect(self.return_url(request))
        declaration = registry.find(name)
        if declaration is None or declaration.options.schedule is None:
            raise Http404(gettext("There is no such schedule."))
        options = declaration.options
        if "confirmed" not in request.POST:
            context = {"task": options.name, "ticket": ticket, "origin": self.return_url(request)}
            return self.render(request, "schedule_run.html", context, gettext("Are you sure?"))
        with report_errors(request):
            _start(request, options, token)
            return HttpResponseRedirect(self.job_url(ids.join(options.queue, token)))
        return HttpResponseRedirect(self.return_url(request))


def _start(request: HttpRequest, options: Options, token: str) -> None:
    job_id = ids.join(options.queue, token)
    # A job that keeps neither a result nor a record soon leaves no trace but the log entry.
    if lookup.by_token(options.queue, token) or change_log.has_entry(job_id, _STARTED):
        messages.warning(request, gettext("That run had already been started."))
        return
    payload = codec.encode_call((), {}, {}, get_config().max_payload)
    command = Enqueue.of(options, [(token, payload)])._replace(when=When())
    command = command.asked_for_by(change_log.user_name(request))
    # Use the token as the write's id, so Redis treats two submissions of one form as one write.
    operation = Operation(options.queue, command, write_id=(token, 1))
    log = partial(change_log.log_jobs, request, [operation.pending_job(token, 0)])
    with change_log.log_if_unanswered(log, _STARTED):
        submit([operation], choose_database())
    log(_STARTED)
    messages.success(request, gettext("A run was enqueued. The schedule goes on as before."))


def _listing(viewer: Viewer) -> Context:
    now = stores.now()
    rows: list[Context] = []
    for queue in registry.queue_names():
        if not (periodic := registry.periodic(queue)):
            continue
        names = [options.names_by_queue()[queue] for options in periodic]
        tokens = stores.inspection(queue).last_ticks(names)
        is_paused = stores.store(queue).stats().paused
        for options, token in zip(periodic, tokens, strict=True):
            rows.append(_row(options, token, now) | {"is_paused": is_paused})
    runs = related_jobs.look_up([row["last_id"] for row in rows if row["last_id"]], viewer.records)
    return {"schedules": [row | {"last": runs.get(row["last_id"])} for row in rows], "now": now}


def _row(options: Options, last_token: str | None, now: int) -> Context:
    schedule = options.schedule
    assert schedule is not None
    last_id = ids.join(options.queue, last_token or "")
    has_run = last_token is not None and ids.split(last_id) is not None
    return {
        "task": options.name,
        "queue": options.queue,
        "cron": schedule.expression if isinstance(schedule, Cron) else "",
        "every": exact_span(schedule.millis) if isinstance(schedule, Interval) else "",
        "zone": str(schedule.zone),
        "last_id": last_id if has_run else None,
        "last_tick": ids.created_millis(str(last_token)) if has_run else None,
        "next_tick": next(schedule.ticks_after(now), None),
        "ticket": signing.dumps([options.name, ids.new_token()], salt=_SALT),
    }
