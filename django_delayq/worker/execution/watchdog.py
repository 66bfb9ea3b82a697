"""Interrupts attempts that must stop. The supervisor deals with those that do not react."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...core import fields
from ...core.conf import get_config
from ...core.job import StoredJob
from ...exceptions import JobCancelled, JobTimeout
from ..runtime.service import Service
from ..runtime.shared_state import INTERRUPT_AFTER, KILL_AFTER, Phase, SharedState
from .attempt import Attempt, Interruption, Shutdown

_TRY_AGAIN_AFTER = 0.05
# The shared state is polled, since nothing signals that the supervisor has revoked a claim.
_CHECK_EVERY = 0.2


class Watchdog(Service):
    """Has its own thread, so that a slow Redis, which blocks the dispatcher, delays no timeout."""

    is_critical = True

    def __init__(self, shared: SharedState) -> None:
        super().__init__("watchdog")
        self._shared = shared
        self._lease = get_config().lease
        self._running: set[Attempt] = set()
        self._next_check = math.inf
        self._shutdown_at = math.inf
        self._cancels: dict[str, dict[str, int]] = {}  # by queue and claim id

    @property
    def is_stopping(self) -> bool:
        return self._shutdown_at < math.inf

    def cancel_of(self, job: StoredJob) -> int:
        cancels = self._cancels.get(job.queue)
        return cancels.get(job.claim_id, 0) if cancels else 0

    def set_cancels(self, queue: str, cancels: dict[str, int]) -> None:
        self._cancels[queue] = cancels
        if cancels:
            self.wake()

    def watch(self, attempt: Attempt, began: float) -> None:
        claim = f"{attempt.job.queue} {attempt.job.claim_id}"
        thread = 0 if attempt.declaration.is_async else threading.current_thread().native_id or 0
        self._shared.begin(
            attempt.index, claim, began, attempt.deadline, attempt.slot_claimed, thread
        )
        self._running.add(attempt)
        planned = self._next_check
        if (
            attempt.deadline <= planned
            or attempt.slot_claimed + self._lease * INTERRUPT_AFTER <= planned
            or self._shutdown_at <= planned
        ):
            self.wake()

    def reached(self, attempt: Attempt, interruption: Interruption) -> None:
        """Called by the executor as it delivers an interruption."""
        attempt.interruption = interruption
        attempt.has_noticed_cancel |= interruption is JobCancelled
        self._shared.mark_interrupted(attempt.index)

    def forget(self, attempt: Attempt) -> None:
        self._running.discard(attempt)
        self._shared.finish(attempt.index)

    def running(self) -> set[Attempt]:
        return self._running.copy()

    def is_running(self, attempt: Attempt) -> bool:
        return attempt in self._running

    def attempt_of(self, job: StoredJob | None) -> Attempt | None:
        return next((attempt for attempt in self._running.copy() if attempt.job is job), None)

    @contextmanager
    def paused(self, attempt: Attempt) -> Iterator[None]:
        """The time in this block does not count against the attempt's timeout."""
        left = attempt.deadline - time.monotonic()
        if not 0 < left < math.inf:
            yield
            return
        try:
            self.move_deadline(attempt, math.inf)
            yield
        finally:
            self.move_deadline(attempt, time.monotonic() + left)

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        # A task's own thread can outlive the attempt, whose index another attempt may then have.
        if self.is_running(attempt):
            attempt.deadline = deadline
            self._shared.move_deadline(attempt.index, deadline)
            if deadline <= self._next_check:
                self.wake()

    def shut_down_at(self, moment: float) -> None:
        self._shutdown_at = moment
        self.wake()

    def run_once(self) -> float:
        # An attempt that begins during this pass sees infinity, and so asks for another.
        planned, self._next_check = self._next_check, math.inf
        now = time.monotonic()
        # A planned check stays planned, or each short job would have to ask for one.
        soonest = planned if planned > now else math.inf
        running = self.running()
        if not _all_wait_for_loop(running, now):
            self._shared.last_progress.value = now
        for attempt in running:
            soonest = min(soonest, self._check(attempt, now))
        self._next_check = soonest = min(soonest, now + _CHECK_EVERY)
        return soonest - now

    def _check(self, attempt: Attempt, now: float) -> float:
        """Interrupt the attempt if its time is up, and return when to check it again."""
        confirmed = self._shared.confirmed_at(attempt.index)
        is_revoked = self._shared.is_revoked(attempt.index)
        if attempt not in self._running:
            # The values just read may belong to the next attempt with the same index.
            return math.inf
        kill_at = confirmed + self._lease * KILL_AFTER
        if kill_at <= now:
            self._kill_process()
        if attempt.interruption is not None:
            return kill_at

        unconfirmed_at = confirmed + self._lease * INTERRUPT_AFTER
        due = min(attempt.deadline, self._shutdown_at, unconfirmed_at)
        earlier = attempt.job.number(fields.CANCEL_REQUESTED)
        if attempt.is_cancellable and attempt.read_cancel() == fields.INTERRUPT > earlier:
            attempt.interrupt(JobCancelled)
            return now + _TRY_AGAIN_AFTER
        if is_revoked:
            attempt.stop_reason = "Redis no longer has its claim"
        elif unconfirmed_at <= now:
            attempt.stop_reason = "the lease on its concurrency slot could not be renewed"
        elif due > now:
            return due
        attempt.interrupt(JobTimeout if attempt.deadline <= now else Shutdown)
        # Retry soon: an interruption has no effect just before or after the task's own code.
        return now + _TRY_AGAIN_AFTER

    def _kill_process(self) -> None:
        """Kill this child. The supervisor would do so too, but may itself be stuck."""
        self._shared.phase = Phase.KILLED
        # A child leads a process group, which includes whatever its tasks have started.
        os.killpg(os.getpid(), signal.SIGKILL)


def _all_wait_for_loop(attempts: set[Attempt], now: float) -> bool:
    """Whether the event loop has yet to deliver a timeout, and no thread's job has time left."""
    overdue = {attempt for attempt in attempts if attempt.deadline <= now}
    is_blocked = any(each.declaration.is_async and not each.interruption for each in overdue)
    return is_blocked and all(attempt.declaration.is_async for attempt in attempts - overdue)
