"""Drains and enqueues. Each returns its `value` in jobs a second, and CPU microseconds per job."""

import time

from tests.tools.benchmarks.peers.contenders import CONTENDERS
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


def drain(contender, purpose, jobs, task=None):
    """From the start of the first waiting job to the start of the last."""
    with Stage(contender, purpose) as stage:
        stage.ask("enqueue_many", task or _TASKS[purpose], [[jobs]] * jobs)
        stage.start_worker()
        first, before = stage.wait_for("first"), stage.cpu_by_part()
        last = stage.wait_for("last")
        return _reading(stage, jobs, last["time"] - first["time"], before)


def recorded_drain(contender, jobs, postgres=True):
    """Until the last record is stored. Ours must also store the events of the enqueues."""
    with Stage(contender, "defaults", postgres) as stage:
        stage.ask("enqueue_many", "noop", [[jobs]] * jobs)
        if CONTENDERS[contender].in_database:
            # Its claims need the statistics that autovacuum would soon gather.
            stage.sql("ANALYZE")
        reads = _stream_reads(stage)
        for _ in range(CONTENDERS[contender].workers):
            stage.start_worker()
        # Our supervisor stores events while its child is still loading, and that time must count.
        while not stage.notes("first") and _stream_reads(stage) == reads:
            if stage.worker.has_ended():
                raise TrialFailed(f"The worker ended:\n{stage.worker.output}")
            time.sleep(0.005)
        start, before = time.time(), stage.cpu_by_part()
        start = min(start, stage.wait_for("first")["time"])
        stage.wait_for_records(jobs)
        return _reading(stage, jobs, time.time() - start, before)


def enqueue(contender, method, jobs, purpose="sync", postgres=False):
    """By one thread with no worker, once it has connected and loaded its scripts."""
    with Stage(contender, purpose, postgres) as stage:
        stage.ask(method, "noop", [[ARGUMENT]] * 50)
        before = stage.cpu_by_part()
        spent = stage.ask(method, "noop", [[ARGUMENT + n] for n in range(jobs)])
        return _reading(stage, jobs, spent["seconds"], before) | {"cpu": spent["cpu"] / jobs * 1e6}


def _stream_reads(stage):
    calls = stage.redis_calls()
    return calls.get("xrange", 0) + calls.get("xread", 0)


def _reading(stage, jobs, seconds, before):
    return {"value": jobs / seconds, "jobs": jobs, **stage.cpu_per_job(before, jobs)}
