"""Runs `def` tasks on a pool of threads."""

import asyncio
import ctypes
import threading
import time
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

from ..runtime.logs import logger, release_logging_locks
from ..runtime.threads import critical_thread
from .attempt import Attempt, Interruption
from .executor import Executor
from .forks import exit_if_fork
from .invoke import call
from .job_connections import ThreadDatabases
from .watchdog import Watchdog

_CLOSE_DATABASES_AFTER = 5


class ThreadPool(Executor):
    def __init__(self, size: int, watchdog: Watchdog, on_finish: Callable[[Attempt], None]) -> None:
        super().__init__(size, watchdog, on_finish)
        self._started = 0
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._is_waking = False

    def submit(self, attempts: list[Attempt]) -> None:
        super().submit(attempts)
        # With a thread for each, start now: an attempt that is left staged may be handed back.
        if self.load <= self.size:
            self.start_staged()

    def waiting_since(self) -> float | None:
        since = super().waiting_since()
        # With a thread for each, an attempt waits only for the GIL.
        return since if self.load > self.size or self._staged else None

    def _wake(self) -> None:
        while self._started < min(self.size, self.load):
            self._started += 1
            critical_thread(f"delayq-{self._started}", self._work)
        self._wake_one()

    def _wake_one(self) -> None:
        """Wakes one thread, which wakes the next. Waking them all costs more than a short job."""
        if not self._is_waking:
            self._is_waking = True
            self._wakeups.put(None)

    def _work(self) -> None:
        databases = ThreadDatabases()
        while True:
            try:
                self._wakeups.get(timeout=_CLOSE_DATABASES_AFTER if databases.any_open else None)
            except Empty:
                databases.close()
                continue
            self._is_waking = False
            while attempt := self._take():
                if self._inbox:
                    self._wake_one()
                # An empty context has no language, time zone or context variable of an earlier job.
                Context().run(self._run, attempt, databases)
                self._finish(attempt)
                if attempt.has_left_loop_running:
                    databases.close()
                    self._replace_thread(attempt)
                    return
                # A task may have set an event loop for this thread, and even closed it.
                asyncio.set_event_loop(None)

    def _replace_thread(self, attempt: Attempt) -> None:
        """Start a clean thread for the jobs that this process has claimed before it retires."""
        logger.warning(
            "%s %s left an event loop running, so its process is recycled. Stop the loop before "
            "the task returns, as `with sync_playwright():` does.",
            attempt.job.task,
            attempt.job.id,
        )
        critical_thread(threading.current_thread().name, self._work)
        self._wake_one()

    def _run(self, attempt: Attempt, databases: ThreadDatabases) -> None:
        trigger = _Trigger(attempt, self._watchdog)
        if not attempt.begin(self._watchdog, trigger.pull):
            return
        result = _NO_RESULT
        try:
            try:
                trigger.arm()
                result = call(attempt)
            finally:
                trigger.disarm()
        except BaseException as error:
            exit_if_fork(error)
            # An interruption that lands just after the task has returned is too late to count.
            if result is _NO_RESULT:
                attempt.fail(error)
        exit_if_fork()
        if attempt.interruption:
            # The exception may have been raised anywhere, even in the middle of a library's code.
            release_logging_locks()
            databases.close()
        left_open = databases.clean_up()
        if result is _NO_RESULT:
            return
        if left_open:
            attempt.fail(left_open)
        else:
            attempt.succeed(result)


_NO_RESULT: Any = object()


class _Trigger:
    """Raises an exception in the thread that created it, at most once and only while armed.

    Whoever pops the single charge wins. That needs no lock, which the exception could leave held.
    """

    __slots__ = ("_attempt", "_charge", "_fired", "_thread", "_watchdog")

    def __init__(self, attempt: Attempt, watchdog: Watchdog) -> None:
        self._attempt = attempt
        self._watchdog = watchdog
        self._thread = threading.get_ident()
        self._charge: list[bool] = []
        self._fired = False

    def arm(self) -> None:
        self._charge.append(True)

    def pull(self, interruption: Interruption) -> None:
        if self._take_charge():
            self._watchdog.reached(self._attempt, interruption)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread), ctypes.py_object(interruption)
            )
            self._fired = True

    def disarm(self) -> None:
        if self._take_charge():
            return
        # The exception has been raised or is about to be. Wait, so that it cannot be raised later.
        while not self._fired:
            time.sleep(0.001)
        for _ in range(2):
            time.sleep(0)

    def _take_charge(self) -> bool:
        try:
            return self._charge.pop()
        except IndexError:
            return False
