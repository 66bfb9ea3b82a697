"""Pushes jobs through workers while processes and private servers fail, and judges a ledger."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.tools.chaos import report
from tests.tools.chaos.durable.rig import DurableRig
from tests.tools.chaos.durable.run import TRIALS, trials_pass
from tests.tools.chaos.rig import Rig
from tests.tools.chaos.run import Run, RunFailed

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_options():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, help="only the first part; default 100,000")
    parser.add_argument("--seed", type=int, default=1, help="of faults and calls; default 1")
    parser.add_argument("--no-outbox", action="store_true", help="show that the checks can fail")
    parser.add_argument(
        "--patience",
        type=float,
        default=30,
        metavar="SECONDS",
        help="without any start before missing jobs count as lost; default 30",
    )
    parser.add_argument(
        "--durable", nargs="*", choices=TRIALS, help="only the second part, or these of its trials"
    )
    parser.add_argument(
        "--workflows",
        type=int,
        help="only the second part, with half as many races and 50 times the rows; default 20,000",
    )
    options = parser.parse_args()
    asks_for_jobs = options.jobs is not None or options.no_outbox
    asks_for_durable = options.durable is not None or options.workflows is not None
    options.has_jobs = asks_for_jobs or not asks_for_durable
    options.has_durable = asks_for_durable or not asks_for_jobs
    if options.workflows is not None and options.workflows < 100:
        parser.error("--workflows must be 100 or more, or the faults would have nothing to hit.")
    if options.jobs is None:
        options.jobs = 100_000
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


def durable_passes(options, folder):
    on_stop_signals(interrupt)
    (folder := folder / "durable").mkdir()
    with DurableRig(folder) as rig:
        try:
            return trials_pass(rig, options, folder)
        finally:
            on_stop_signals(carry_on)


def main():
    options, began = parse_options(), time.monotonic()
    on_stop_signals(interrupt)
    folder = Path(tempfile.mkdtemp(prefix="delayq-chaos-"))
    outbox = "off" if options.no_outbox else "on"
    work = f"{options.jobs:,} jobs" if options.has_jobs else "Durable work"
    print(f"{work}, seed {options.seed}, outbox {outbox}, in {folder}", flush=True)
    try:
        jobs_passed = not options.has_jobs or passes(options, folder)
        if (not options.has_durable or durable_passes(options, folder)) and jobs_passed:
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
