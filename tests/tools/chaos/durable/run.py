"""Runs the trials one after another on the same servers, and prints a table for each."""

import time

from tests.tools.chaos import report
from tests.tools.chaos.durable.loop import Loop
from tests.tools.chaos.durable.orders import Orders
from tests.tools.chaos.durable.races import Races
from tests.tools.chaos.timeline import Timeline

# Each trial's class, and its size for each workflow of the first.
TRIALS = {"workflows": (Orders, 1), "races": (Races, 0.5), "rows": (Loop, 50)}
FULL_SIZE = 20_000


def trials_pass(rig, options, folder):
    rig.start()
    passed = [_passes(name, rig, options, folder) for name in options.durable or TRIALS]
    return all(passed)


def _passes(name, rig, options, folder):
    trial_class, share = TRIALS[name]
    size, began = round((options.workflows or FULL_SIZE) * share), time.monotonic()
    print(f"\n{size:,} {name}", flush=True)
    rig.ledger_folder = folder / f"ledger-{name}"
    rig.ledger_folder.mkdir(exist_ok=True)
    trial = trial_class(rig, size, options.seed, options.patience)
    try:
        verdict = trial.run()
    finally:
        faults = (f"{fault.began:.3f} {fault.ended:.3f} {fault}\n" for fault in trial.faults)
        (folder / f"faults-{name}.log").write_text("".join(sorted(faults)))
    trial.dismiss()
    timeline = Timeline(trial.faults)
    print(*report.table(verdict, timeline, trial.kinds, trial.counts, trial.checks), sep="\n")
    if verdict.failed:
        found = [(check, verdict.offenders[check]) for check in trial.checks]
        lines = [[f"\n{check}: {each}" for each in offenders] for check, offenders in found]
        print(*(line for some in lines for line in some[: report.OFFENDERS_SHOWN]), sep="\n")
        everyone = "\n".join(line for some in lines for line in some)
        (folder / f"offenders-{name}.log").write_text(everyone)
        (folder / f"queue-{name}.log").write_text("\n".join(rig.describe_open_jobs()))
    print(f"\nThe {name} took {time.monotonic() - began:.0f} s.", flush=True)
    return not verdict.failed
