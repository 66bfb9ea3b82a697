"""Threads whose failure ends the process, which would otherwise only seem to be working."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from .errors import explain

logger = logging.getLogger("django_delayq.worker")

_LIMIT = 1000

T = TypeVar("T")


def critical_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a thread. If it fails the process ends, so that its jobs go to one that works."""

    def run() -> None:
        try:
            target()
        except BaseException as error:
            logger.critical("The thread %s failed, so this process ends. %s", name, explain(error))
            os._exit(os.EX_SOFTWARE)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


class SerialExecutor:
    """Makes calls in order on a thread of its own. Whatever they raise is dropped."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.add = self._calls.put
        critical_thread(name, self._work)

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


def drain(mailbox: SimpleQueue[T], timeout: float = 0) -> Iterator[T]:
    """Wait up to `timeout` for a first message, and go on until there is none left."""
    with suppress(Empty):
        yield mailbox.get(timeout=timeout)
        while True:
            yield mailbox.get_nowait()
