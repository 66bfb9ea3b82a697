"""Each function takes one measurement, on a rig that it finds empty."""

import os
import signal
import statistics
import time
import timeit
from datetime import timedelta
from functools import partial

import psutil
from django.conf import settings
from django.db import connections, transaction
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.benchmarks import tasks
from tests.project.models import Effect
from tests.support.waiting import wait_for


def enqueue_rate(rig, jobs):
    with rig.fresh():
        start = time.perf_counter()
        for n in range(jobs):
            tasks.noop.enqueue(n)
        return jobs / (time.perf_counter() - start)


def bulk_enqueue_rate(rig, jobs):
    with rig.fresh():
        start = time.perf_counter()
        tasks.noop.enqueue_many((n,) for n in range(jobs))
        return jobs / (time.perf_counter() - start)


def checkout_time(rig, checkouts, database):
    """Median milliseconds until the commit hooks have run, for each form of checkout."""
    with rig.fresh("all", database):
        return [
            statistics.median(timeit.repeat(checkout, "gc.enable()", repeat=checkouts, number=1))
            * 1000
            for checkout in _checkouts(database)
        ]


def checkout_queries(rig, database):
    """How many more queries a checkout makes than one with no enqueue."""
    counts = []
    with rig.fresh("all", database):
        for checkout in _checkouts(database):
            with CaptureQueriesContext(connections[database]) as queries:
                checkout()
            counts.append(len(queries))
    return [count - counts[0] for count in counts[1:]]


def _checkouts(database):
    """With no enqueue, with OUTBOX=False and with the outbox, as in a project with one database."""

    def checkout(with_timer):
        with transaction.atomic(database):
            order = Effect.objects.using(database).create(label="order")
            if with_timer:
                tasks.cancel_unpaid.using(key=order.pk, database=database).enqueue(order.pk)

    routers = ["tests.project.routers.RecordsOnPostgres"] if database == "postgres" else []
    for with_timer, outbox in ((False, False), (True, False), (True, [database])):
        config = {**settings.DELAYQ, "OUTBOX": outbox}
        with override_settings(DELAYQ=config, DATABASE_ROUTERS=routers):
            # The first one connects and loads the scripts.
            checkout(with_timer)
            yield partial(checkout, with_timer)
    # A send that fails raises nothing, and would pass for a fast one.
    timers = Effect.objects.using(database).count() * 2 // 3
    assert get_queue("bench").stats().scheduled == timers


def drain_rate(rig, jobs, task):
    """From the start of the first job to the start of the last."""
    with rig.fresh():
        task.enqueue_many([(jobs,)] * jobs)
        with rig.worker():
            [last] = rig.entries("last")
        return jobs / (last["time"] - rig.entries("first")[0]["time"])


def audited_drain_rate(rig, jobs, database):
    """From the launch of a burst until it has stored the last record and exited."""
    with rig.fresh("all", database):
        tasks.noop_with_defaults.enqueue_many([(jobs,)] * jobs)
        start = time.perf_counter()
        with rig.worker("--burst") as worker:
            assert worker.wait(300) == 0, worker.output
        seconds = time.perf_counter() - start
        assert JobRecord.objects.using(database).filter(state="succeeded").count() == jobs
        return jobs / seconds


def lateness(rig, timers):
    """Milliseconds from due time to first line, at 100 timers a second, with audit on."""
    with rig.fresh("all"), rig.worker():
        tasks.ping.enqueue().result(30)
        first = timezone.now() + timedelta(seconds=2)
        for n in range(timers):
            tasks.timer.using(at=first + timedelta(milliseconds=10 * n)).enqueue(timers)
        late = [seconds * 1000 for seconds in rig.entries("lateness")[0]["seconds"]]
    percentiles = statistics.quantiles(late, n=100)
    return min(late), percentiles[49], percentiles[98], max(late)


def longest_script(rig, timers):
    """Milliseconds, by Redis's slow log, while timers of one millisecond are enqueued and run."""
    client = rig.redis.client
    with rig.fresh("all"), rig.worker():
        client.config_set("slowlog-log-slower-than", 500)
        client.config_set("slowlog-max-len", 100_000)
        client.slowlog_reset()
        due = timezone.now() + timedelta(seconds=3)
        tasks.noop.using(at=due).enqueue_many([(timers,)] * timers)
        rig.entries("last")
        log = client.slowlog_get(100_000)
        client.config_set("slowlog-log-slower-than", 10_000)
    return max(entry["duration"] for entry in log if entry["command"].startswith(b"EVAL")) / 1000


def worker_growth(rig, timers):
    """Megabytes that a running worker's processes gain while future timers pile up."""

    def resident(worker):
        tasks.ping.enqueue().result(30)
        supervisor = psutil.Process(worker.pid)
        return sum(process.memory_info().rss for process in (supervisor, *supervisor.children()))

    with rig.fresh(), rig.worker() as worker:
        before = resident(worker)
        tasks.noop.using(delay=3600).enqueue_many([(0,)] * timers)
        return (resident(worker) - before) / 1e6


def recovery(rig, whole_worker):
    """Seconds from SIGKILL until the running job is back in the queue, at default settings."""
    with rig.fresh(), rig.worker() as doomed:
        job = tasks.hang_once.enqueue()
        [began] = rig.entries("began")
        with rig.worker():
            killed = time.monotonic()
            os.kill(doomed.pid if whole_worker else began["pid"], signal.SIGKILL)
            wait_for(lambda: get_queue("bench").stats().running == 0 or job.attempts > 1, 60)
            return time.monotonic() - killed
