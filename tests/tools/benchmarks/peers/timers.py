"""How late timers are, and what waiting ones cost the worker."""

import math
import statistics
import time

from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.peers.rates import ARGUMENT
from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

_DAY_MS = 86_400_000
_SPACING_MS = 10


def begin_among_waiting(stack, waiting, timers):
    """Our lateness at default settings on PostgreSQL, with many more timers waiting.

    They are enqueued once. Returns the function that takes a reading, once they have records.
    """
    stage = stack.enter_context(Stage(OURS, "defaults", postgres=True))
    stage.start_worker()
    _add_waiting_timers(stage, waiting)
    # Seldom, since each count reads all the records.
    while stage.ask("call", "count_records") < waiting and not stage.worker.has_ended():
        time.sleep(waiting / 200_000)
    stage.wait_for_records(waiting, "scheduled")
    stage.worker.stop()
    # PostgreSQL would otherwise do these in the middle of some contender's run.
    stage.sql("VACUUM ANALYZE")
    stage.sql("CHECKPOINT")

    def reading():
        late = _lateness(stage, timers)
        # Not killed, since the next run would get the unacknowledged timers again.
        stage.worker.stop()
        return late | {"timers": waiting}

    return reading


def lateness(contender, timers, purpose="timers", postgres=False):
    with Stage(contender, purpose, postgres) as stage:
        return _lateness(stage, timers)


def worker_growth(contender, timers):
    """Resident megabytes that a running worker's processes gain while timers pile up."""
    with Stage(contender, "timers") as stage:
        worker = stage.start_worker()
        _warm_up(stage)
        before = worker.resident_bytes() / 1e6
        _add_waiting_timers(stage, timers)
        let_worker_catch_up(stage)
        after = worker.resident_bytes() / 1e6
    return {"value": after - before, "timers": timers, "before": before, "after": after}


def let_worker_catch_up(stage):
    # A worker that reads its queue in order has seen every timer by the time it runs this.
    stage.ask("enqueue", "noop", [[1]])
    stage.wait_for("last", 120)
    # Dramatiq's has a second queue for timers, which it polls once a second.
    time.sleep(1.5)


def _warm_up(stage, timers=50):
    """Returns once the worker has run some timers, with the seconds that it took to enqueue one."""
    stage.ask("enqueue", "timer", [[_now_ms(), 1]])
    stage.wait_for("arrived")
    due = _now_ms() + 200
    spent = stage.ask("enqueue_at", "timer", [[due, due, timers]] * timers)
    stage.wait_for("arrived")
    return spent["seconds"] / timers


def tomorrow(count):
    """The due millisecond and the argument of each."""
    first = _now_ms() + _DAY_MS
    return [[first + n, ARGUMENT + n] for n in range(count)]


def _lateness(stage, timers):
    """Milliseconds from the due time to the task's first line. The `value` is the p99."""
    stage.start_worker()
    seconds_each = _warm_up(stage)
    # Time for the producer to enqueue them all, and for a worker that holds timers to fetch them.
    first = _now_ms() + 500 + math.ceil(2 * timers * seconds_each * 1000)
    dues = range(first, first + timers * _SPACING_MS, _SPACING_MS)
    stage.ask("enqueue_at", "timer", [[due, due, timers] for due in dues])
    if _now_ms() > first:
        raise TrialFailed("The first timer was due before the last was enqueued.")
    late = stage.wait_for("arrived")["lateness"]
    percentiles = statistics.quantiles(late, n=100, method="inclusive")
    return {"value": percentiles[98], "p50": percentiles[49], "least": min(late), "most": max(late)}


def _add_waiting_timers(stage, count):
    if stage.contender == OURS:
        stage.ask("call", "enqueue_spread", _now_ms() + _DAY_MS, ARGUMENT, count)
    else:
        stage.ask("enqueue_at", "noop", tomorrow(count))


def _now_ms():
    return int(time.time() * 1000)
