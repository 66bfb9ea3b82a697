"""Very many timers that fall due in one millisecond."""

from contextlib import contextmanager
from datetime import timedelta
from itertools import product

from django.utils import timezone

from tests.support.waiting import wait_for
from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale.gauges import slow_scripts
from tests.tools.benchmarks.scale.tables import Table, spread

_SETUPS = {"Lean": ("off", tasks.noop), "Full audit": ("all", tasks.noop_with_defaults)}
# Well below what enqueue_many() reaches beside a worker that stores its events.
_ENQUEUED_PER_SECOND = 20_000


def measure(rig, quick):
    timers, runs = (10_000, 1) if quick else (100_000, 3)
    results = {case: [] for case in product(_SETUPS, ("On", "Off"))}
    for _ in range(runs):
        for (name, rewrites), found in results.items():
            with _aof_rewrites(rig.redis.client, on=rewrites == "On"):
                found.append(_burst(rig, timers, *_SETUPS[name]))

    rows = []
    for case, found in results.items():
        first, last, scripts = zip(*found, strict=True)
        longest = [max(millis) for millis in scripts]
        too_long = sum(each > 10 for millis in scripts for each in millis)
        cells = spread(first, "ms", 1), spread(last, "s", 2), spread(longest, "ms", 1)
        rows.append([*case, *cells, str(too_long)])
    yield Table(
        f"{timers:,} timers due in the same millisecond",
        f"One worker process with 8 threads, and records on SQLite; runs: {runs}. Scripts are "
        "timed by Redis's slow log, from the first enqueue to the last start. That includes any "
        "time for which Redis had no core.",
        ["Settings", "AOF rewrites", "First start", "Last start", "Longest script", "Over 10 ms"],
        rows,
    )


@contextmanager
def _aof_rewrites(client, *, on):
    """A rewrite forks Redis, which must then copy each page of memory that a script writes to."""
    name = "auto-aof-rewrite-percentage"
    usual = client.config_get(name)[name]
    wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    client.config_set(name, usual if on else 0)
    yield
    client.config_set(name, usual)


def _burst(rig, timers, audit, task):
    with rig.fresh(audit), rig.worker():
        tasks.ping.enqueue().result(30)
        due = timezone.now() + timedelta(seconds=1 + timers / _ENQUEUED_PER_SECOND)
        with slow_scripts(rig.redis.client) as millis:
            task.using(at=due).enqueue_many([(timers,)] * timers)
            assert timezone.now() < due, "The timers fell due before all were enqueued."
            [last], [first] = rig.entries("last"), rig.entries("first")
    return (first["time"] - due.timestamp()) * 1000, last["time"] - due.timestamp(), millis
