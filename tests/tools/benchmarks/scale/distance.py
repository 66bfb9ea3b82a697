"""The rates with a Redis that is a millisecond away, and with large payloads."""

import statistics
import time
import timeit

import redis

from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale.gauges import slow_scripts
from tests.tools.benchmarks.scale.slow_proxy import slow_proxy
from tests.tools.benchmarks.scale.tables import Table, spread

_ROWS = [
    ("`PING`", "ms", 2),
    ("Enqueue, one at a time", "jobs/s", 0),
    ("`enqueue_many`", "jobs/s", 0),
    ("Drain", "jobs/s", 0),
    ("Longest script", "ms", 1),
]


def measure(rig, quick):
    jobs, runs = (2000, 1) if quick else (20_000, 3)
    with slow_proxy(rig.redis.port, 0.001) as far:
        setups = {
            "Loopback": (rig.redis.url, ()),
            "1 ms away": (far, ()),
            "10 KB payloads": (rig.redis.url, ("x" * 10_000,)),
        }
        results = {name: [] for name in setups}
        for _ in range(runs):
            for name, setup in setups.items():
                results[name].append(_run(rig, jobs, *setup))
    yield Table(
        "A distant Redis, and large payloads",
        f"{jobs:,} lean no-ops, of which a twentieth are enqueued one at a time; one worker "
        f"process with 8 threads; runs: {runs}. A proxy on loopback holds each request for 1 ms.",
        ["Measure", *setups],
        [
            [label, *(spread([run[at] for run in found], *form) for found in results.values())]
            for at, (label, *form) in enumerate(_ROWS)
        ],
    )


def _run(rig, jobs, url, ballast):
    """A value for each of `_ROWS`."""
    with redis.Redis.from_url(url) as client:
        ping = statistics.median(timeit.repeat(client.ping, repeat=100, number=1)) * 1000
    call, singly = (jobs, *ballast), jobs // 20
    with rig.fresh(URL=url), slow_scripts(rig.redis.client) as millis:
        one_rate = singly / timeit.timeit(
            lambda: tasks.noop.enqueue(*call), "gc.enable()", number=singly
        )
        began = time.perf_counter()
        tasks.noop.enqueue_many([call] * (jobs - singly))
        many_rate = (jobs - singly) / (time.perf_counter() - began)
        with rig.worker():
            [last], [first] = rig.entries("last"), rig.entries("first")
    return ping, one_rate, many_rate, jobs / (last["time"] - first["time"]), max(millis)
