"""Compares the checkout with an earlier commit, in runs that take turns. Run nothing else."""

import argparse
import io
import statistics
import subprocess
import tarfile
import tempfile
from functools import partial

from tests.tools.benchmarks.peers import rates, timers
from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.peers.environment import CHECKOUT
from tests.tools.benchmarks.peers.stage import Stage

_DEFAULTS = {"purpose": "defaults", "postgres": True}

MEASURES = {
    "lean, enqueue, jobs/s": partial(rates.enqueue, OURS, "enqueue", 15_000),
    "lean, enqueue_many, jobs/s": partial(rates.enqueue, OURS, "enqueue_many", 200_000),
    "lean, drain, jobs/s": partial(rates.drain, OURS, "sync", 100_000),
    "lean, async drain, jobs/s": partial(rates.drain, OURS, "async", 80_000),
    "default, enqueue, jobs/s": partial(rates.enqueue, OURS, "enqueue", 2_000, **_DEFAULTS),
    "default, enqueue_many, jobs/s": partial(
        rates.enqueue, OURS, "enqueue_many", 60_000, **_DEFAULTS
    ),
    "default, drain, jobs/s": partial(rates.recorded_drain, OURS, 30_000),
    "default, lateness at p99, ms": partial(timers.lateness, OURS, 1000, **_DEFAULTS),
}


def main(argv):
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--against", required=True, metavar="COMMIT")
    parser.add_argument("--runs", type=int, default=5, help="of each measure; default 5")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose label has this")
    options = parser.parse_args(argv)

    command = ["git", "archive", options.against, "django_delayq"]
    archive = subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout
    with tempfile.TemporaryDirectory() as earlier, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(earlier, filter="data")
        print("Medians (least to most). Default settings are on PostgreSQL, with fsync.\n")
        print(f"{'':32}{options.against:<32}{'the checkout':<32}ratio")
        for label, measure in MEASURES.items():
            if options.only in label:
                before, after = _take_turns(measure, [earlier, str(CHECKOUT)], options.runs)
                ratio = statistics.median(after) / statistics.median(before)
                print(f"{label:<32}{_cell(before):<32}{_cell(after):<32}{ratio:.2f}", flush=True)


def _take_turns(measure, sources, runs):
    values = {source: [] for source in sources}
    for run in range(runs):
        for source in sources[:: -1 if run % 2 else 1]:
            Stage.source = source
            values[source].append(measure()["value"])
    return values.values()


def _cell(values):
    form = ",.0f" if min(values) > 100 else ".2f"
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
