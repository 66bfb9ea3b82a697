"""Measures django-delayq alone: limits, dependencies and recovery. Run nothing else."""

import argparse
import os
import platform
import statistics
import sys
from importlib import metadata

from tests.tools.benchmarks.rig import Rig


def measurements(jobs):
    """Rows of a label or several, a unit, a function and its arguments."""
    from tests.tools.benchmarks import flow, measures

    def rate(scope):
        labels = [f"flow, 10/s per {scope}, {name}" for name in ("% reached", "most in 1 s")]
        return labels, "", flow.rate_under_backlog, scope == "queue"

    return [
        rate("task"),
        rate("queue"),
        ([f"flow, wait behind {jobs:,} of a tenant"], "ms", flow.wait_behind_a_tenant, jobs),
        (["flow, one step of a chain"], "ms", flow.chain_step, 1000),
        (["flow, fan-in of 10,000"], "s", flow.fan_in, 10_000),
        (["requeued after a child is killed"], "s", measures.recovery),
    ]


def report(rig, jobs, count, only):
    print(f"Median of {count} runs (least to most). One worker process, 8 threads.\n")
    for labels, unit, measure, *arguments in measurements(jobs):
        if only not in labels[0]:
            continue
        runs = [measure(rig, *arguments) for _ in range(count)]
        columns = zip(*runs, strict=True) if len(labels) > 1 else [runs]
        for label, values in zip(labels, columns, strict=True):
            form = ",.0f" if unit == "jobs/s" else ".2f"
            spread = f"({min(values):{form}} to {max(values):{form}})"
            median = f"{statistics.median(values):{form}}"
            print(f"{label:<42}{median:>8} {unit:<8}{spread}", flush=True)


def main(argv):
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--own", action="store_true", help="these measures, not the comparison")
    parser.add_argument("--jobs", type=int, default=100_000, help="of a tenant; default 100,000")
    parser.add_argument("--runs", type=int, help="of each measurement; default 3, or 15 of a page")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose label has this")
    parser.add_argument(
        "--pages",
        action="store_true",
        help="instead, the admin's pages with very many timers and records against 10,000",
    )
    parser.add_argument(
        "--size",
        type=int,
        default=1_000_000,
        help="how many those are; default 1,000,000",
    )
    options = parser.parse_args(argv)
    if options.size < 10_000:
        parser.error("--size must be at least 10,000, or some pages would not be full")

    with Rig() as rig:
        print(
            f"{os.cpu_count()} cores, Python {platform.python_version()}, "
            f"Redis {rig.redis.client.info()['redis_version']} with AOF, "
            + ", ".join(
                f"{name} {metadata.version(name)}" for name in ("Django", "redis", "hiredis")
            )
        )
        if options.pages:
            from tests.tools.benchmarks.pages.comparison import compare

            sys.exit(0 if compare(rig, options.size, options.runs or 15) else 1)
        report(rig, options.jobs, options.runs or 3, options.only)
