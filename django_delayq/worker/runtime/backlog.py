"""Work that may block, taken off the threads that must not."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from .threads import vital_thread

_LIMIT = 1000


class Backlog:
    """Makes calls in order on a thread of its own. Whatever they raise is dropped."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.add = self._calls.put
        vital_thread(name, self._work)

    @property
    def is_long(self) -> bool:
        return self._calls.qsize() > _LIMIT

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the calls so far, and say whether they are done."""
        done = threading.Event()
        self.add(done.set)
        return done.wait(timeout)

    def close(self) -> None:
        """End the thread, after the calls so far."""
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            with suppress(BaseException):
                call()
