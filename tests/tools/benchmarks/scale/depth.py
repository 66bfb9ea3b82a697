"""Whether an operation slows down as timers pile up."""

import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from django.conf import settings
from django.test import override_settings

from django_delayq import get_queue
from tests.support.claiming import HandWorker
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for
from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale.filling import add_timers, some_delay
from tests.tools.benchmarks.scale.gauges import script_micros
from tests.tools.benchmarks.scale.tables import Table

_CALLS = 25  # of one operation in a row


class Pile:
    """A Redis of its own with this many timers, and the times that operations took on it."""

    def __init__(self, server, size):
        self.size = size
        self.for_caller, self.in_redis = defaultdict(list), defaultdict(list)
        self._server = server
        with self._in_use():
            self._untouched = add_timers(size)

    def take_turn(self):
        """Leaves as many timers as it found."""
        with self._in_use():
            queue, worker = get_queue("bench"), HandWorker("bench")
            # Both connect before anything is timed.
            queue.stats()
            worker.claim()
            timers = [tasks.noop.using(delay=some_delay()) for _ in range(_CALLS)]
            moves = [partial(job.reschedule, delay=some_delay()) for job in self._pick()]
            cancels = [job.cancel for job in self._pick()]

            self._time("Enqueue", [partial(timer.enqueue, 0) for timer in timers])
            self._time("Cancel", cancels)
            self._time("Reschedule", moves)
            tasks.noop.using(delay=0.001).enqueue_many([(0,)] * _CALLS)
            wait_for(lambda: queue.stats().ready == _CALLS)
            self._time("Claim and acknowledge", [lambda: worker.succeed(*worker.claim())] * _CALLS)
            self._time("Stats", [queue.stats] * _CALLS)
            assert queue.stats().scheduled == self.size

    def _in_use(self):
        return override_settings(DELAYQ=settings.DELAYQ | {"URL": self._server.url})

    def _pick(self):
        return [self._untouched.pop() for _ in range(_CALLS)]

    def _time(self, operation, calls):
        micros, began = script_micros(self._server.client), time.perf_counter()
        replies = [call() for call in calls]
        self.for_caller[operation].append((time.perf_counter() - began) * 1e6 / _CALLS)
        self.in_redis[operation].append((script_micros(self._server.client) - micros) / _CALLS)
        assert all(replies)


def measure(rig, quick):
    sizes, turns = ([10**4, 10**5], 10) if quick else ([10**4, 10**5, 10**6, 10**7], 60)
    with rig.fresh(OUTBOX=False), ExitStack() as servers:
        piles = [Pile(servers.enter_context(RedisServer()), size) for size in sizes]
        for turn in range(turns):
            for pile in piles[:: -1 if turn % 2 else 1]:
                pile.take_turn()

    rows = []
    for where, view in (("for the caller", "for_caller"), ("in Redis", "in_redis")):
        for operation in piles[0].for_caller:
            medians = [statistics.median(getattr(pile, view)[operation]) for pile in piles]
            cells = [f"{median:,.0f} µs" for median in medians]
            rows.append([f"{operation}, {where}", *cells, f"{max(medians) / min(medians):.2f}"])
    yield Table(
        "Operations by the number of waiting timers",
        f"Each size has a Redis of its own, without AOF, and they take {turns} turns of {_CALLS} "
        "calls. A time is the median turn's mean. Timers are picked and placed at random within a "
        "week. Lean, and with `OUTBOX=False`, so that no database hides a growth.",
        ["Operation", *(f"{size:,}" for size in sizes), "Most / least"],
        rows,
    )
