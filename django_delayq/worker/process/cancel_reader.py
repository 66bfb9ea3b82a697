"""Learns from Redis which of this process's jobs were cancelled while they ran."""

import math
from collections.abc import Callable

from ...broker import get_store
from ..execution.watchdog import Watchdog
from ..runtime.service import Backoff, Service


class CancelReader(Service):
    """Asks Redis only after a wake-up, and only once the process has a job."""

    def __init__(self, owner: str, watchdog: Watchdog, count_jobs: Callable[[], int]) -> None:
        super().__init__("cancels", Backoff("read which running jobs were cancelled", 0.5))
        self._owner = owner
        self._watchdog = watchdog
        self._count_jobs = count_jobs
        self._unread: set[str] = set()

    def wake_queue(self, queue: str) -> None:
        self._unread.add(queue)
        self.catch_up()

    def catch_up(self) -> None:
        """Call this after a claim too, since a cancel's wake-up can overtake the claim's reply."""
        if self._unread and self._count_jobs():
            self.wake()

    def run_once(self) -> float:
        for queue in self._unread.copy():
            self._unread.remove(queue)
            try:
                self._watchdog.set_cancels(queue, get_store(queue).cancels(self._owner))
            except Exception:
                self._unread.add(queue)
                raise
        return math.inf
