"""Sees to the chores that dependencies leave in Redis, when an exchange says that any is due."""

import threading
import time
from collections.abc import Callable
from functools import cached_property, partial

from ...core.job import State, StoredJob
from ...core.text import describe_error
from ...engine.dependencies import resolver
from ...exceptions import DelayQError
from ..execution import outcomes
from ..reporting.reporter import Reporter
from ..runtime.deadline import DeadlineCaller
from ..runtime.service import Backoff
from ..runtime.threads import SerialExecutor

# How long the last jobs' dependents may hold up a stop. Other workers can see to them too.
_LAST_CHORES = 0.5
_LAST_ROUND = 1


class DependencyResolver:
    """The work is on a thread of its own, since it can mean thousands of scripts."""

    def __init__(self, reporter: Reporter, on_done: Callable[[str], object]) -> None:
        self._reporter = reporter
        self._on_done = on_done
        self._caller = DeadlineCaller("delayq-prerequisites")
        self._lock = threading.Lock()
        self._is_closed = False
        # Those with a round that is waiting or going on, and whether another must follow it.
        self._queues: dict[str, bool] = {}
        self._backoff = Backoff("link jobs to their prerequisites", longest_pause=0.2)

    @property
    def is_busy(self) -> bool:
        with self._lock:
            return bool(self._queues)

    def wake(self, queue: str) -> None:
        with self._lock:
            if queue not in self._queues:
                self._rounds.add(partial(self._round, queue))
            self._queues[queue] = True

    def close(self) -> None:
        """Go on for a moment, and then finish the round, whose chores are held from others."""
        deadline = time.monotonic() + _LAST_CHORES
        while self.is_busy and (left := deadline - time.monotonic()) > 0:
            self._rounds.flush(left)
        self._is_closed = True
        if self.is_busy:
            self._rounds.flush(_LAST_ROUND)

    @cached_property
    def _rounds(self) -> SerialExecutor:
        return SerialExecutor("delayq-linker")

    def _round(self, queue: str) -> None:
        has_more = self._queues[queue] = False
        try:
            has_more = resolver.do_chores(
                queue, self._report_death, self._caller.call_with_deadline
            )
            self._backoff.reset()
        except Exception as error:
            time.sleep(self._backoff.failed(describe_error(error)))
        with self._lock:
            if (has_more or self._queues[queue]) and not self._is_closed:
                self._rounds.add(partial(self._round, queue))
            else:
                del self._queues[queue]
                # An exchange then learns when the next chore is due.
                self._on_done(queue)

    def _report_death(self, job: StoredJob, error: DelayQError) -> None:
        self._reporter.report([(outcomes.unretryable(job, error), State.DEAD)])
