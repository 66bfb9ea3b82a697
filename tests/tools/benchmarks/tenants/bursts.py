"""Very many cron schedules that are due in the same minute."""

import math
import time
from collections import Counter
from itertools import cycle

from tests.tools.benchmarks.scale.tables import Table
from tests.tools.benchmarks.tenants.projects import quiet_timings
from tests.tools.benchmarks.tenants.schedules import SMALLER, filled
from tests.tools.benchmarks.tenants.site import BEAT, OURS

_ONE_IN = 10  # of the large table's schedules is due
_CHANGE_EVERY = 5  # seconds
_HEADER = [
    *("", "Due", "Among", "Changes", "First start", "Last start", "Last record"),
    *("Ran once", "Ran twice", "CPU µs a tick"),
]


def measure(large, contenders, quick):
    patience = 10 if quick else 60
    due = range(_ONE_IN, large.size + 1, _ONE_IN)
    rows = [_burst(large, due, 2 * patience, is_changing=False)]
    large.stop()
    for contender in contenders:
        for is_changing in (True,) if quick else (False, True):
            with filled(contender, large.size // SMALLER) as site:
                rows.append(_burst(site, range(1, site.size + 1), patience, is_changing))
    return Table(
        "Many schedules due in the same minute",
        "Times count from the tick. CPU is in the supervisor or beat + in what runs the jobs + in "
        "PostgreSQL + in Redis.",
        _HEADER,
        rows,
    )


def _burst(site, customers, patience, is_changing):
    # The time to change the rows and to start up, and for beat to read every row.
    lead = 5 + len(customers) / (400 if site.contender == BEAT else 3000)
    tick = math.ceil((time.time() + lead) / 60) * 60
    site.call("make_due", list(customers), tick)
    site.sql("VACUUM ANALYZE")
    site.start()
    assert time.time() < tick - 1, "The tick came before all was ready."
    time.sleep(tick - 1 - time.time())
    site.take_starts(0, 0)  # of earlier measurements
    records = site.call("succeeded_records", "digest") if site.contender == OURS else 0
    before = site.cpu_seconds()

    time.sleep(max(tick - time.time(), 0))
    change = _changer(site) if is_changing else lambda: None
    starts = site.take_starts(len(customers), tick + patience, change)
    recorded = ""
    if site.contender == OURS:
        recorded = _wait_for_records(site, records + len(customers), tick, 2 * patience)
    cpu = [after - each for each, after in zip(before, site.cpu_seconds(), strict=True)]
    times = [start - tick for _, _, start in starts]
    if len(starts) >= len(customers):
        # A job that runs twice may well do so last.
        starts += site.take_starts(1, time.time() + 2)
    runs = Counter(customer for customer, _, _ in starts)
    assert runs.keys() <= set(customers), "A schedule has run that was not due."
    is_finished = len(runs) == len(customers)
    return [
        *(site.label, f"{len(customers):,}", f"{site.size:,}"),
        f"Every {_CHANGE_EVERY} s" if is_changing else "None",
        f"{min(times):.2f} s" if times else f"None after {patience} s",
        f"{max(times):.1f} s" if is_finished else f"Not finished after {patience} s",
        recorded,
        f"{sum(count == 1 for count in runs.values()):,}",
        f"{sum(count > 1 for count in runs.values()):,}",
        " + ".join(f"{seconds * 1e6 / len(times):,.0f}" for seconds in cpu) if times else "",
    ]


def _changer(site):
    """A function that changes one more customer's schedule, if it is time to."""
    timings, last = cycle(quiet_timings()), time.time() - _CHANGE_EVERY / 2

    def change():
        nonlocal last
        if time.time() >= last + _CHANGE_EVERY:
            last = time.time()
            site.call("repeat", site.size + 1, *next(timings))

    return change


def _wait_for_records(site, count, tick, patience):
    while site.call("succeeded_records", "digest") < count:
        if time.time() > tick + patience:
            return f"Not finished after {patience} s"
        time.sleep(0.5)
    return f"{time.time() - tick:.1f} s"
