"""What a job's end obliges the queue to do with its `on_dead` handler and its `when=` dependents.

All three are atomic tasks, so each leaves one effect however often it starts.
"""

from collections import Counter

from tests.tools.chaos.verdict import Check, Count

# For each effect of a trial, the checks that fail if it has too few and too many.
CHECKS = {
    "handler": (Check.HANDLER_LOST, Check.HANDLER_DOUBLED),
    "finished": (Check.STRANDED, Check.DOUBLED),
    "failed": (Check.STRANDED, Check.DOUBLED),
}


def judge(verdict, ledger):
    effects = Counter(label for label, _ in ledger.effects)
    for call, dies in ledger.trials.items():
        for name, (too_few, too_many) in CHECKS.items():
            owed = int(call in ledger.marks and (dies or name == "finished"))
            if (found := effects[f"{call} {name}"]) != owed:
                check = too_few if found < owed else too_many
                verdict.offenders[check].append(f"{call} {name}: {found} effects, not {owed}")
        verdict.counts[Count.HANDLERS] += effects[f"{call} handler"]
        verdict.counts[Count.AFTER_FAILURE] += effects[f"{call} failed"]
