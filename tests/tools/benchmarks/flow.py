"""Measurements of limits and dependencies."""

import time
from bisect import bisect_left
from contextlib import ExitStack

from tests.tools.benchmarks import tasks


def rate_under_backlog(rig, queue_limit):
    """Of 10 starts a second on four workers: the percentage reached, and the most in any second."""
    task = tasks.stamp if queue_limit else tasks.stamp_ten_a_second
    queues = {"bench": {"rate_limit": "10/s"}} if queue_limit else {}
    with rig.fresh(QUEUES=queues), ExitStack() as workers:
        for _ in range(4):
            workers.enter_context(rig.worker())
        task.enqueue_many([()] * 1000)
        times = sorted(entry["time"] for entry in rig.entries("stamp", 210))[:210]
    busiest = max(bisect_left(times, start + 1) - at for at, start in enumerate(times))
    return 100 * 20 / (times[200] - times[0]), busiest


def wait_behind_a_tenant(rig, jobs):
    """Milliseconds from one tenant's enqueue to its start, while another's backlog is served."""
    with rig.fresh():
        tasks.per_tenant.using(group="large").enqueue_many([("large",)] * jobs)
        with rig.worker():
            rig.entries("large")
            enqueued = time.time()
            tasks.per_tenant.using(group="small").enqueue("small")
            return (rig.entries("small")[0]["time"] - enqueued) * 1000


def chain_step(rig, length):
    """Milliseconds from the start of one job in a chain to the start of the next."""
    with rig.fresh():
        job = None
        for _ in range(length):
            job = tasks.noop.using(after=job).enqueue(length)
        with rig.worker():
            [last] = rig.entries("last")
        return (last["time"] - rig.entries("first")[0]["time"]) * 1000 / (length - 1)


def fan_in(rig, parts):
    """Seconds from the start of the first prerequisite to that of their dependent."""
    with rig.fresh():
        tasks.noop.using(after=tasks.noop.enqueue_many([(0,)] * parts)).enqueue(parts + 1)
        with rig.worker():
            [last] = rig.entries("last")
        return last["time"] - rig.entries("first")[0]["time"]
