"""How much of Redis's processor a job takes, and so how many jobs a node could bear."""

import math
import statistics
import time

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.support.waiting import wait_for
from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale.gauges import cpu_seconds
from tests.tools.benchmarks.scale.tables import Table, spread

_SETUPS = {"Lean": ("off", tasks.noop), "Full audit": ("all", tasks.noop_with_defaults)}
_GOAL = 100_000  # jobs/s
_HEADROOM = 0.3


def _in_bulk(task, calls):
    get_queue("bench").pause()
    task.enqueue_many(calls)
    get_queue("bench").resume()


def _singly(task, calls):
    get_queue("bench").pause()
    for call in calls:
        task.enqueue(*call)
    get_queue("bench").resume()


def _in_a_trickle(task, calls):
    for call in calls:
        task.enqueue(*call)
        time.sleep(0.001)


# With how many jobs each is measured.
_PATTERNS = {
    "`enqueue_many`, drained as a backlog": (_in_bulk, 10_000),
    "One at a time, drained as a backlog": (_singly, 3000),
    "One at a time, each claimed as it comes": (_in_a_trickle, 1000),
}


def measure(rig, quick):
    divisor, runs = (5, 1) if quick else (1, 3)
    rows = []
    for name, setup in _SETUPS.items():
        for pattern, micros in _micros_per_job(rig, *setup, divisor, runs).items():
            ceiling = 1e6 / statistics.median(micros)
            nodes = math.ceil(_GOAL / (ceiling * (1 - _HEADROOM)))
            rows.append([name, pattern, spread(micros, "µs"), f"{ceiling:,.0f} jobs/s", str(nodes)])
    yield Table(
        "Redis's CPU per job, and an estimate of its ceiling",
        "From `INFO cpu`, with AOF, over a job's whole life: enqueue, claim, acknowledgement and "
        f"any events; runs: {runs}. The last two columns are estimates. They give a node one core, "
        f"leave {_HEADROOM:.0%} of it spare in a Cluster, and need the jobs to be spread evenly "
        "over at least as many queues.",
        ["Settings", "Jobs", "CPU per job", "One node", f"Primaries for {_GOAL:,} jobs/s"],
        rows,
    )


def _micros_per_job(rig, audit, task, divisor, runs):
    micros, total, rounds = {pattern: [] for pattern in _PATTERNS}, 0, 0
    recorded = JobRecord.objects.filter(task=task.name, state="succeeded")
    with rig.fresh(audit), rig.worker():
        tasks.ping.enqueue().result(30)
        for _ in range(runs):
            for pattern, (enqueue, size) in _PATTERNS.items():
                jobs = size // divisor
                total, rounds = total + jobs, rounds + 1
                before = cpu_seconds(rig.redis.client)
                enqueue(task, [(total,)] * jobs)
                rig.entries("last", rounds)
                if audit == "all":
                    wait_for(lambda total=total: recorded.count() == total, 120)
                micros[pattern].append((cpu_seconds(rig.redis.client) - before) * 1e6 / jobs)
    return micros
