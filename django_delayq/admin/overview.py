"""The page that says at a glance whether the queues are healthy."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from ..broker import (
    OTHER,
    Listing,
    MetricsStore,
    Period,
    TaskMetrics,
    WorkerRegistry,
    jobs_of,
    merged,
)
from ..core import registry
from ..core.job import State
from ..engine import pauses
from ..models import QueueList
from . import change_log, charts, stores, warnings
from .base import Context, PageAdmin, reporting_trouble
from .summaries import Viewer
from .warnings import DEPTHS, Reading
from .workers import each_once

_HORIZONS = {"minute": 60, "hour": 3600, "day": 86400}
_TIMERS_SHOWN = 5
_TASKS_SHOWN = 50


class OverviewAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        urls = [self.route("", self.list_view, "changelist")]
        for verb in ("pause", "resume"):
            view = require_POST(partial(self.pause_view, pause=verb == "pause"))
            urls.append(self.route(f"<queue>/{verb}/", view, verb, needs="pause"))
        return urls

    def list_view(self, request: HttpRequest) -> HttpResponse:
        response = self.render_live(request, "overview.html", partial(_overview, request))
        if response.context_data and "outage" in response.context_data:
            response.context_data["warnings"] = warnings.during_outage()
        return response

    def pause_view(self, request: HttpRequest, queue: str, pause: bool) -> HttpResponse:
        with reporting_trouble(request):
            was_paused = stores.store(registry.require_queue(queue)).stats().paused
            note = partial(change_log.note, request, QueueList, queue)
            with change_log.noting_doubt(note, words := "Paused." if pause else "Resumed."):
                pauses.decide(queue, pause=pause)
            if was_paused != pause:
                note(words)
            if pause:
                text = gettext("Paused the queue “%(name)s”. Jobs that are running will finish.")
            else:
                text = gettext("Resumed the queue “%(name)s”.")
            messages.success(request, text % {"name": queue})
        return HttpResponseRedirect(self.way_back(request))


def _overview(request: HttpRequest, viewer: Viewer) -> Context:
    readings = [_read(queue) for queue in viewer.queues]
    asked = request.GET.get("queue", "")
    charted = [reading for reading in readings if reading.queue == asked] or readings
    is_day = request.GET.get("period") == "day"
    histories = [MetricsStore(stores.fail_fast(), reading.queue) for reading in charted]
    periods = [history.last_day() if is_day else history.last_hour() for history in histories]
    timers = merged(
        Listing(stores.fail_fast(), r.queue).in_state(State.SCHEDULED) for r in readings
    )
    workers = each_once(worker for reading in readings for worker in reading.workers)
    return {
        "warnings": warnings.find(readings),
        "queues": readings,
        "totals": {name: sum(r.depths[name] for r in readings) for name in DEPTHS},
        "lag": max(reading.stats.lag for reading in readings),
        "is_behind": any(reading.is_behind for reading in readings),
        "other_tasks": OTHER,
        "workers": sum(worker.is_alive for worker in workers),
        "charted": asked if charted is not readings else "",
        "is_day": is_day,
        "charts": charts.draw(periods),
        "tasks": _busiest(periods),
        "coming_due": {
            name: sum(reading.census.timers[index] for reading in readings)
            for index, name in enumerate(_HORIZONS)
        },
        "timers": list(map(viewer.summary, islice(jobs_of(timers), _TIMERS_SHOWN))),
        "now": stores.now(),
    }


def _read(queue: str) -> Reading:
    return Reading(
        queue,
        stores.store(queue).stats(),
        WorkerRegistry(stores.fail_fast(), queue).workers(),
        stores.inspection(queue).counts(_HORIZONS.values()),
    )


def _busiest(periods: Sequence[Period]) -> list[tuple[str, TaskMetrics]]:
    """Those in trouble come first."""
    tasks: dict[str, TaskMetrics] = defaultdict(TaskMetrics)
    for period in periods:
        for name, figures in period.tasks.items():
            tasks[name] = tasks[name].plus(figures)
    ranked = sorted(tasks.items(), key=lambda item: (not item[1].dead, -item[1].duration.count))
    return ranked[:_TASKS_SHOWN]
