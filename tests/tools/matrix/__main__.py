"""Runs the tests on several versions of Python, Django, redis-py and Redis."""

import argparse
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import programs
from tests.tools.matrix.corners import CORNERS, SMOKE
from tests.tools.matrix.environments import CornerFailed, Environment


def parse_options(arguments):
    parser = argparse.ArgumentParser(
        prog="make matrix",
        usage='make matrix ARGS="[CORNER ...] [options] [-- arguments for pytest]"',
        description=__doc__,
    )
    parser.add_argument("corners", nargs="*", metavar="CORNER", help=f"of {', '.join(CORNERS)}")
    parser.add_argument("--smoke", action="store_true", help="only what depends most on versions")
    parser.add_argument("--fresh", action="store_true", help="install the packages anew")
    parser.add_argument(
        "--make",
        default="test-all",
        metavar="TARGET",
        help="what to run in each corner: test-all (the default), test, lint, or venv to set it up",
    )
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(arguments[:end])
    options.passed_on = arguments[end + 1 :]
    if unknown := [name for name in options.corners if name not in CORNERS]:
        parser.error(
            f"there is no corner {unknown[0]!r}. Choose from {', '.join(CORNERS)}, "
            "and put arguments for pytest after --."
        )
    if options.smoke and options.make != "test-all":
        parser.error(f"--smoke chooses tests, so it does not go with --make {options.make}.")
    return options


def set_up(environments, fresh):
    """All at once, since much of it is waiting. Returns each corner's installs, finished."""
    with ThreadPoolExecutor(2 + 2 * len(environments)) as pool:
        databases = [pool.submit(programs.find_postgres), pool.submit(programs.find_mysql)]
        return {
            each: [
                pool.submit(each.install, fresh),
                pool.submit(programs.install_redis, each.corner.server),
                *databases,
            ]
            for each in environments
        }


def run(environment, installs, options):
    """Return whether the corner passed, and what there is to say about it."""
    try:
        for install in installs:
            install.result()
        versions = environment.verify()
    except (CornerFailed, programs.ProgramUnavailable) as error:
        print(error, flush=True)
        return False, "could not be set up"
    print(versions, flush=True)
    arguments = (SMOKE if options.smoke else []) + options.passed_on
    return environment.make(options.make, ARGS=shlex.join(arguments)), versions


def main(arguments):
    options = parse_options(arguments)
    names = list(dict.fromkeys(options.corners or CORNERS))
    print(f"Setting up {', '.join(names)} in .matrix/", flush=True)
    installs = set_up([Environment(CORNERS[name]) for name in names], options.fresh)
    summary, status = [], 0
    for name, environment in zip(names, installs, strict=True):
        print(f"\n=== {name}: make {options.make}", flush=True)
        began = time.monotonic()
        passed, remark = run(environment, installs[environment], options)
        seconds = time.monotonic() - began
        summary.append(f"{name:<11}{'ok' if passed else 'FAILED':<7}{seconds:4.0f} s  {remark}")
        status |= not passed
    print("", *summary, sep="\n")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
