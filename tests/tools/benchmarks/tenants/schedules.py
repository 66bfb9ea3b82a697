"""Whether anything grows with the number of schedules."""

import random
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from tests.tools.benchmarks.scale.tables import Table, spread
from tests.tools.benchmarks.tenants.projects import quiet_timings
from tests.tools.benchmarks.tenants.site import OURS, Site

# The small table has a hundredth of the large one's schedules.
SMALLER = 100

_CALLS = 10  # of one operation in a row
_PAGES = 2
_PATIENCE = 30  # seconds for a change to take effect
_INTERVAL = 0.1  # of the schedule whose lateness is measured
_LEARNING = 20  # of its ticks, which may come before the worker knows of it


@contextmanager
def filled(contender, size):
    with Site(contender) as site:
        site.size = size
        site.call("fill", size)
        # Only in a large table would it leave the index entries of the rows that were copied.
        site.sql("VACUUM (ANALYZE, INDEX_CLEANUP ON)")
        # The filling's writes would otherwise reach the disk in the middle of a measurement.
        site.sql("CHECKPOINT")
        yield site


def measure(large, contenders, quick):
    turns, window, changes, ticks = (2, 3, 1, 10) if quick else (20, 60, 3, 100)
    with ExitStack() as stack:
        small, *peers = [
            stack.enter_context(filled(each, large.size // SMALLER)) for each in contenders
        ]
        sites = [small, large, *peers]
        figures = _time_calls(sites, turns)
        for site in sites:
            site.start()
        # A worker tidies up after its first job, and beat has yet to read its rows.
        time.sleep(window / 3)
        figures |= _watch_idling(sites, window)
        delays = {site: _delays_of_changes(site, changes) for site in sites}
        lateness = {site: spread(_lateness(site, ticks), "ms", 1) for site in (small, large)}
        large.stop()

    rows = []
    for (label, unit, digits), values in figures.items():
        cells = [f"{values[s]:,.{digits}f} {unit}".strip() if s in values else "" for s in sites]
        rows.append([label, *cells[:2], f"{values[large] / values[small]:.2f}", *cells[2:]])
    texts = {
        "A changed schedule's first tick is late by": delays,
        "Later ticks are late by": lateness,
    }
    for label, values in texts.items():
        cells = [values.get(site, "") for site in sites]
        rows.append([label, *cells[:2], "", *cells[2:]])
    return Table(
        "By the number of schedules",
        f"The tables take {turns} turns of {_CALLS} calls or {_PAGES} pages, and a time is the "
        f"median turn's mean. The workers idle for {window} s.",
        ["", f"{small.size:,}", f"{large.size:,}", "Ratio"]
        + [f"{peer.label}, {peer.size:,}" for peer in peers],
        rows,
    )


def _time_calls(sites, turns):
    millis = defaultdict(lambda: defaultdict(list))
    for turn in range(turns):
        for site in sites[:: -1 if turn % 2 else 1]:
            for label, (function, calls) in _calls(site).items():
                spent = site.ask("call_each", function, calls)
                millis[label][site].append(spent["seconds"] * 1000 / len(calls))
    return {
        (label, "ms", 2): {site: statistics.median(each) for site, each in by_site.items()}
        for label, by_site in millis.items()
    }


def _calls(site):
    """One turn, which leaves the same customers with a schedule as it found."""
    timings = quiet_timings()
    changed = random.sample(range(1, site.size + 1), _CALLS)
    ended = random.sample(range(1, site.size // 4), _CALLS)
    calls = {
        "Change one": ("repeat", [[each, *random.choice(timings)] for each in changed]),
        "Find and pause one": ("pause", [[each] for each in ended]),
        "Find and cancel one": ("cancel", [[each] for each in ended]),
        "Create one": ("repeat", [[each, *random.choice(timings)] for each in ended]),
    }
    if site.contender == OURS:
        middle = site.call("id_of", site.size // 2)
        # No other key starts with one of these.
        sought = random.sample(range(site.size // 2, site.size), _PAGES)
        calls |= {
            "The admin's list": ("visit", [[{}, True]] * _PAGES),
            "A page deep in it": ("visit", [[{"after": middle}, True]] * _PAGES),
            "One task's schedules": ("visit", [[{"task": "tasks.digest"}, True]] * _PAGES),
            "A search for a key": ("visit", [[{"q": each}, False] for each in sought]),
        }
    return calls


def _delays_of_changes(site, runs):
    """How late the first tick is, after a schedule has been changed to tick every second."""
    delays = []
    for customer in range(1, runs + 1):
        tick = site.call("repeat_every", customer, 1)
        starts = site.take_starts(1, tick + _PATIENCE)
        site.call("repeat", customer, *quiet_timings()[0])
        if not starts:
            return f"Not started after {_PATIENCE} s"
        delays.append((starts[0][2] - tick) * 1000)
        # A scheduler may go on with the interval until it has noticed the second change.
        while site.take_starts(1, time.time() + 2):
            pass
    return spread(delays, "ms")


def _watch_idling(sites, window):
    before = {site: site.traffic() for site in sites}
    time.sleep(window)
    traffic = {site: site.traffic() - before[site] for site in sites}

    def a_minute(name):
        return {site: traffic[site][name] * 60 / window for site in sites}

    return {
        ("Idle: memory of all processes", "MB", 0): {s: s.resident_bytes() / 1e6 for s in sites},
        ("Idle: SQL statements a minute", "", 0): a_minute("statements"),
        ("Idle: buffers that they read", "", 0): a_minute("buffers"),
        ("Idle: Redis commands a minute", "", 0): a_minute("commands"),
        ("Redis's memory", "MB", 1): {
            site: site.redis.client.info("memory")["used_memory"] / 1e6 for site in sites
        },
    }


def _lateness(site, ticks):
    first, count = site.call("repeat_every", 1, _INTERVAL), _LEARNING + ticks
    starts = site.take_starts(count, first + count * _INTERVAL + _PATIENCE)
    site.call("repeat", 1, *quiet_timings()[0])
    assert len(starts) >= count, f"Only {len(starts)} of {count} ticks have run."
    times = sorted(start for _, _, start in starts)
    return [(times[n] - first - n * _INTERVAL) * 1000 for n in range(_LEARNING, count)]
