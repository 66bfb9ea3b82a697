"""Slow jobs among no-ops on several workers, where prefetching could do harm."""

import random
import time
from contextlib import ExitStack, contextmanager

from django_delayq import get_queue
from tests.support.waiting import wait_for
from tests.tools.benchmarks import tasks
from tests.tools.benchmarks.scale import spans
from tests.tools.benchmarks.scale.spans import work
from tests.tools.benchmarks.scale.tables import Table, spread

_WORKERS, _THREADS = 3, 8
_SLOW = 0.05
_NOOPS, _SLOW_PER_THREAD = 3000, 3


def measure(rig, quick):
    yield _sharing(rig, waves=2 if quick else 7)
    yield _overtaking(rig, probes=5 if quick else 20)


def _sharing(rig, waves):
    slow = [_SLOW] * (_WORKERS * _THREADS * _SLOW_PER_THREAD)
    in_a_row = [0] * _NOOPS + slow
    idle, total, slow_part = ({"After the no-ops": [], "Among them": []} for _ in range(3))
    with _workers(rig) as pids:
        for _ in range(waves):
            shuffled = random.sample(in_a_row, len(in_a_row))
            for name, durations in zip(idle, (in_a_row, shuffled), strict=True):
                done = _wave(rig, durations)
                idle[name].append(spans.longest_idleness(done, pids) * 1000)
                total[name].append(_extent(done))
                slow_part[name].append(_extent([span for span in done if span.seconds]))
    return Table(
        "Jobs of 50 ms mixed with no-ops",
        f"{_WORKERS} lean workers with {_THREADS} threads each find {_NOOPS:,} no-ops and "
        f"{len(slow)} slow jobs, {waves} times. Shared evenly, the slow ones take "
        f"{_SLOW * _SLOW_PER_THREAD * 1000:.0f} ms.",
        ["The slow jobs come", "Longest a worker idles while a job waits", "Slow jobs", "All jobs"],
        [[name, *(spread(ms[name], "ms") for ms in (idle, slow_part, total))] for name in idle],
    )


def _overtaking(rig, probes):
    backlogs = {
        "No-ops": [0] * 8000 * probes,
        "One slow job in 20": ([0] * 19 + [_SLOW]) * 50 * probes,
        "Slow jobs": [_SLOW] * 100 * probes,
    }
    return Table(
        "A job of high priority behind a backlog",
        f"The same workers. From the call of `enqueue()` to the task's first line, {probes} times.",
        ["Backlog", "Wait"],
        [[name, spread(_waits(rig, jobs, probes), "ms", 1)] for name, jobs in backlogs.items()],
    )


@contextmanager
def _workers(rig):
    """Gives the ids of their processes, once each has run a job."""
    with rig.fresh(IMPORTS=[tasks.__name__, spans.__name__]), ExitStack() as workers:
        for _ in range(_WORKERS):
            workers.enter_context(rig.worker("--threads", str(_THREADS)))

        def all_at_work():
            pids = {span.pid for span in _wave(rig, [_SLOW] * _WORKERS * _THREADS * 2)}
            return len(pids) == _WORKERS and pids

        yield wait_for(all_at_work, 60)


def _release(durations):
    queue = get_queue("bench")
    queue.pause()
    work.enqueue_many((seconds,) for seconds in durations)
    queue.resume()


def _wave(rig, durations):
    rig.journal.path.unlink(missing_ok=True)
    _release(durations)
    return wait_for(lambda: len(done := spans.read(rig.journal)) == len(durations) and done, 60)


def _extent(done):
    return (max(span.ended for span in done) - min(span.began for span in done)) * 1000


def _waits(rig, backlog, probes):
    urgent, called = tasks.stamp.using(priority="high"), {}
    with _workers(rig):
        _release(backlog)
        for _ in range(probes):
            # At no fixed beat, which could fall in step with the slow jobs.
            time.sleep(random.uniform(0.01, 0.04))
            now = time.time()
            called[urgent.enqueue().id] = now
        assert get_queue("bench").stats().ready > probes, "The backlog ran out."
        stamps = rig.entries("stamp", probes)
    return [(stamp["time"] - called[stamp["id"]]) * 1000 for stamp in stamps]
