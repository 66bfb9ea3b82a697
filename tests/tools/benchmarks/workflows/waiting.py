"""Whether the worker's memory, or the time that a wake takes, grows with the runs that wait."""

import math
import random
import time

from tests.support.waiting import wait_for
from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.scale.tables import Table
from tests.tools.benchmarks.workflows.latency import percentiles
from tests.tools.benchmarks.workflows.site import PATIENCE, Site

# The key of the run that is copied. No other text in its job contains that.
_ORIGINAL = 900_000_000
_GAP = 0.025  # seconds between wakes
_WARM_UP = 20  # wakes, in which the worker's threads connect


def measure(sizes, quick):
    wakes = 20 if quick else 500
    small, large = (_figures(size, wakes) for size in sizes)
    return Table(
        "By the number of waiting runs",
        f"A delay is the median / p99 / the most, of {wakes} wakes.",
        ["", *(f"{size:,}" for size in sizes)],
        [[label, small[label], large[label]] for label in small],
    )


def _figures(size, wakes):
    with Site(OURS) as site:
        _fill(site, size)
        site.start()
        numbers = range(size + 1, size + 1 + _WARM_UP + wakes)
        by_message, statements = _wake_by_message(site, size, numbers)
        by_deadline = _wake_by_deadline(site, size, numbers)
        _wait_until_waiting(site, size)
        redis_bytes = site.redis.client.info("memory")["used_memory"]
        return {
            "From a message's commit to the next step": percentiles(by_message[_WARM_UP:]),
            "From a sleep's deadline to the next step": percentiles(by_deadline[_WARM_UP:]),
            "SQL statements from a `send()` to the run's last record": f"{statements:.1f}",
            "The worker's memory, all processes": f"{site.resident_bytes() / 1e6:,.0f} MB",
            "Redis's memory": f"{redis_bytes / 1e6:,.0f} MB",
        }


def _fill(site, size):
    site.start()
    original = site.call("start_order", _ORIGINAL)
    _wait_until_waiting(site, 1)
    site.stop()
    site.call("copy_run", original, size - 1)
    # The copies would otherwise reach the disk in the middle of a measurement.
    site.sql("CHECKPOINT")


def _wake_by_message(site, size, numbers):
    site.ask("call_each", "start_order", [[number] for number in numbers])
    _wait_until_waiting(site, size + len(numbers))
    before, commits = site.traffic()["statements"], {}
    for number in random.sample(numbers, len(numbers)):
        commits[number] = site.call("pay", number)
        time.sleep(_GAP)
    delays = _delays(site, commits)
    _wait_until_waiting(site, size)
    return delays, (site.traffic()["statements"] - before) / len(numbers)


def _wake_by_deadline(site, size, numbers):
    # Time to start the runs.
    first = math.ceil(time.time() + 2 + len(numbers) / 200)
    deadlines = {number: first + place * _GAP for place, number in enumerate(numbers)}
    site.ask("call_each", "start_nap", [[n, round(at * 1000)] for n, at in deadlines.items()])
    time.sleep(max(deadlines[numbers[-1]] + _GAP - time.time(), 0))
    return _delays(site, deadlines)


def _delays(site, causes):
    """From each run's cause to its next step, in the order of the causes."""
    notes = site.take_starts(len(causes), time.time() + PATIENCE)
    starts = {number: start for number, _, start in notes}
    assert len(notes) == len(starts) == len(causes), f"{len(notes)} steps of {len(causes)} runs."
    return [(starts[number] - at) * 1000 for number, at in causes.items()]


def _wait_until_waiting(site, count):
    """Until Redis has so many runs that wait, and no others, and the records have caught up."""
    wait_for(lambda: site.call("settled_runs") == count, PATIENCE, lambda: site.worker.output)
    wait_for(lambda: not site.redis.client.xlen("delayq:{default}:events"), PATIENCE)
