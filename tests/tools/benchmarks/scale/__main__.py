"""Measures how the queue bears size, bursts, distance and a mix of jobs. Run nothing else."""

import argparse
import os
import platform
import sys
import time
from importlib import import_module, metadata

from tests.tools.benchmarks.peers import environment
from tests.tools.benchmarks.rig import Rig

# Each is a module with `measure(rig, quick)`, which yields tables.
PARTS = ["depth", "burst", "mix", "distance", "ceiling"]


def main(argv):
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--scale", action="store_true", help="these measures, not the comparison")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    options = parser.parse_args(argv)
    environment.enter(argv, __package__)

    began = time.monotonic()
    with Rig() as rig:
        print(_versions(rig))
        for part in options.only:
            # A part declares or imports tasks and models, so Django must be set up first.
            for table in import_module(f"{__package__}.{part}").measure(rig, options.quick):
                print(f"\n{table}", flush=True)
    print(f"\nThis took {time.monotonic() - began:.0f} s.")


def _versions(rig):
    packages = ("Django", "redis", "hiredis")
    return (
        f"{os.cpu_count()} cores, Python {platform.python_version()}, "
        f"Redis {rig.redis.client.info()['redis_version']}, "
        + ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    )


if __name__ == "__main__":
    main(sys.argv[1:])
