"""A pool of threads that query the database, kept small since each holds connections."""

import threading
import time
from collections import deque
from collections.abc import Callable

from ..runtime.db_connections import close_databases
from ..runtime.threads import critical_thread

_SLOW_CALL = 0.05
# How long the last thread stays, with its connections open.
IDLE_SECONDS = 5


class SpareThreads:
    """One thread makes all the calls while they are quick. A slow call holds up no other."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._calls: deque[Callable[[], object]] = deque()
        self._busy_since: dict[object, float] = {}
        self._idle = 0

    def add(self, call: Callable[[], object]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify()
        self.grow()

    def grow(self) -> None:
        """Add a thread if a call waits behind slow ones. Call this often while one may wait."""
        with self._changed:
            slow = time.monotonic() - _SLOW_CALL
            if self._calls and not self._idle and all(t < slow for t in self._busy_since.values()):
                thread = object()
                self._busy_since[thread] = time.monotonic()
                critical_thread(self._name, lambda: self._work(thread))

    def _work(self, thread: object) -> None:
        while call := self._next_call(thread):
            call()
        close_databases()

    def _next_call(self, thread: object) -> Callable[[], object] | None:
        with self._changed:
            del self._busy_since[thread]
            if not self._calls and not self._idle:
                self._idle += 1
                self._changed.wait_for(lambda: self._calls, IDLE_SECONDS)
                self._idle -= 1
            if not self._calls:
                return None
            self._busy_since[thread] = time.monotonic()
            return self._calls.popleft()
