"""Counts a process's attempts, sends the counts to Redis, and samples the queues' depths."""

import functools
import secrets
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from ... import broker
from ...broker import BINS, BOUNDS, OTHER, DepthSampler, MetricsStore, Timing, Totals, WriteId
from ...core import registry
from ...core.conf import get_config
from ...core.job import FAILURE_KINDS, MALFORMED, EventKind, Settlement, State
from ...exceptions import BrokerUnavailable
from ..runtime.service import Backoff, Service

_SEND_EVERY = 2
_SAMPLE_AGAIN_AFTER = 30
# Metrics are not worth holding up an exit while Redis is silent.
_LONGEST_FLUSH = 2


class MetricsFlusher(Service):
    """Any thread may count. Only the service's thread talks to Redis."""

    def __init__(self, watched: Sequence[str] = ()) -> None:
        super().__init__("metrics")
        self._lock = threading.Lock()
        self._counters = Counters()
        # Batches by queue. Redis may already have them, so they are sent again unchanged.
        self._unconfirmed: dict[str, tuple[WriteId, dict[str, Totals], int]] = {}
        self._peaks: dict[str, int] = {}
        self._sender, self._numbers = secrets.token_hex(8), count(1)
        self._sample_at = dict.fromkeys(watched, 0.0)
        self._backoffs: dict[str, Backoff] = {}

    def run_once(self) -> float:
        for queue in self._queues_to_send():
            with self._store_of(queue) as store:
                self._send(queue, store)
        self._sample()
        return _SEND_EVERY

    def count(self, settled: Iterable[tuple[Settlement, State | None]]) -> None:
        with self._lock:
            counters_of = self._counters.of
            for settlement, state in settled:
                if state is not None and settlement.kind is not EventKind.RETURNED:
                    job = settlement.job
                    counters_of(job.queue, job.task).count(settlement, state)

    def count_expired(self, queue: str, task: str) -> None:
        with self._lock:
            self._counters.of(queue, task).expired += 1

    def count_malformed(self, queue: str) -> None:
        with self._lock:
            self._counters.of(queue, MALFORMED).dead += 1

    def observe_ready(self, queue: str, ready: int) -> None:
        """Note the depth before a claim. Claims are what lower it, so they see its peaks."""
        with self._lock:
            if ready > self._peaks.get(queue, 0):
                self._peaks[queue] = ready

    def flush(self, timeout: float) -> None:
        """Wait for one try at sending what has been counted."""
        if self._queues_to_send():
            super().flush(min(timeout, _LONGEST_FLUSH))

    def _queues_to_send(self) -> set[str]:
        with self._lock:
            return {*self._counters.queues(), *self._peaks, *self._unconfirmed}

    def _send(self, queue: str, store: MetricsStore) -> None:
        self._confirm(queue, store)
        with self._lock:
            tasks, peak = self._counters.take(queue), self._peaks.pop(queue, 0)
            if tasks or peak:
                self._unconfirmed[queue] = (self._sender, next(self._numbers)), tasks, peak
        self._confirm(queue, store)

    def _confirm(self, queue: str, store: MetricsStore) -> None:
        if batch := self._unconfirmed.get(queue):
            store.add(*batch)
            with self._lock:
                del self._unconfirmed[queue]

    @functools.cached_property
    def _sampler(self) -> DepthSampler:
        return DepthSampler(broker.get_server(), list(self._sample_at))

    def _sample(self) -> None:
        for queue, due in self._sample_at.items():
            if time.monotonic() >= due:
                wait: float = _SAMPLE_AGAIN_AFTER
                with self._store_of(queue):
                    wait = max(self._sampler.sample(queue), get_config().idle_check or 0)
                self._sample_at[queue] = time.monotonic() + wait

    @contextmanager
    def _store_of(self, queue: str) -> Iterator[MetricsStore]:
        fresh = Backoff(f"keep the history of the queue {queue}")
        backoff = self._backoffs.setdefault(queue, fresh)
        try:
            yield MetricsStore(broker.get_server(), queue)
        except BrokerUnavailable:
            pass  # The threads that serve the queue report that.
        except Exception as error:
            backoff.failed(error)
        else:
            backoff.reset()


class _Histogram:
    __slots__ = ("bins", "longest", "total")

    def __init__(self) -> None:
        self.bins = [0] * BINS
        self.longest = self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.bins[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds
        if seconds > self.longest:
            self.longest = seconds

    def timing(self) -> Timing:
        return Timing(sum(self.bins), self.total, self.longest)


class TaskCounters:
    """One task's counts, since they were last sent."""

    __slots__ = ("dead", "discarded", "duration", "expired", "failed", "lateness", "succeeded")

    def __init__(self) -> None:
        self.succeeded = self.failed = self.dead = self.expired = self.discarded = 0
        self.duration, self.lateness = _Histogram(), _Histogram()

    def count(self, settlement: Settlement, state: State) -> None:
        if state is State.SUCCEEDED:
            self.succeeded += 1
        else:
            self.dead += state is State.DEAD
            self.discarded += state is State.DISCARDED
            # A job that dies of a prerequisite has made no attempt.
            self.failed += (
                settlement.kind in FAILURE_KINDS and settlement.job.state is State.RUNNING
            )
        if settlement.duration is not None:
            self.duration.observe(settlement.duration)
        if (late := lateness(settlement)) is not None:
            self.lateness.observe(late)

    def totals(self) -> Totals:
        timings = self.duration.timing(), self.lateness.timing()
        counts = self.succeeded, self.failed, self.dead, self.expired
        figures = broker.TaskMetrics(*counts, *timings, self.discarded)
        return Totals(figures, self.duration.bins, self.lateness.bins)


class Counters:
    """Counters by queue and task. Unknown tasks share one, so no data can make this grow."""

    def __init__(self) -> None:
        self._queues: dict[str, dict[str, TaskCounters]]
        self._queues = defaultdict(lambda: defaultdict(TaskCounters))

    def queues(self) -> list[str]:
        return list(self._queues)

    def of(self, queue: str, task: str) -> TaskCounters:
        declaration = registry.find(task)
        return self._queues[queue][declaration.options.name if declaration else OTHER]

    def take(self, queue: str) -> dict[str, Totals]:
        tasks = self._queues.pop(queue, {})
        return {task: counters.totals() for task, counters in tasks.items()}


def lateness(settlement: Settlement) -> float | None:
    """The seconds from when the attempt was due until it began, if it did."""
    if settlement.started is None:
        return None
    millis = settlement.started - settlement.job.due
    # A process knows Redis's clock only to within a round trip.
    return millis / 1000 if millis > 0 else 0.0
