"""Which trials make each row, and in what order they run."""

import sys
import traceback
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tests.tools.benchmarks.peers import rates, sizes, timers, vigils
from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS

ROWS = [
    "drain",
    "audit",
    "async",
    "enqueue",
    "bulk",
    "lateness",
    "bytes",
    "keyed",
    "memory",
    "idle",
    "kill",
]


class Effort(NamedTuple):
    rate_runs: int
    slow_runs: int
    seconds: float
    audited_jobs: int
    timed_timers: int
    our_timers: int
    peers_timers: int
    sized_jobs: int
    idle_window: int
    patience: int


# The idle window is as long as the longest pause that a contender is given.
FULL = Effort(
    rate_runs=5,
    slow_runs=3,
    seconds=1.5,
    audited_jobs=30_000,
    timed_timers=1000,
    our_timers=1_000_000,
    peers_timers=10_000,
    sized_jobs=10_000,
    idle_window=300,
    patience=100,
)
QUICK = Effort(
    rate_runs=1,
    slow_runs=1,
    seconds=0.7,
    audited_jobs=5_000,
    timed_timers=300,
    our_timers=20_000,
    peers_timers=2_500,
    sized_jobs=2_500,
    idle_window=30,
    patience=45,
)

_SETTLING = 15
# Each run of the kill takes a Redis and a worker per contender, and all go at once.
_MOST_KILLS = 3
# The others poll for timers. They are a second late, and cannot be quieter without being later.
_PUNCTUAL = [OURS, "celery"]


class Programme:
    """Tells `record` each reading, as (line, contender, reading)."""

    def __init__(self, rows, contenders, effort, record):
        self._rows = rows
        self._contenders = contenders
        self._effort = effort
        self._record = record
        self._failed = set()

    def run(self):
        effort = self._effort
        self._interleave(self._drains(), effort.rate_runs)
        self._interleave(self._enqueues(), effort.rate_runs)
        with ExitStack() as stack:
            self._interleave(self._lateness(stack, _PUNCTUAL), effort.slow_runs)
            self._interleave(self._lateness(stack, CONTENDERS.keys() - _PUNCTUAL), 1)
        self._interleave(self._sizes(), 1)
        with ExitStack() as stack:
            waits = self._begin(self._long_waits(), stack)
            with ExitStack() as kills:
                trials = list(self._kills()) * min(effort.slow_runs, _MOST_KILLS)
                self._interleave(self._begin(trials, kills), 1)
            self._interleave(waits, 1)

    def _drains(self):
        def sized(measure, *arguments, share=1):
            return rates.Sized(partial(measure, *arguments), self._effort.seconds * share)

        for name in self._in("drain"):
            yield "drain", name, sized(rates.drain, name, "sync")
        # No rival to the others, since the task takes a list and a crash loses it, but it is fast.
        for name in self._in("drain", among=["vtasks"]):
            yield "batches", name, sized(rates.drain, name, "batches", share=0.25)
        audited = partial(rates.audited_drain, jobs=self._effort.audited_jobs)
        for name in self._in("audit", among=[OURS]):
            yield "audit-sqlite", name, partial(audited, postgres=False)
            yield "audit-postgres", name, partial(audited, postgres=True)
        for name in self._in("async"):
            if CONTENDERS[name].runs_coroutines:
                yield "async", name, sized(rates.drain, name, "async")

    def _enqueues(self):
        for row, method in (("enqueue", "enqueue"), ("bulk", "enqueue_many")):
            for name in self._in(row):
                measure = partial(rates.enqueue, name, method)
                yield row, name, rates.Sized(measure, self._effort.seconds * 2 / 3)

    def _lateness(self, stack, among):
        count = self._effort.timed_timers
        for name in self._in("lateness", among):
            if name == OURS:
                yield "lateness", name, timers.Crowded(stack, self._effort.our_timers, count)
            else:
                yield "lateness", name, partial(timers.lateness, name, count)

    def _sizes(self):
        effort = self._effort
        for name in self._in("bytes"):
            yield "bytes", name, partial(sizes.per_ready_job, name, effort.sized_jobs)
            yield "bytes-timer", name, partial(sizes.per_timer, name, effort.sized_jobs)
        for name in self._in("memory"):
            count = effort.our_timers if name == OURS else effort.peers_timers
            yield "memory", name, partial(timers.worker_growth, name, count)

    def _long_waits(self):
        for name in self._in("keyed", among=[OURS]):
            yield "bytes-keyed", name, partial(sizes.begin_keyed, jobs=self._effort.sized_jobs)
        idle = partial(vigils.begin_idling, settling=_SETTLING, window=self._effort.idle_window)
        for name in self._in("idle"):
            yield "idle", name, partial(idle, contender=name, purpose="defaults")
        for name in self._in("idle", among=_PUNCTUAL):
            yield "idle-quiet", name, partial(idle, contender=name, purpose="quiet")

    def _kills(self):
        recover = partial(vigils.begin_recovery, patience=self._effort.patience)
        for name in self._in("kill"):
            yield "kill", name, partial(recover, contender=name)

    def _in(self, row, among=CONTENDERS):
        return [name for name in self._contenders if name in among and row in self._rows]

    def _interleave(self, trials, runs):
        """Every trial runs once before any runs again, and the order turns round each time."""
        trials = list(trials)
        for _ in range(runs):
            for line, name, trial in trials:
                if reading := self._attempt(line, name, trial):
                    self._record(line, name, reading)
            trials.reverse()

    def _begin(self, trials, stack):
        return [
            (line, name, finish)
            for line, name, begin in trials
            if (finish := self._attempt(line, name, partial(begin, stack)))
        ]

    def _attempt(self, line, name, function):
        """A failure is recorded, and ends only this contender's part in this line."""
        if (line, name) in self._failed:
            return None
        try:
            return function()
        except Exception as error:
            traceback.print_exc(file=sys.stderr)
            self._failed.add((line, name))
            self._record(line, name, {"value": None, "error": f"{type(error).__name__}: {error}"})
            return None
