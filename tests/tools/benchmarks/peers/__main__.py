"""Compares django-delayq with other task queues, in under 20 minutes. Run nothing else meanwhile.

The first run installs them into .bench. Delete its venv and node to get their latest versions.
"""

import argparse
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.tools.benchmarks.peers import chart, environment, facts, tables
from tests.tools.benchmarks.peers.contenders import CONTENDERS
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.plan import FULL, ON_REQUEST, QUICK, USUAL, Plan
from tests.tools.benchmarks.peers.results import Results


def parse(argv):
    parser = argparse.ArgumentParser(
        prog="make bench",
        description=__doc__,
        epilog="--scale, --own and --pages measure django-delayq alone. Each has its own --help.",
    )
    parser.add_argument(
        "--only",
        type=_some_of(list(LINES)),
        default=USUAL,
        metavar="A,B",
        help=f"default: {', '.join(USUAL)}. Only on request: {', '.join(ON_REQUEST)}. "
        "What a target compares with is measured too.",
    )
    parser.add_argument(
        "--contenders",
        type=_some_of(list(CONTENDERS)),
        default=list(CONTENDERS),
        metavar="A,B",
        help=f"of {', '.join(CONTENDERS)}",
    )
    parser.add_argument(
        "--runs",
        type=int,
        help=f"default {FULL.rate_runs} of a rate that decides a target, "
        f"and {FULL.slow_runs} of most other figures",
    )
    parser.add_argument("--quick", action="store_true", help="one small run, for a rough idea")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for results.json, results.md and performance.svg; default .bench, or .bench/quick. "
        "Results that are there already stay, unless they are measured again.",
    )
    parser.add_argument("--redraw", action="store_true", help="only report what results.json has")
    options = parser.parse_args(argv)
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    options.output = options.output or environment.FOLDER / ("quick" if options.quick else "")
    if options.redraw and not (options.output / "results.json").exists():
        parser.error(f"{options.output} has no results.json to redraw")
    return options


def _some_of(names):
    def chosen(text):
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {', '.join(names)}")
        return [name for name in names if name in text.split(",")]

    return chosen


def measure(options, results, path):
    """Saves each reading as it comes. Returns whether every trial gave one."""
    effort = QUICK if options.quick else FULL
    if options.runs:
        effort = effort._replace(rate_runs=options.runs, slow_runs=options.runs)
    run, start, errors = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC", time.monotonic(), []
    results.runs[run] = {
        "machine": facts.machine(),
        "versions": facts.versions(options.contenders, with_postgres=True),
        "quick": options.quick,
    }

    def record(key, name, reading):
        results.add(run, key, name, reading)
        results.save(path)
        if "error" in reading:
            errors.append(reading["error"])
        value = reading["value"]
        figure = "no figure" if value is None else f"{tables.number(value)} {LINES[key].unit}"
        elapsed = time.monotonic() - start
        print(f"{elapsed:5.0f} s  {key:<19}{name:<15}{figure}", flush=True)

    Plan(options.only, options.contenders, effort, record).run()
    return not errors


def main(argv):
    options = parse(argv)
    if not options.redraw:
        environment.enter(argv)
    # Workers lead sessions of their own, so they end only if this process unwinds.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "results.json"
    results = Results.load(path)
    try:
        return 0 if options.redraw or measure(options, results, path) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        report = tables.markdown(results)
        (options.output / "results.md").write_text(report)
        (options.output / "performance.svg").write_text(chart.svg(results))
        print(f"\n{report}\nThe results and the chart are in {options.output}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
