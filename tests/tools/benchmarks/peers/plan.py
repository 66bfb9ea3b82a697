"""Which trials make each line, and in what order they run."""

import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tests.tools.benchmarks.peers import (
    callers,
    crashes,
    idle,
    rates,
    records,
    sizes,
    steady,
    timers,
)
from tests.tools.benchmarks.peers.contenders import CONTENDERS, ON_POSTGRES, ON_REDIS, OURS
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.targets import TARGETS

# No target needs these, and most are slow.
ON_REQUEST = ["sqlite", "quiet", "kill", "batches", "keyed", "memory"]
USUAL = [key for key in LINES if key not in ON_REQUEST]


class Effort(NamedTuple):
    rate_runs: int
    slow_runs: int
    turns: int  # of 100 calls
    seconds: float  # of a lean drain
    recorded_jobs: int  # ours; the database queues get a twentieth
    steady_jobs: int
    timed_timers: int
    our_timers: int
    peers_timers: int
    sized_jobs: int
    pruned_records: int
    idle_window: int  # a multiple of the longest pause between polls
    quiet_window: int
    patience: int


FULL = Effort(
    rate_runs=5,
    slow_runs=3,
    turns=15,
    seconds=1.5,
    recorded_jobs=50_000,
    steady_jobs=400,
    timed_timers=1000,
    our_timers=1_000_000,
    peers_timers=10_000,
    sized_jobs=10_000,
    pruned_records=200_000,
    idle_window=120,
    quiet_window=300,
    patience=100,
)
QUICK = Effort(
    rate_runs=1,
    slow_runs=1,
    turns=5,
    seconds=0.7,
    recorded_jobs=15_000,
    steady_jobs=200,
    timed_timers=300,
    our_timers=20_000,
    peers_timers=2_500,
    sized_jobs=2_500,
    pruned_records=15_000,
    idle_window=60,
    quiet_window=60,
    patience=45,
)

_SETTLING = 15
# A worker takes two minutes to find that its queues stay empty.
_SETTLING_MANY = 130
# Each run of the kill takes a Redis and a worker per contender, and all go at once.
_MOST_KILLS = 3
# The other peers' timers are so late that one short run shows it.
_PUNCTUAL = ["celery", "blitzq"]
# The others cannot be set to poll less without being later.
_QUIET = [OURS, "celery"]
_WITH_FUNCTIONS = [name for name in ON_REDIS if CONTENDERS[name].runs_functions]
_WITH_COROUTINES = [name for name in ON_REDIS if CONTENDERS[name].runs_coroutines]


class Trial(NamedTuple):
    key: str
    contender: str
    measure: Callable
    runs: int = 1


def chosen(keys, contenders):
    """The (line, contender) pairs to measure, with those that the lines' targets compare with."""
    pairs = {(key, name) for key in keys for name in contenders}
    for target in TARGETS:
        if target.key in keys:
            pairs |= {(target.rivals_key, name) for name in target.rivals if name in contenders}
    return pairs


