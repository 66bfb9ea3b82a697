"""How long a request waits for its enqueue, at default settings on PostgreSQL, in milliseconds.

Each `begin_…` puts its stage on a stack, and returns the function that takes a reading. Readings
are short, so that the contenders can take many turns and meet the same disk.
"""

from tests.tools.benchmarks.peers.rates import ARGUMENT
from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

_CALLS = 100


def begin_enqueues(stack, contender):
    """One enqueue outside a transaction."""

    def measure(stage):
        return {"value": stage.ask("time_enqueues", [[ARGUMENT + n] for n in range(_CALLS)])}

    return _begin(stack, contender, measure)


def begin_checkouts(stack, contender):
    """What a keyed timer adds to a transaction of one INSERT."""

    def measure(stage):
        medians = stage.ask("compare_checkouts", _CALLS)
        return {"value": medians["with_job"] - medians["bare"], **medians}

    return _begin(stack, contender, measure)


def _begin(stack, contender, measure):
    stage = stack.enter_context(Stage(contender, "defaults", postgres=True))
    total = 0

    def reading():
        nonlocal total
        figures, total = measure(stage), total + _CALLS
        # A send that fails raises nothing, and would pass for a fast one.
        if not stage.ask("call", "has_waiting", total):
            raise TrialFailed(f"Not all of the {total} jobs are in the queue.")
        return figures

    # The first calls connect and load scripts.
    reading()
    return reading
