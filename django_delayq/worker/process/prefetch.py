"""How many jobs a child claims beyond those it can run, and when it hands them back."""

import math

from ..execution.executor import Executor
from ..runtime.config import MAX_PREFETCH

_SECONDS_AHEAD = 0.02
# For longer jobs, saving a round trip is not worth keeping them from idle workers.
_SHORT_JOB = 0.005
_STUCK_AFTER = 2 * _SHORT_JOB
_LONGEST_HOLD = 0.1


class Prefetch:
    """Sizes the prefetch by recent jobs' durations. It is zero until a job has finished."""

    def __init__(self, threads: int) -> None:
        self._ahead = _SECONDS_AHEAD * threads
        self._mean = math.inf

    @property
    def count(self) -> int:
        return 0 if self._mean > _SHORT_JOB else int(min(self._ahead / self._mean, MAX_PREFETCH))

    def observe(self, duration: float | None) -> None:
        """`duration` is None for a job that was handed back, because it had waited too long."""
        if duration is None:
            self.forget()
            return
        duration, mean = duration or 1e-6, self._mean
        self._mean = duration if mean == math.inf else mean + (duration - mean) / 16

    def forget(self) -> None:
        self._mean = math.inf


def hand_back_at(executor: Executor, now: float) -> float:
    """When to hand back the waiting attempts, unless one begins first. Infinity if none waits."""
    since = executor.waiting_since()
    if since is None:
        return math.inf
    # With room to spare, they wait only for the GIL.
    moved = max(since, executor.last_began) if executor.is_full else now
    return min(moved + _STUCK_AFTER, since + _LONGEST_HOLD)


def is_overdue(executor: Executor, now: float) -> bool:
    """Whether an attempt has waited too long to begin, whatever it waits for."""
    since = executor.waiting_since()
    return since is not None and now >= since + _LONGEST_HOLD
