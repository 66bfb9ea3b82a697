"""Whether the periodic task had one job per tick, and outlived the faults."""

from itertools import pairwise

from tests.tools.chaos.ledger import Span
from tests.tools.chaos.verdict import Check, Count


def judge(verdict, ledger, timeline):
    for tick, runs in ledger.ticks.items():
        runs = sorted(runs)
        # A tick that fired again would have the same id, so a rerun needs a fault to explain it.
        if not all(
            job_id == next_id and timeline.may_have_undone(Span(time, time))
            for (time, job_id), (_, next_id) in pairwise(runs)
        ):
            described = ", ".join(f"{job_id} at {time:.3f}" for time, job_id in runs)
            verdict.offenders[Check.DOUBLE_TICK].append(f"{tick:.3f} ran as {described}")

    if ledger.ticks and (last := max(ledger.ticks)) < timeline.calm_since:
        verdict.offenders[Check.NO_TICKS].append(f"no tick since {last:.3f}")
    verdict.counts[Count.TICKS] = len(ledger.ticks)
