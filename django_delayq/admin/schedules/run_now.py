"""Runs a schedule once, outside its ticks. A GET asks, and a POST acts.

The question's URL holds the job's token, so neither Back nor a resubmit adds a job.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext

from ...broker import Enqueue
from ...broker.schedules import note_manual_run
from ...core import codec, ids
from ...core.conf import get_config
from ...core.options import Options
from ...core.time_values import When, format_time
from ...db.outbox.operations import Operation
from ...engine import lookup
from ...engine.schedules import firing, status
from ...engine.submit import choose_database, submit
from ...exceptions import BrokerError
from ...models import Schedule
from .. import change_log, obstacles, questions, stores
from ..access import Access
from ..base import Context, PageAdmin, report_errors
from ..summaries import Viewer
from . import preview

# This must be shorter than Redis keeps the receipt that deduplicates a write.
_FORM_MAX_AGE = timedelta(hours=12)
_STARTED = "Started outside its schedule."
_SALT = "django_delayq.admin.schedules"


class Run(NamedTuple):
    options: Options
    describe: Callable[[Viewer], Context]  # gives the question's `consequences` and `notices`
    row: Schedule | None = None  # None for a schedule in code

    @property
    def name(self) -> str:
        return str(self.row or self.options.name)


def of_row(page: PageAdmin, request: HttpRequest, row: Schedule) -> HttpResponse:
    if fault := preview.fault(row):
        messages.error(request, fault)
        return HttpResponseRedirect(page.return_url(request))
    options = row.job_options()
    run = Run(options, partial(_describe_row, row, options), row)
    return respond(page, request, options.name, lambda name: run)


def latest_of(rows: Sequence[Schedule]) -> dict[int, status.Run]:
    """Each row's latest run from here, by the row's id. Only the admin's log knows of them."""
    return {
        int(entry.object_id or 0): status.Run(
            job_id=entry.change_message.rpartition(" ")[2],
            time=round(entry.action_time.timestamp() * 1000),
            is_manual=True,
            user=str(entry.user.get_username()),
        )
        for entry in change_log.latest_entries(rows, _STARTED)
    }


def respond(
    page: PageAdmin, request: HttpRequest, task: str, find: Callable[[str], Run]
) -> HttpResponse:
    """`task` is named by the first request only. Later ones have its name in their ticket."""
    origin = page.return_url(request)
    ticket = request.POST.get("ticket") or request.GET.get("ticket", "")
    query = {"ticket": ticket, "next": request.GET.get("next")}
    if not ticket and task:
        query["ticket"] = signing.dumps([find(task).options.name, ids.new_token()], salt=_SALT)
        return questions.redirect_to_question(request, query)
    try:
        name, token = signing.loads(ticket, salt=_SALT, max_age=_FORM_MAX_AGE)
    except signing.BadSignature:
        messages.warning(request, gettext("The page was out of date. Please try again."))
        return HttpResponseRedirect(origin)
    run = find(name)
    job_id = ids.join(run.options.queue, token)
    if "confirmed" in request.POST:
        with report_errors(request):
            _start(request, run, token)
            return HttpResponseRedirect(page.job_url(job_id) if Access.of(request).view else origin)
        return HttpResponseRedirect(origin)
    if request.method == "POST":
        return questions.redirect_to_question(request, query)
    if questions.was_interrupted(request):
        return questions.ask_again(request)
    viewer = Viewer(request, page.admin_site)
    is_started = viewer.redis.read(partial(_is_started, run.options, token))
    context = {
        "task": run.name,
        "started_id": job_id if is_started else "",
        **run.describe(viewer),
        **viewer.notices(),
        **questions.form_context(request, origin),
    }
    return page.render(request, "schedule_run.html", context, gettext("Are you sure?"))


def _describe_row(row: Schedule, options: Options, viewer: Viewer) -> Context:
    notices = viewer.redis.read(lambda: list(obstacles.of_queues(viewer, [options.queue])))
    if get_config().eager:
        start = gettext("It runs at once, in this process.")
    elif notices:
        start = gettext("It will not start yet, and waits in the queue.")
    else:
        start = gettext("It starts as soon as a worker is free and the task's limits allow.")
    if row.overlap:
        others = gettext("It may run at the same time as a tick's run.")
    else:
        others = gettext("This run and a tick's never overlap: the later one waits.")
    return {"consequences": [start, others], "notices": notices}


def _is_started(options: Options, token: str) -> bool:
    # A job that keeps neither a result nor a record soon leaves no trace but the log entry.
    job_id = ids.join(options.queue, token)
    return bool(lookup.by_token(options.queue, token)) or change_log.has_entry(job_id, _STARTED)


def _start(request: HttpRequest, run: Run, token: str) -> None:
    options, row = run.options, run.row
    if _is_started(options, token):
        messages.warning(request, gettext("That run had already been started."))
        return
    user, now = change_log.user_name(request), stores.now()
    if row:
        command = firing.enqueue_of(row, options, token)
    else:
        payload = codec.encode_call((), {}, {}, get_config().max_payload)
        command = Enqueue.of(options, [(token, payload)])
    command = command._replace(when=When()).asked_for_by(user)
    # Use the token as the write's id, so Redis treats two submissions of one form as one write.
    operation = Operation(options.queue, command, write_id=(token, 1))

    def log(message: str) -> None:
        change_log.log_jobs(request, [operation.pending_job(token, 0)], message)
        if row:
            change_log.log_row(request, row, f"{message} Job: {ids.join(options.queue, token)}")

    with change_log.log_if_unanswered(log, _STARTED):
        [reply] = submit([operation], choose_database())
    log(_STARTED)
    if reply is None:
        messages.warning(request, gettext("The run is saved, and waits for Redis to take it."))
        return
    text = gettext("One run of “%(task)s” was enqueued at %(time)s. Its schedule stays as it is.")
    if not row:
        # The run is enqueued, so failing to note it must not be reported as a failure to start it.
        with suppress(BrokerError):
            note_manual_run(stores.fail_fast(), options.queue, options.name, token, user)
    messages.success(request, text % {"task": run.name, "time": format_time(now)})
