"""Measures very many schedules, or very many groups, on PostgreSQL. Run nothing else."""

import argparse
import sys
import time

from tests.tools.benchmarks.peers import environment, facts
from tests.tools.benchmarks.tenants import bursts, groups, schedules
from tests.tools.benchmarks.tenants.site import BEAT, OURS, beat_versions

_SCHEDULES, _GROUPS = 1_000_000, 10_000


def main(argv):
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    for flag, least, default in (("--schedules", 20_000, _SCHEDULES), ("--groups", 100, _GROUPS)):
        text = f"at least {least:,}; default {default:,}"
        parser.add_argument(flag, nargs="?", type=_at_least(least), const=default, help=text)
    parser.add_argument("--only", choices=["sizes", "bursts"], help="one table of --schedules")
    parser.add_argument("--no-beat", action="store_true", help="leave out django-celery-beat")
    parser.add_argument("--quick", action="store_true", help="short waits, to see that it works")
    options = parser.parse_args(argv)
    environment.enter(argv, __package__)

    began = time.monotonic()
    versions = facts.versions([], with_postgres=True)
    print(", ".join([facts.machine(), *map(" ".join, versions.items())]))
    for table in _tables(options):
        print(f"\n{table}", flush=True)
    print(f"\nThis took {time.monotonic() - began:.0f} s.")


def _tables(options):
    if options.schedules:
        contenders = [OURS] if options.no_beat else [OURS, BEAT]
        if BEAT in contenders:
            print(f"In an environment of its own: {beat_versions()}", flush=True)
        with schedules.filled(OURS, options.schedules) as large:
            if options.only != "bursts":
                yield schedules.measure(large, contenders, options.quick)
            if options.only != "sizes":
                yield bursts.measure(large, contenders, options.quick)
    if options.groups:
        yield groups.measure(options.groups, options.quick)


def _at_least(least):
    def size(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least:,}")
        return int(text)

    return size


if __name__ == "__main__":
    main(sys.argv[1:])
