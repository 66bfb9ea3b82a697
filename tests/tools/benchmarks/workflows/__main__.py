"""Measures workflows, cancels of running jobs and for_each, on PostgreSQL. Run nothing else."""

import argparse
import sys
import time
from functools import partial
from importlib import metadata

from tests.tools.benchmarks.peers import environment, facts
from tests.tools.benchmarks.workflows import cost, running, waiting
from tests.tools.benchmarks.workflows.site import ABSURD, DBOS, Site

_WAITING, _FEW_WAITING = (10_000, 1_000_000), (100, 10_000)


def main(argv):
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--workflows", action="store_true", help="chooses this benchmark")
    parser.add_argument("--only", choices=["cost", "waiting", "running"], help="one table")
    parser.add_argument("--quick", action="store_true", help="small, to see that it works")
    options = parser.parse_args(argv)
    environment.enter(argv, __package__)

    began = time.monotonic()
    versions = facts.versions([], with_postgres=True)
    for peer in map(Site.contenders.get, (DBOS, ABSURD)):
        versions[peer.label] = metadata.version(peer.distribution)
    print(", ".join([facts.machine(), *map(" ".join, versions.items())]), flush=True)
    tables = {
        "cost": partial(cost.measure, list(Site.contenders)),
        "waiting": partial(waiting.measure, _FEW_WAITING if options.quick else _WAITING),
        "running": running.measure,
    }
    for name in [options.only] if options.only else tables:
        print(f"\n{tables[name](options.quick)}", flush=True)
    print(f"\nThis took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main(sys.argv[1:])