class Plan:
    """Tells `record` each reading, as (line, contender, reading)."""

    def __init__(self, keys, contenders, effort, record):
        self._chosen = chosen(keys, contenders)
        self._effort = effort
        self._record = record
        self._failed = set()

    def run(self):
        for trials in self._drains(), self._enqueues(), self._steady_loads(), self._prunings():
            self._interleave(trials)
        with ExitStack() as stack:
            self._interleave(self._begin(self._callers(), stack))
        with ExitStack() as stack:
            # Counts and sizes do not depend on the machine's load, so these overlap.
            with ExitStack() as waiting:
                waits = self._begin(self._long_waits(), waiting)
                ours = self._begin(self._our_lateness(), stack)
                self._interleave(self._sizes())
                with ExitStack() as kills:
                    self._interleave(self._begin(self._kills(), kills))
                self._interleave(waits)
            self._interleave([*ours, *self._peers_lateness()])

    def _drains(self):
        effort = self._effort

        def sized(name, purpose, task=None, share=1):
            measure = partial(rates.drain, name, purpose, task=task)
            return rates.Sized(measure, effort.seconds * share)

        for name in ON_POSTGRES:
            jobs = effort.recorded_jobs // (1 if name == OURS else 20)
            measure = partial(rates.recorded_drain, name, jobs)
            yield Trial("default", name, measure, self._runs(name))
        measure = partial(rates.recorded_drain, OURS, effort.recorded_jobs, postgres=False)
        yield Trial("sqlite", OURS, measure, effort.rate_runs)
        yield Trial("limits", OURS, sized(OURS, "sync", "limited_noop"), effort.rate_runs)
        for name in _WITH_FUNCTIONS:
            yield Trial("drain", name, sized(name, "sync"), self._runs(name, "blitzq"))
        for name in _WITH_COROUTINES:
            yield Trial("async", name, sized(name, "async"), self._runs(name, "blitzq"))
        # No rival to the others, since the task takes a list and a crash loses it, but it is fast.
        yield Trial("batches", "vtasks", sized("vtasks", "batches", share=0.25), effort.slow_runs)

    def _enqueues(self):
        def sized(name, method, *setup):
            def measure(jobs):
                return rates.enqueue(name, method, jobs, *setup)

            return rates.Sized(measure, self._effort.seconds / 2)

        runs = self._effort.slow_runs
        for name in ON_REDIS:
            yield Trial("enqueue", name, sized(name, "enqueue"), self._runs(name, "huey"))
        for name in ON_REDIS:
            yield Trial("bulk", name, sized(name, "enqueue_many"), runs)
        # django-tasks-db has no bulk call.
        for name in OURS, "procrastinate":
            jobs = self._effort.recorded_jobs // 2
            measure = partial(rates.enqueue, name, "enqueue_many", jobs, "defaults", postgres=True)
            yield Trial("default-bulk", name, measure, runs)

    def _steady_loads(self):
        def trial(key, name, purpose, workers, runs=1):
            measure = partial(steady.cost, name, purpose, workers, self._effort.steady_jobs)
            return Trial(key, name, measure, runs)

        runs = self._effort.slow_runs
        yield trial("default-steady", OURS, "defaults", 1, runs)
        yield trial("default-steady-10", OURS, "defaults", 10, runs)
        yield trial("steady-10", OURS, "sync", 10, runs)
        yield trial("steady-10", "dramatiq", "sync", 10)
        for name in ON_REDIS:
            yield trial("steady", name, "sync", 1, runs if name in (OURS, "dramatiq") else 1)

    def _prunings(self):
        yield Trial("prune", OURS, partial(records.pruning, self._effort.pruned_records))

    def _callers(self):
        begins = {"checkout": callers.begin_checkouts, "default-enqueue": callers.begin_enqueues}
        for key, begin in begins.items():
            for name in ON_POSTGRES:
                yield Trial(key, name, partial(begin, contender=name), self._effort.turns)

    def _our_lateness(self):
        effort = self._effort
        counts = {"waiting": effort.our_timers, "timers": effort.timed_timers}
        begin = partial(timers.begin_among_waiting, **counts)
        yield Trial("lateness", OURS, begin, effort.slow_runs)

    def _peers_lateness(self):
        for name in ON_REDIS:
            if name != OURS:
                effort = self._effort if name in _PUNCTUAL else QUICK
                measure = partial(timers.lateness, name, effort.timed_timers)
                yield Trial("lateness", name, measure, effort.slow_runs)

    def _sizes(self):
        effort = self._effort
        for name in ON_POSTGRES:
            jobs = effort.sized_jobs * 2 if name == OURS else effort.sized_jobs // 2
            yield Trial("records", name, partial(records.bytes_per_job, name, jobs))
        for name in ON_REDIS:
            yield Trial("bytes", name, partial(sizes.per_ready_job, name, effort.sized_jobs))
            yield Trial("bytes-timer", name, partial(sizes.per_timer, name, effort.sized_jobs))
            count = effort.our_timers if name == OURS else effort.peers_timers
            yield Trial("memory", name, partial(timers.worker_growth, name, count))

    def _long_waits(self):
        effort = self._effort
        yield Trial("keyed", OURS, partial(sizes.begin_keyed, jobs=effort.sized_jobs))
        begin = partial(idle.begin_idling, settling=_SETTLING, window=effort.idle_window)
        many = partial(begin, contender=OURS, queues=200, settling=_SETTLING_MANY)
        yield Trial("idle-200", OURS, many)
        for name in ON_REDIS:
            yield Trial("idle", name, partial(begin, contender=name))
        for name in _QUIET:
            quiet = partial(begin, contender=name, purpose="quiet", window=effort.quiet_window)
            yield Trial("quiet", name, quiet)

    def _kills(self):
        begin = partial(crashes.begin_recovery, patience=self._effort.patience)
        for name in ON_REDIS * min(self._effort.slow_runs, _MOST_KILLS):
            yield Trial("kill", name, partial(begin, contender=name))

    def _runs(self, name, *rivals):
        """More for ours and for the peers that decide a target."""
        return self._effort.rate_runs if name in (OURS, *rivals) else self._effort.slow_runs

    def _interleave(self, trials):
        """Every trial runs once before any runs again, and the order turns round each time."""
        trials = list(trials)
        for run in range(max((trial.runs for trial in trials), default=0)):
            for trial in trials[:: -1 if run % 2 else 1]:
                if run < trial.runs and (reading := self._attempt(trial)):
                    self._record(trial.key, trial.contender, reading)

    def _begin(self, trials, stack):
        """For measures that put their stage on a stack, and return what takes the readings."""
        return [
            trial._replace(measure=measure)
            for trial in trials
            if (measure := self._attempt(trial, stack))
        ]

    def _attempt(self, trial, *arguments):
        """A failure is recorded, and ends only this contender's part in this line."""
        pair = trial.key, trial.contender
        if pair not in self._chosen or pair in self._failed:
            return None
        try:
            return trial.measure(*arguments)
        except Exception as error:
            traceback.print_exc(file=sys.stderr)
            self._failed.add(pair)
            self._record(*pair, {"value": None, "error": f"{type(error).__name__}: {error}"})
            return None
