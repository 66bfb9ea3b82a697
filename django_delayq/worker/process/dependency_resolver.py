"""Works off chores, the pending dependency updates in Redis, when an exchange reports any."""

import math
import threading
import time
from collections.abc import Callable

from ...core.job import State, StoredJob
from ...engine.dependencies import resolver
from ...exceptions import DelayQError
from ..execution import outcomes
from ..reporting.reporter import Reporter
from ..runtime.deadline import DeadlineCaller
from ..runtime.service import Backoff, Service

# How long the last jobs' dependents may hold up a stop. Other workers can handle them too.
_LAST_CHORES = 0.5
_LAST_PASS = 1


class DependencyResolver(Service):
    """Has its own thread, since one job's dependents can take thousands of scripts."""

    def __init__(self, reporter: Reporter, on_done: Callable[[str], object]) -> None:
        super().__init__("dependencies", Backoff("link jobs to their prerequisites", 0.2))
        self._reporter = reporter
        self._on_done = on_done
        self._caller = DeadlineCaller("delayq-prerequisites")
        self._lock = threading.Lock()
        # The queues in order of their turns, and whether each needs a turn after the current one.
        self._queues: dict[str, bool] = {}

    @property
    def is_busy(self) -> bool:
        with self._lock:
            return bool(self._queues)

    def wake_queue(self, queue: str) -> None:
        with self._lock:
            if queue not in self._queues:
                self.wake()
            self._queues[queue] = True

    def close(self) -> None:
        """Go on for a moment. Then finish the current pass, whose chores are locked meanwhile."""
        deadline = time.monotonic() + _LAST_CHORES
        while self.is_busy and (left := deadline - time.monotonic()) > 0:
            self.flush(left)
        super().close()
        if self.is_busy:
            self.join(_LAST_PASS)

    def run_once(self) -> float:
        with self._lock:
            if (queue := next(iter(self._queues), None)) is None:
                return math.inf
            has_more = self._queues[queue] = False
        try:
            call = self._caller.call_with_deadline
            has_more = resolver.do_chores(queue, self._report_death, call)
        except Exception as error:
            self.closed.wait(self.backoff.failed(error))
        with self._lock:
            if self._queues.pop(queue) or has_more:
                self._queues[queue] = True
            else:
                # The exchange that follows learns when the next chore is due.
                self._on_done(queue)
            return 0 if self._queues else math.inf

    def _report_death(self, job: StoredJob, error: DelayQError) -> None:
        self._reporter.report([(outcomes.unretryable(job, error), State.DEAD)])
