"""Restores lost jobs while the worker runs: automatically, if Redis is provably the same one."""

import math
import time
from contextlib import suppress

from django.db import reset_queries

from ...broker import Condition, EventStream, Server, find_damage
from ...core.text import counted
from ...db.audit import checkpoints, installations, lost_jobs
from ...engine.recovery.restore import Restored, restore_queue
from ..runtime import wakeups
from ..runtime.db_connections import close_databases
from ..runtime.logs import logger
from ..runtime.service import Backoff, Service

# A busy queue is searched for evicted keys this many times per usual audit interval, whatever
# IDLE_CHECK says.
_CHECKS = 6
# Seconds between repairs, while a full Redis goes on evicting what they put back.
_LONGEST_PAUSE = 20


class _Closed(Exception):
    """The worker is stopping. Another worker will resume the restore."""


class RecoveryService(Service):
    """Restores one queue. The audit writer calls `check`, which wakes this if jobs are lost."""

    def __init__(self, server: Server, queue: str) -> None:
        super().__init__(f"recovery-{queue}", Backoff(f"restore the lost jobs of {queue}"))
        self._stream = EventStream(server, queue)
        self._server = server
        self.due = 0.0  # when to call `check` again, even without a wake-up
        self._queue = queue
        self._checked_at = self._repaired_at = -math.inf
        self._pause = 0.0

    def check(self, condition: Condition) -> None:
        self.due = time.monotonic() + wakeups.idle_interval("audit")
        checkpoint = checkpoints.read(self._queue)
        is_urgent = checkpoint.is_mending or self._is_damaged(condition)
        if is_urgent or (checkpoint.has_lost_jobs and installations.restores_unasked()):
            self.wake()

    def remind(self) -> None:
        if not installations.restores_unasked() and (reminder := lost_jobs.reminder(self._queue)):
            logger.error("%s", reminder)

    def _is_damaged(self, condition: Condition) -> bool:
        if condition is not Condition.CHANGED:
            return condition is Condition.DAMAGED
        interval = min(wakeups.idle_interval("audit"), wakeups.USUAL["audit"])
        check_at = self._checked_at + interval / _CHECKS
        if time.monotonic() < check_at:
            self.due = check_at
            return False
        self._checked_at = time.monotonic()
        return bool(find_damage(self._server, self._queue))

    def _pause_before_repair(self) -> None:
        since = time.monotonic() - self._repaired_at
        is_repeat = since < 3 * _LONGEST_PAUSE
        self._pause = min(max(2 * self._pause, 1), _LONGEST_PAUSE) if is_repeat else 0
        if self.closed.wait(max(0, self._pause - since)):
            raise _Closed
        self._repaired_at = time.monotonic()

    def run_once(self) -> float:
        with suppress(_Closed):
            if find_damage(self._server, self._queue):
                self._pause_before_repair()
            only_urgent = not installations.restores_unasked()
            restored = restore_queue(
                self._stream, urgent_only=only_urgent, on_progress=self._on_progress
            )
            if count := restored.jobs.total():
                logger.warning("Restored %s of the queue %s.", counted(count, "job"), self._queue)
        close_databases()
        return math.inf

    def _on_progress(self, restored: Restored) -> None:
        reset_queries()
        if self.closed.is_set():
            raise _Closed
