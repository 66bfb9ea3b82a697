"""A circuit breaker, so that callers who can use the outbox do not wait for a silent Redis."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...exceptions import BrokerError, BrokerUnavailable
from .topology import Argument

# A quicker failure, such as a refused connection, is cheap to retry and opens no breaker.
_SLOW_SECONDS = 0.1


class Breaker:
    """After a slow failure, calls fail at once until a thread finds that Redis answers again."""

    def __init__(self, run: Callable[..., Any], shard_of: Callable[[str], str]) -> None:
        self._run = run
        self._shard_of = shard_of
        self._lock = threading.Lock()
        self._reason = ""
        self._open_in: dict[str, int] = {}  # shard -> pid, since the thread does not survive a fork

    def is_open(self, queue: str) -> bool:
        return bool(self._open_in) and self._open_in.get(self._shard_of(queue)) == os.getpid()

    def run(
        self, name: str, queue: str, *arguments: Argument, client_name: str | None = None
    ) -> Any:
        if self.is_open(queue):
            raise BrokerUnavailable(self._reason)
        started = time.monotonic()
        try:
            return self._run(name, queue, *arguments, client_name=client_name)
        except BrokerUnavailable as error:
            if time.monotonic() - started >= _SLOW_SECONDS:
                self._open(queue, str(error))
            raise

    def _open(self, queue: str, reason: str) -> None:
        # The thread that holds the lock is already opening the breaker.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if not self.is_open(queue):
                self._reason, self._open_in[self._shard_of(queue)] = reason, os.getpid()
                threading.Thread(
                    target=self._watch, args=(queue,), name="delayq-breaker", daemon=True
                ).start()
        except RuntimeError:
            # No thread can start, as when the interpreter is shutting down.
            self._open_in.pop(self._shard_of(queue), None)
        finally:
            self._lock.release()

    def _watch(self, queue: str) -> None:
        try:
            while True:
                started = time.monotonic()
                with suppress(BrokerError):
                    self._run("read_clock", queue)
                    return
                if time.monotonic() - started < _SLOW_SECONDS:
                    return
        finally:
            self._open_in.pop(self._shard_of(queue), None)
