"""How many more jobs a child may claim, and what holds it up when it can claim none."""

import time
from collections.abc import Collection

from ...core.conf import get_config
from ...exceptions import DelayQError
from ..execution.connection_budget import connection_shortage
from ..execution.event_loop import EventLoop
from ..execution.thread_pool import ThreadPool
from ..reporting.reporter import Reporter
from ..runtime.config import STALL_AFTER, WorkerConfig
from ..runtime.service import Backoff
from ..runtime.shared_state import SharedState
from .prefetch import Prefetch
from .queue_poller import QueuePoller
from .recycling import RecyclingLimits

# Being busy counts as a stall once no job has finished for this long.
_LONG_JOBS = 60


class Capacity:
    def __init__(
        self,
        config: WorkerConfig,
        shared: SharedState,
        reporter: Reporter,
        executors: tuple[ThreadPool, EventLoop],
        pollers: Collection[QueuePoller],
    ) -> None:
        self.is_stopping = False
        self.free_indexes = list(range(config.capacity))  # into the shared state's arrays
        self.recycling = RecyclingLimits(config, shared, executors)
        self.prefetch = Prefetch(config.threads)
        self._is_isolated = config.isolated
        self._shared = shared
        self._reporter = reporter
        self._threads, self._loop = executors
        self._pollers = pollers
        self._supervisor_timeout = max(get_config().lease / 2, 0.5)
        self._supervisor_backoff = Backoff("claim jobs")
        self._last_free = time.monotonic()

    def load(self) -> int:
        return self._threads.load + self._loop.load

    def free(self) -> int:
        """The next job may be sync or async, so both executors need room for it."""
        return min(self._threads.free, self._loop.free)

    def room(self) -> int:
        """How many more jobs to claim now."""
        jobs_left = self.recycling.jobs_left
        if self.is_stopping or not jobs_left:
            return 0
        free, is_behind = self.free(), bool(self._reporter.stall_reason())
        # With no job and yet no room, something that a job left behind blocks the event loop.
        self._shared.set_held_up(is_behind or (free <= 0 and not self.load()))
        if is_behind or self._is_unsupervised():
            return 0
        if self._is_isolated:
            return 0 if self.load() else 1
        # Prefetched jobs would never leave an idle thread to a job that needs one.
        prefetch = 0 if any(poller.needs_idle for poller in self._pollers) else self.prefetch.count
        return max(0, min(free + prefetch, len(self.free_indexes), jobs_left))

    def stall_reason(self, now: float, last_finish: float) -> tuple[str, str]:
        """What keeps this process from claiming, and the queue if it concerns only one.

        The supervisor reports the reason if it lasts.
        """
        if cause := self._process_stall_reason(now, last_finish):
            return cause, ""
        for poller in () if self.is_stopping else self._pollers:
            if cause := poller.stall_reason:
                return cause, poller.claims.queue
        return "", ""

    def _process_stall_reason(self, now: float, last_finish: float) -> str:
        if self._is_unsupervised():
            if now - self._shared.last_supervised.value > STALL_AFTER:
                self._supervisor_backoff.failed(DelayQError("The supervisor is stopped or stuck."))
            return "its supervisor is stopped or stuck"
        self._supervisor_backoff.reset()
        if self.is_stopping:
            return ""
        blocked = "its event loop is blocked" if self._loop.is_blocked else ""
        if cause := self._reporter.stall_reason() or blocked or connection_shortage():
            return cause
        if self.free() > 0:
            self._last_free = now
        is_full = now - max(self._last_free, last_finish) > _LONG_JOBS
        if is_full and any(poller.due <= now for poller in self._pollers):
            return f"it has no room for more jobs, and none has finished for {_LONG_JOBS} s"
        return ""

    def _is_unsupervised(self) -> bool:
        """A suspended supervisor renews no lease, so other workers would take the jobs over."""
        return time.monotonic() - self._shared.last_supervised.value > self._supervisor_timeout
