"""Runs `def` tasks on a pool of threads."""

import ctypes
import threading
import time
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from queue import Empty
from types import CoroutineType
from typing import Any

from asgiref.sync import async_to_sync

from ..signals import job_started
from .atomic import run_once
from .attempt import Attempt, Interruption
from .databases import ThreadDatabases
from .executor import Executor
from .fatal import vital_thread
from .forks import exit_if_fork
from .logs import release_logging_locks
from .watchdog import Watchdog

_CLOSE_DATABASES_AFTER = 5


class ThreadPool(Executor):
    def __init__(self, size: int, watchdog: Watchdog, on_finish: Callable[[Attempt], None]) -> None:
        super().__init__(size, watchdog, on_finish)
        self._started = 0

    def waiting_since(self) -> float | None:
        since = super().waiting_since()
        # With a thread for each, an attempt waits only for the GIL.
        return since if self.load > self.size else None

    def _wake(self) -> None:
        while self._started < min(self.size, self.load):
            self._started += 1
            vital_thread(f"delayq-{self._started}", self._work)

    def _work(self) -> None:
        databases = ThreadDatabases()
        while True:
            try:
                attempt = self._inbox.get(
                    timeout=_CLOSE_DATABASES_AFTER if databases.any_open else None
                )
            except Empty:
                databases.close()
                continue
            # An empty context has no language, time zone or context variable of an earlier job.
            Context().run(self._run, attempt, databases)
            self._finish(attempt)
            del attempt

    def _run(self, attempt: Attempt, databases: ThreadDatabases) -> None:
        trigger = _Trigger(attempt, self._watchdog)
        if not attempt.begin(self._watchdog, trigger.pull):
            return
        result = _NO_RESULT
        try:
            try:
                trigger.arm()
                result = _call(attempt)
            finally:
                trigger.disarm()
        except BaseException as error:
            exit_if_fork(error)
            # An interruption that lands just after the task has returned is too late to count.
            if result is _NO_RESULT:
                attempt.fail(error)
        exit_if_fork()
        if attempt.interruption:
            # It may have landed anywhere, also in the middle of a library's own business.
            release_logging_locks()
            databases.close()
        left_open = databases.tidy()
        if result is _NO_RESULT:
            return
        if left_open:
            attempt.fail(left_open)
        else:
            attempt.succeed(result)


_NO_RESULT: Any = object()


def _call(attempt: Attempt) -> Any:
    if job_started.receivers:
        attempt.announce_start()
    if alias := attempt.options.atomic:
        return run_once(attempt.job, alias, partial(_call_task, attempt))
    return _call_task(attempt)


def _call_task(attempt: Attempt) -> Any:
    args, kwargs, _ = attempt.call
    result = attempt.declaration.function(*args, **kwargs)
    # An async function under a plain decorator looks like a sync one until it is called.
    return async_to_sync(_await)(result) if type(result) is CoroutineType else result


async def _await(coroutine: Coroutine[Any, Any, Any]) -> Any:
    return await coroutine


class _Trigger:
    """Raises an exception in the thread that made it, at most once and only while it is armed.

    Whoever pops the one charge has won, which needs no lock that the exception could strand.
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
        # The exception is on its way unless it has landed already. It must not land any later.
        while not self._fired:
            time.sleep(0.001)
        for _ in range(2):
            time.sleep(0)

    def _take_charge(self) -> bool:
        try:
            return self._charge.pop()
        except IndexError:
            return False
