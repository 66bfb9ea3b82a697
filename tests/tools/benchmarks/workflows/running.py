"""How soon a running task learns of its cancel, and how fast `for_each` goes."""

import random
import time

from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.scale.tables import Table, spread
from tests.tools.benchmarks.workflows.latency import percentiles
from tests.tools.benchmarks.workflows.site import PATIENCE, Site


def measure(quick):
    cancels, rows, loops = (3, 2000, 1) if quick else (100, 100_000, 3)
    with Site(OURS) as site:
        site.call("add_rows", rows)
        site.sql("VACUUM ANALYZE")
        site.start()

        def delays(task, interrupt):
            return percentiles([_cancel(site, task, interrupt) for _ in range(cancels)])

        def rates(function):
            return spread([_loop(site, function, rows) for _ in range(loops)], "rows/s")

        figures = [
            ["From `cancel()` until `is_cancelled` is true", delays("until_cancelled", False)],
            ["From `cancel(interrupt=True)` to `JobCancelled`", delays("until_interrupted", True)],
            ["`for_each` with a function that does nothing", rates("ignore")],
            ["`for_each` with one `UPDATE` for each chunk", rates("update")],
        ]
        assert site.sql("SELECT DISTINCT visits FROM benchmark_row") == [(loops,)]
    return Table(
        "Cancels and loops",
        f"A delay is the median / p99 / the most, of {cancels} cancels. A rate is the median of "
        f"{loops} loops over {rows:,} rows.",
        ["Measure", "Result"],
        figures,
    )


def _cancel(site, task, interrupt):
    job_id = site.call("enqueue", task)
    _notes(site, 1)
    # So that the cancels keep in step with nothing that the worker does at intervals.
    time.sleep(random.uniform(0, 0.02))
    called = site.call("cancel", job_id, interrupt)
    [(_, _, noticed)] = _notes(site, 1)
    return (noticed - called) * 1000


def _loop(site, function, rows):
    site.call("enqueue", "walk", function)
    (_, _, began), (done, _, ended) = _notes(site, 2)
    assert done == rows, f"The loop has had {done:,} of {rows:,} rows."
    return rows / (ended - began)


def _notes(site, count):
    notes = site.take_starts(count, time.time() + PATIENCE)
    assert len(notes) == count, f"The task is silent. The worker says:\n{site.worker.output}"
    return notes
