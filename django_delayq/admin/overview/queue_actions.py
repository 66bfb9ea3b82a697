"""Pausing and resuming a queue. Either is easy to undo, so neither asks first."""

from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext

from ...core import registry
from ...core.job import QueueStats
from ...core.labels import whole_number
from ...engine import pauses
from ...models import QueueList
from .. import change_log, obstacles, stores
from ..base import PageAdmin, report_errors
from ..summaries import Viewer


def respond(page: PageAdmin, request: HttpRequest, queue: str, pause: bool) -> HttpResponse:
    with report_errors(request):
        stats = stores.store(registry.require_queue(queue)).stats()
        if request.method == "POST":
            _decide(page, request, queue, stats, pause=pause)
        elif stats.paused == pause:
            messages.info(request, _unchanged(queue, pause=pause))
        else:
            # The login page turns a POST that it intercepts into a GET.
            messages.warning(request, _not_done(queue, pause=pause))
    return HttpResponseRedirect(page.return_url(request))


def _decide(
    page: PageAdmin, request: HttpRequest, queue: str, stats: QueueStats, *, pause: bool
) -> None:
    warnings = [] if pause else list(obstacles.of_workers(Viewer(request, page.admin_site), queue))
    log = partial(change_log.log_object, request, QueueList, queue)
    with change_log.log_if_unanswered(log, message := "Paused." if pause else "Resumed."):
        # Decide even if Redis agrees already, since the database may hold a pause that Redis lost.
        pauses.decide(queue, pause=pause)
    if stats.paused == pause:
        messages.info(request, _unchanged(queue, pause=pause))
        return
    log(message)
    if pause:
        text = gettext(
            "Paused the queue “%(name)s”. Running jobs (%(running)s) will finish, and ready jobs "
            "(%(ready)s) wait until it is resumed."
        )
    else:
        text = gettext("Resumed the queue “%(name)s”. Ready jobs: %(ready)s.")
    counts = {"running": whole_number(stats.running), "ready": whole_number(stats.ready)}
    messages.success(request, text % {"name": queue, **counts})
    for warning in warnings:
        messages.warning(request, warning)


def _unchanged(queue: str, *, pause: bool) -> str:
    if pause:
        return gettext("The queue “%(name)s” is paused already.") % {"name": queue}
    return gettext("The queue “%(name)s” is not paused.") % {"name": queue}


def _not_done(queue: str, *, pause: bool) -> str:
    if pause:
        text = gettext(
            "The queue “%(name)s” was not paused. If you had to log in first, press Pause again."
        )
    else:
        text = gettext(
            "The queue “%(name)s” was not resumed. If you had to log in first, press Resume again."
        )
    return text % {"name": queue}
