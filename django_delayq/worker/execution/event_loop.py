"""Runs `async def` tasks on an event loop."""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, async_to_sync, sync_to_async

from ...exceptions import OpenTransaction
from ...signals import job_started
from ..runtime.threads import critical_thread
from .attempt import Attempt, Interruption
from .executor import Executor
from .forks import exit_if_fork
from .hooks import HookScope, hooks_may_block, needs_hooks
from .invoke import call_through, require_ran
from .job_connections import ThreadDatabases
from .watchdog import Watchdog

_BLOCKED_AFTER = 0.05


class EventLoop(Executor):
    def __init__(self, size: int, watchdog: Watchdog, on_finish: Callable[[Attempt], None]) -> None:
        super().__init__(size, watchdog, on_finish)
        self._loop = asyncio.new_event_loop()
        self._runners: dict[asyncio.Task[None], Attempt] = {}
        self._in_task: dict[Attempt, asyncio.Task[Any] | None] = {}  # what to cancel
        self.thread = 0  # its identifier, once it has started
        self._unanswered_since = math.inf

    @property
    def is_blocked(self) -> bool:
        return time.monotonic() - self._unanswered_since >= _BLOCKED_AFTER

    @property
    def free(self) -> int:
        # A task that blocks the loop leaves no room, however few the tasks are.
        return min(0, super().free) if self.is_blocked else super().free

    def _wake(self) -> None:
        self._unanswered_since = min(self._unanswered_since, time.monotonic())
        if not self.thread:
            self.thread = critical_thread("delayq-loop", self._run_loop).ident or 0
        self._loop.call_soon_threadsafe(self._fill)

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            # asyncio lets these two out of the loop from any task that a job has started.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _fill(self) -> None:
        self._unanswered_since = math.inf
        while len(self._runners) < self.size and (attempt := self._take()):
            # A job may have given the loop a task factory that would start the runner at once.
            runner = asyncio.Task(self._run(attempt), loop=self._loop, context=Context())
            runner.add_done_callback(self._give_back)
            self._runners[runner] = attempt

    def _give_back(self, runner: asyncio.Task[None]) -> None:
        """Called only if another job cancelled this runner before its first step."""
        self._runners[runner].give_back()
        self._release(runner)

    async def _run(self, attempt: Attempt) -> None:
        runner = asyncio.current_task()
        assert runner is not None
        runner.remove_done_callback(self._give_back)

        def interrupt(interruption: Interruption) -> None:
            self._loop.call_soon_threadsafe(self._cancel, attempt, interruption)

        if attempt.begin(self._watchdog, interrupt):
            try:
                attempt.succeed(await self._call(attempt, runner))
            except BaseException as error:
                attempt.fail(error)
        self._release(runner)

    def _release(self, runner: asyncio.Task[None]) -> None:
        self._finish(self._runners.pop(runner))
        if self._inbox:
            self._fill()

    async def _call(self, attempt: Attempt, runner: asyncio.Task[None]) -> Any:
        # Like a request, each job gets a thread of its own for the ORM, if it uses the ORM.
        async with ThreadSensitiveContext() as context:
            left_open = None
            self._in_task[attempt] = runner
            try:
                if attempt.options.atomic or hooks_may_block():
                    result = await self._call_from_thread(attempt)
                elif needs_hooks(attempt):
                    with HookScope(attempt):
                        result = await _call_on_loop(attempt)
                else:
                    result = await _call_on_loop(attempt)
            finally:
                exit_if_fork(sys.exception())
                del self._in_task[attempt]
                if context in SyncToAsync.context_to_thread_executor:
                    left_open = await sync_to_async(_close_databases)()
        if left_open:
            raise left_open
        return result

    async def _call_from_thread(self, attempt: Attempt) -> Any:
        """Run an async task under a waiting thread, to which transactions and hooks are bound.

        Only the task is ever cancelled: the thread would go on, and commit a job that has failed.
        """

        async def call(attempt: Attempt) -> Any:
            if attempt.interruption:
                raise asyncio.CancelledError
            self._in_task[attempt] = asyncio.current_task()
            try:
                args, kwargs, _ = attempt.call
                return require_ran(await attempt.declaration.function(*args, **kwargs))
            finally:
                exit_if_fork(sys.exception())

        self._in_task[attempt] = None
        return await sync_to_async(call_through)(async_to_sync(call), attempt)

    def _cancel(self, attempt: Attempt, interruption: Interruption) -> None:
        if attempt.interruption is None and attempt in self._in_task:
            self._watchdog.reached(attempt, interruption)
            if task := self._in_task[attempt]:
                task.cancel()


async def _call_on_loop(attempt: Attempt) -> Any:
    if job_started.receivers:
        await sync_to_async(attempt.announce_start)()
    args, kwargs, _ = attempt.call
    return require_ran(await attempt.declaration.function(*args, **kwargs))


def _close_databases() -> OpenTransaction | None:
    databases = ThreadDatabases()
    left_open = databases.clean_up()
    databases.close()
    return left_open
