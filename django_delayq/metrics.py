"""Prometheus metrics. Each scrape reads Redis and the database, so one process serves them all."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from types import EllipsisType

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connections, transaction
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from .broker import BOUNDS, OTHER, MetricsStore, Timing, Totals, get_server, get_store
from .core import registry
from .core.job import QueueStats
from .core.text import describe_error
from .db.outbox.stats import OutboxStats, outbox_stats
from .db.sql import outside_event_loop
from .db.throttled_log import log_throttled
from .engine.schedules import stalls
from .exceptions import BrokerError, ConfigurationError

try:
    from prometheus_client import CollectorRegistry, Metric
    from prometheus_client import registry as prometheus
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.exposition import choose_encoder
except ModuleNotFoundError as error:
    raise ImportError(
        "django_delayq.metrics needs prometheus-client. Install django-delayq[prometheus]."
    ) from error

__all__ = ["Collector", "metrics_view"]

_STATES = "scheduled", "waiting", "ready", "running", "dead"
_OUTCOMES = "succeeded", "failed", "dead", "expired", "discarded"
_BIN_NAMES = *(str(float(bound)) for bound in BOUNDS), "+Inf"

# By queue and task.
_Tasks = Mapping[tuple[str, str], Totals]


class Collector(prometheus.Collector):
    """Collects the queues' metrics, for a Prometheus registry that the project already serves."""

    def describe(self) -> Iterator[Metric]:
        """List the metrics. Without this, registering would collect them, and wait for Redis."""
        yield from _redis_metrics({}, {})
        yield from _outbox_metrics({})
        yield from _schedule_metrics(None)

    def collect(self) -> Iterator[Metric]:
        queues = registry.queue_names()
        yield from _redis_metrics(*_read_redis(queues))
        backlogs = outside_event_loop(lambda: _read_outbox(queues))
        yield from _outbox_metrics(backlogs)
        # A database that hangs must not be waited for twice.
        yield from _schedule_metrics(outside_event_loop(_read_schedules) if backlogs else None)


@login_not_required
@never_cache
@require_safe
def metrics_view(request: HttpRequest, token: str | EllipsisType = ...) -> HttpResponse:
    """Serve the metrics. With `{"token": ...}` in its URL pattern, require that bearer token."""
    if token is not ... and not _has_token(request, token):
        return HttpResponse(status=401, headers={"WWW-Authenticate": "Bearer"})
    own = CollectorRegistry()
    own.register(Collector())
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(own), content_type=content_type)


# Under ATOMIC_REQUESTS, a database that is down would fail the request before the view began.
for _alias in connections:
    metrics_view = transaction.non_atomic_requests(_alias)(metrics_view)


def _has_token(request: HttpRequest, token: str) -> bool:
    # An environment variable that was forgotten must not make the metrics public.
    if not token:
        raise ConfigurationError(
            f"The token of metrics_view is {token!r}. Give it a secret, or leave it out to let "
            "anyone read the metrics."
        )
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and constant_time_compare(given, token)


def _read_redis(queues: Sequence[str]) -> tuple[dict[str, QueueStats], _Tasks]:
    # increase() would miss the first failure of a counter that did not start at zero.
    declared = (found.options for found in registry.listed())
    tasks = {(options.queue, options.name): Totals() for options in declared}
    tasks |= {(queue, OTHER): Totals() for queue in queues}
    stats = {}
    try:
        for queue in queues:
            # Read through the breaker first: it times out well before Prometheus does.
            totals = MetricsStore(get_server().breaker, queue).totals()
            tasks.update({(queue, task): totals[task] for task in totals})
            stats[queue] = get_store(queue).stats()
    except BrokerError as error:
        log_throttled("The metrics lack what Redis holds. %s", error)
        return {}, {}
    return stats, tasks


def _read_outbox(queues: Sequence[str]) -> dict[str, OutboxStats]:
    try:
        return {queue: outbox_stats(queue) for queue in queues}
    except (BrokerError, Error) as error:
        log_throttled("The metrics lack the outbox. %s", describe_error(error))
        return {}


def _read_schedules() -> stalls.Stalls | None:
    try:
        return stalls.find()
    except (BrokerError, Error) as error:
        log_throttled("The metrics lack the schedules. %s", describe_error(error))
        return None


def _redis_metrics(stats: Mapping[str, QueueStats], tasks: _Tasks) -> Iterator[Metric]:
    yield GaugeMetricFamily("delayq_up", "Whether Redis could be read.", int(bool(stats)))
    jobs = GaugeMetricFamily("delayq_jobs", "Jobs in each state.", labels=["queue", "state"])
    for queue, found in stats.items():
        for state in _STATES:
            jobs.add_metric([queue, state], getattr(found, state))
    yield jobs
    yield _gauge("lag_seconds", "How long the oldest due job has waited.", stats, "lag")
    yield _gauge("paused", "Whether the queue is paused.", stats, "paused")
    yield _gauge("dropped_events", "Audit events that were dropped.", stats, "dropped_events")
    yield from _task_metrics(tasks)


def _task_metrics(tasks: _Tasks) -> Iterator[Metric]:
    labels = ["queue", "task"]
    outcomes = CounterMetricFamily(
        "delayq_outcomes", "How attempts and jobs have ended.", labels=[*labels, "outcome"]
    )
    durations = HistogramMetricFamily(
        "delayq_duration_seconds", "How long attempts ran.", labels=labels
    )
    lateness = HistogramMetricFamily(
        "delayq_lateness_seconds", "How long after their due time attempts began.", labels=labels
    )
    for names, (figures, duration_bins, lateness_bins) in sorted(tasks.items()):
        for outcome in _OUTCOMES:
            outcomes.add_metric([*names, outcome], getattr(figures, outcome))
        _observe(durations, names, figures.duration, duration_bins)
        _observe(lateness, names, figures.lateness, lateness_bins)
    yield from (outcomes, durations, lateness)


def _observe(
    histogram: HistogramMetricFamily, labels: Sequence[str], timing: Timing, bins: Sequence[int]
) -> None:
    if timing.count:
        buckets = list(zip(_BIN_NAMES, accumulate(bins), strict=True))
        histogram.add_metric(labels, buckets, timing.total)


def _outbox_metrics(backlogs: Mapping[str, OutboxStats]) -> Iterator[Metric]:
    is_up = int(bool(backlogs))
    yield GaugeMetricFamily("delayq_outbox_up", "Whether every outbox could be read.", is_up)
    yield _gauge("outbox_unsent", "Outbox rows that Redis has not got.", backlogs, "unsent")
    yield _gauge("outbox_age_seconds", "The age of the oldest unsent row.", backlogs, "oldest_age")
    yield _gauge("outbox_unreadable", "Unsent rows that cannot be read.", backlogs, "unreadable")


def _schedule_metrics(found: stalls.Stalls | None) -> Iterator[Metric]:
    lag = GaugeMetricFamily(
        "delayq_schedule_lag_seconds", "How long the oldest tick has been due.", labels=["queue"]
    )
    stalled = GaugeMetricFamily("delayq_schedules_stalled", "Schedules that no worker can fire.")
    if found:
        for queue, seconds in found.lag.items():
            lag.add_metric([queue], seconds)
        stalled.add_metric([], found.broken + sum(found.stranded.values()))
    yield from (lag, stalled)


def _gauge(name: str, meaning: str, by_queue: Mapping[str, object], field: str) -> Metric:
    gauge = GaugeMetricFamily(f"delayq_{name}", meaning, labels=["queue"])
    for queue, found in by_queue.items():
        gauge.add_metric([queue], float(getattr(found, field) or 0))
    return gauge
