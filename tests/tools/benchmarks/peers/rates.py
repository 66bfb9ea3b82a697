"""Drains and enqueues. Each returns its `value` in jobs a second, and CPU microseconds per job."""

import time

from tests.support.waiting import wait_for
from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.peers.processes import cpu_seconds
from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

# Typical of a primary key.
ARGUMENT = 500_000

_TASKS = {"sync": "noop", "async": "async_noop", "batches": "batch_noop"}


class Sized:
    """A measure that is given as many jobs as keep its contender busy for `seconds`."""

    def __init__(self, measure, seconds):
        self._measure = measure
        self._seconds = seconds
        self._rate = None

    def __call__(self):
        if self._rate is None:
            self._rate = self._pilot()
        reading = self._measure(max(round(self._rate * self._seconds), 200))
        self._rate = reading["value"]
        return reading

    def _pilot(self):
        jobs = 300
        while jobs / (rate := self._measure(jobs)["value"]) < self._seconds / 20:
            jobs = max(round(rate * self._seconds / 10), jobs * 2)
        return rate


def drain(contender, purpose, jobs):
    """From the start of the first waiting job to the start of the last."""
    with Stage(contender, purpose) as stage:
        stage.ask("enqueue_many", _TASKS[purpose], [[jobs]] * jobs)
        stage.start_worker()
        first, before = stage.wait_for("first"), _cpu_seconds(stage)
        last = stage.wait_for("last")
        return _reading(stage, jobs, last["time"] - first["time"], before)


def audited_drain(postgres, jobs):
    """At default settings, until the last record is stored, the events of the enqueues included."""
    with Stage(OURS, "defaults", postgres) as stage:
        stage.ask("enqueue_many", "noop", [[jobs]] * jobs)
        reads = _stream_reads(stage)
        stage.start_worker()
        # The supervisor stores events while its child is still loading, and that time must count.
        while not stage.notes("first") and _stream_reads(stage) == reads:
            if stage.worker.has_ended():
                raise TrialFailed(f"The worker ended:\n{stage.worker.output}")
            time.sleep(0.005)
        start, before = time.time(), _cpu_seconds(stage)
        start = min(start, stage.wait_for("first")["time"])
        stage.wait_for("last")
        wait_for(
            lambda: stage.ask("call", "succeeded_records") == jobs,
            120,
            lambda: f"records are missing. The worker says:\n{stage.worker.output}",
        )
        return _reading(stage, jobs, time.time() - start, before)


def enqueue(contender, method, jobs, purpose="sync", postgres=False):
    """By one thread with no worker, once it has connected and loaded its scripts."""
    with Stage(contender, purpose, postgres) as stage:
        stage.ask(method, "noop", [[ARGUMENT]] * 50)
        before = stage.redis_cpu_seconds()
        spent = stage.ask(method, "noop", [[ARGUMENT + n] for n in range(jobs)])
        return {
            "value": jobs / spent["seconds"],
            "jobs": jobs,
            "cpu": spent["cpu"] / jobs * 1e6,
            "redis_cpu": (stage.redis_cpu_seconds() - before) / jobs * 1e6,
        }


def _stream_reads(stage):
    calls = stage.redis_calls()
    return calls.get("xrange", 0) + calls.get("xread", 0)


def _cpu_seconds(stage):
    seconds = {"cpu": stage.worker.cpu_seconds(), "redis_cpu": stage.redis_cpu_seconds()}
    if stage.postgres:
        seconds["database_cpu"] = cpu_seconds(stage.postgres.process.pid)
    return seconds


def _reading(stage, jobs, seconds, before):
    spent = {name: (now - before[name]) / jobs * 1e6 for name, now in _cpu_seconds(stage).items()}
    return {"value": jobs / seconds, "jobs": jobs, **spent}
