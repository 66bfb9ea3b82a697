"""The base of the worker's background services, and the back-off that follows a failure."""

import logging
import math
import random
import threading
import time
from abc import ABC, abstractmethod

from django.db import reset_queries

from .db_connections import close_databases
from .errors import explain, is_outage
from .logs import logger
from .threads import critical_thread

_FIRST_PAUSE = 0.05
_IDLE_SECONDS = 5


class Service(ABC):
    """Background work on a thread of its own. A subclass implements `run_once`, which is one pass.

    After a pass that raises, the service backs off and tries again. When idle, it closes its
    database connections, and if no pass is scheduled it also ends its thread until `wake`.
    """

    is_critical = False  # if set, a pass that raises ends the process
    batching_delay = 0.0  # waited after each sleep, so that one pass handles many wake-ups

    def __init__(self, name: str, backoff: "Backoff | None" = None) -> None:
        self.name = name
        self.backoff = backoff or Backoff(f"run {name}")
        self.closed = threading.Event()
        self._woken = threading.Event()
        self._flushes: list[threading.Event] = []
        self._thread: threading.Thread | None = None
        self._thread_lock = threading.Lock()

    @abstractmethod
    def run_once(self) -> float:
        """Make one pass, and return the seconds until the next, or infinity to wait for `wake`.

        A pass that handles an error itself reports it to `self.backoff.failed`.
        """

    def start(self, delay: float = 0) -> None:
        with self._thread_lock:
            if self._thread is None and not self.closed.is_set():
                self._thread = critical_thread(f"delayq-{self.name}", lambda: self._run(delay))

    def wake(self) -> None:
        """Ask for a pass, from any thread. This does not cut a back-off short."""
        self._woken.set()
        self.start()

    def flush(self, timeout: float) -> None:
        """Wait for a pass that starts after this call, whether it succeeds or fails."""
        self._flushes.append(done := threading.Event())
        self.wake()
        done.wait(timeout)

    def close(self) -> None:
        """Stop for good after the current pass, without waiting for it."""
        self.closed.set()
        self._woken.set()

    def join(self, timeout: float | None = None) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def clean_up(self) -> None:
        """Called on the service's thread as that ends."""
        close_databases()

    def _run(self, delay: float) -> None:
        while self._sleep(delay):
            self._woken.clear()
            flushes = [self._flushes.pop() for _ in range(len(self._flushes))]
            failures, pause = self.backoff.failures, 0.0
            try:
                delay = self.run_once()
            except Exception as error:
                if self.is_critical:
                    raise
                close_databases()
                delay, pause = 0, self.backoff.failed(error)
            if self.backoff.failures == failures and not self.closed.is_set():
                self.backoff.reset()
            reset_queries()
            for done in flushes:
                done.set()
            self.closed.wait(pause)
        self.clean_up()

    def _sleep(self, delay: float) -> bool:
        """Wait until the next pass is due. Returns False if the thread should end instead."""
        if delay > 0 and not self.closed.is_set():
            if not self._woken.wait(min(delay, _IDLE_SECONDS)) and delay > _IDLE_SECONDS:
                close_databases()
                with self._thread_lock:
                    if delay == math.inf and not self._woken.is_set():
                        self._thread = None
                        return False
                self._woken.wait(min(delay - _IDLE_SECONDS, threading.TIMEOUT_MAX))
            self.closed.wait(self.batching_delay)
        return not self.closed.is_set()


class Backoff:
    """Growing pauses between tries. A streak of failures is logged as it starts and as it ends."""

    def __init__(
        self, activity: str, longest_pause: float = 2, level: int = logging.WARNING
    ) -> None:
        self.failures = 0  # in this streak
        self.reason = ""  # of the streak's last failure
        self._activity = activity
        self._longest_pause = longest_pause
        self._level = level
        self._since = 0.0
        self._has_logged_bug = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since if self.failures else 0

    def failed(self, error: Exception) -> float:
        """Record a failure, and return the seconds to wait before the next try."""
        self.reason, is_bug = explain(error), not is_outage(error)
        if not self.failures or (is_bug and not self._has_logged_bug):
            level = logging.ERROR if is_bug else self._level
            logger.log(level, "Cannot %s, and will keep trying. %s", self._activity, self.reason)
        self._has_logged_bug |= is_bug
        self._since = self._since if self.failures else time.monotonic()
        pause = min(_FIRST_PAUSE * 2.0 ** min(self.failures, 20), self._longest_pause)
        self.failures += 1
        return pause * random.uniform(0.5, 1)

    def reset(self) -> None:
        if self.failures:
            level = min(self._level, logging.INFO)
            logger.log(level, "Can %s again, after %.1f s.", self._activity, self.seconds)
            self.failures, self.reason, self._has_logged_bug = 0, "", False
