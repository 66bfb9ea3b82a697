"""The page that says at a glance whether the queues are healthy."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from ...broker import (
    OTHER,
    Listing,
    MetricsStore,
    Period,
    TaskMetrics,
    WorkerRegistry,
    jobs_of,
    merged,
)
from ...core.job import State
from ...engine.overview import unique_workers
from .. import stores
from ..base import Context, PageAdmin
from ..summaries import Viewer
from . import charts, queue_actions, warnings
from .alerts import DEPTHS, Alert, QueueSnapshot

_HORIZONS = {"minute": 60, "hour": 3600, "day": 86400}
_TIMERS_SHOWN = 5
_TASKS_SHOWN = 50


class OverviewAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        urls = [self.route("", self.list_view, "changelist")]
        for verb in ("pause", "resume"):
            view = partial(queue_actions.respond, self, pause=verb == "pause")
            urls.append(self.route(f"<queue>/{verb}/", view, verb, needs="pause"))
        return urls

    def list_view(self, request: HttpRequest) -> HttpResponse:
        response = self.render_live(request, "overview.html", partial(_overview, request))
        if context := response.context_data:
            alerts: list[Alert] = context.get("alerts") or []
            if "outage" in context:
                alerts, context["totals"] = warnings.during_outage(), dict.fromkeys(DEPTHS)
            advise = Viewer(request, self.admin_site).advise
            context["warnings"] = [(alert, list(map(advise, alert.remedies))) for alert in alerts]
        return response


def _overview(request: HttpRequest, viewer: Viewer) -> Context:
    snapshots = [_read(queue) for queue in viewer.queues]
    asked = request.GET.get("queue", "")
    charted = [snapshot for snapshot in snapshots if snapshot.queue == asked] or snapshots
    is_day = request.GET.get("period") == "day"
    periods = [_metrics(each.queue).last_day() if is_day else each.last_hour for each in charted]
    histories = [
        charts.QueueHistory(snapshot.queue, period, snapshot.stats.ready, snapshot.alive > 0)
        for snapshot, period in zip(charted, periods, strict=True)
    ]
    timers = merged(
        Listing(stores.fail_fast(), r.queue).in_state(State.SCHEDULED) for r in snapshots
    )
    workers = unique_workers(worker for snapshot in snapshots for worker in snapshot.workers)
    losses = viewer.redis.losses
    findings = warnings.find(snapshots, has_records=not viewer.records.error, has_loss=bool(losses))
    return {
        "alerts": findings.alerts,
        "unchecked": findings.unchecked,
        "retries": sum(sum(snapshot.retries.values()) for snapshot in snapshots),
        "queues": snapshots,
        "lost_queues": {loss.queue for loss in losses},
        "totals": {name: sum(r.depths[name] for r in snapshots) for name in DEPTHS},
        "lag": max(snapshot.stats.lag for snapshot in snapshots),
        "is_behind": any(snapshot.is_behind for snapshot in snapshots),
        "other_tasks": OTHER,
        "workers": sum(worker.is_alive for worker in workers),
        "charted": asked if charted is not snapshots else "",
        "is_day": is_day,
        "charts": charts.draw(histories),
        "coverage": charts.coverage(histories),
        "tasks": _busiest(periods),
        "coming_due": {
            name: sum(snapshot.counts.timers[index] for snapshot in snapshots)
            for index, name in enumerate(_HORIZONS)
        },
        "timers": list(map(viewer.summary, islice(jobs_of(timers), _TIMERS_SHOWN))),
        "now": stores.now(),
    }


def _read(queue: str) -> QueueSnapshot:
    return QueueSnapshot(
        queue,
        stores.store(queue).stats(),
        WorkerRegistry(stores.fail_fast(), queue).workers(),
        stores.inspection(queue).counts(_HORIZONS.values()),
        stores.store(queue).retries(),
        _metrics(queue).last_hour(),
    )


def _metrics(queue: str) -> MetricsStore:
    return MetricsStore(stores.fail_fast(), queue)


def _busiest(periods: Sequence[Period]) -> list[tuple[str, TaskMetrics]]:
    """The tasks with the most attempts. Those with dead letters come first."""
    tasks: dict[str, TaskMetrics] = defaultdict(TaskMetrics)
    for period in periods:
        for name, figures in period.tasks.items():
            tasks[name] = tasks[name].plus(figures)
    ranked = sorted(tasks.items(), key=lambda item: (not item[1].dead, -item[1].duration.count))
    return ranked[:_TASKS_SHOWN]
