"""Pushes jobs through workers while processes and private servers fail, and judges a ledger."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.tools.chaos import report
from tests.tools.chaos.rig import Rig
from tests.tools.chaos.run import Run, RunFailed

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_options():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000, help="at least; default 100,000")
    parser.add_argument("--seed", type=int, default=1, help="of faults and calls; default 1")
    parser.add_argument("--no-outbox", action="store_true", help="show that the checks can fail")
    parser.add_argument(
        "--patience",
        type=float,
        default=30,
        metavar="SECONDS",
        help="without any start before missing jobs count as lost; default 30",
    )
    options = parser.parse_args()
    if options.jobs < 100:
        parser.error("--jobs must be 100 or more, or the faults would have nothing to hit.")
    return options


def on_stop_signals(handler):
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


def carry_on(*_):
    """Unlike SIG_IGN, this is not inherited by a server that is just being restarted."""


def interrupt(*_):
    on_stop_signals(carry_on)
    raise KeyboardInterrupt


def passes(options, folder):
    with Rig(folder, outbox=not options.no_outbox) as rig:
        try:
            rig.start()
            run = Run(rig, options.jobs, options.seed, options.patience)
            run.produce()
            verdict = run.drain()
        finally:
            # An interrupted clean-up would leave processes behind.
            on_stop_signals(carry_on)
    timeline = run.timeline
    faults = (f"{fault.began:.3f} {fault.ended:.3f} {fault}\n" for fault in timeline.faults)
    (folder / "faults.log").write_text("".join(faults))
    (folder / "pauses.log").write_text("".join(f"{pause}\n" for pause in run.ledger.pauses))
    print(*report.table(verdict, timeline), sep="\n")
    print(*report.offenders(verdict, run.ledger, timeline, run.origin), sep="\n")
    if verdict.failed:
        everyone = report.offenders(verdict, run.ledger, timeline, run.origin, most=None)
        (folder / "offenders.log").write_text("\n".join(everyone))
        print(f"\nTimes are seconds since {run.origin:.3f}.")
    return not verdict.failed


def main():
    options, began = parse_options(), time.monotonic()
    on_stop_signals(interrupt)
    folder = Path(tempfile.mkdtemp(prefix="delayq-chaos-"))
    outbox = "off" if options.no_outbox else "on"
    print(f"{options.jobs:,} jobs, seed {options.seed}, outbox {outbox}, in {folder}", flush=True)
    try:
        if passes(options, folder):
            shutil.rmtree(folder)
            print(f"Passed in {time.monotonic() - began:.0f} s.")
            return
    except RunFailed as error:
        print(error)
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        sys.exit("Interrupted.")
    sys.exit(f"Failed after {time.monotonic() - began:.0f} s. Logs and ledger are in {folder}")


if __name__ == "__main__":
    main()
