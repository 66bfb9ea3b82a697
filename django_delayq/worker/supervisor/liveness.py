"""Tells a stuck loop from a busy one: before it waits, each loop says when it will be back."""

import math
import os
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ...core.text import duration
from ..runtime.config import LONG_WAIT, STALL_AFTER
from ..runtime.shared_state import Phase, SharedState

P = ParamSpec("P")
T = TypeVar("T")

# From outside, a slow receiver looks like a stuck one until it has worked off a batch of jobs.
HELD_UP_FACTOR = 4
_SLOW_START = 60


def allowed_delay(lease: float) -> float:
    """How late a loop may be. Less than 2 s would mistake a loaded machine for a stuck loop."""
    return max(lease, 2)


class ThreadLiveness:
    """When a thread will be back, for another thread to read."""

    def __init__(self) -> None:
        self._busy_until = time.monotonic()

    @property
    def lateness(self) -> float:
        return time.monotonic() - self._busy_until

    def back_in(self, seconds: float) -> None:
        self._busy_until = time.monotonic() + seconds

    def ask(self, request: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a call that waits for Redis."""
        self.back_in(LONG_WAIT)
        try:
            return request(*args, **kwargs)
        finally:
            self.back_in(0)


class ChildLiveness:
    def __init__(self, pid: int, shared: SharedState) -> None:
        self._pid = pid
        self._shared = shared
        self._born = time.monotonic()
        self._excused_at = -math.inf

    def problem(self, allowed: float, *, is_needed: bool) -> str | None:
        """What a restart would fix. Call often. Unless `is_needed`, it may wait for receivers."""
        shared, now = self._shared, time.monotonic()
        if _is_stopped(self._pid):
            return "is stopped"
        if shared.phase is Phase.BOOTING:
            age = now - self._born
            return f"has been starting for {duration(age)}" if age > LONG_WAIT else None

        # Any running task may be holding the GIL. One that overstays gets its process replaced.
        is_late = now - shared.busy_until.value > allowed / 2
        if is_late and any(status.deadline for status in shared.attempts().values()):
            self._excused_at = now
        if (stalled := now - max(shared.busy_until.value, self._excused_at)) > allowed:
            return f"has stalled for {duration(stalled)}, although it runs no job"
        held_up = now - max(shared.held_up_since.value, self._excused_at)
        if is_needed and held_up > allowed * HELD_UP_FACTOR:
            cause = shared.stall_reason.cause or "a signal receiver or a log handler is stuck"
            return f"has claimed nothing for {duration(held_up)}, because {cause}"
        return None

    def stall(self) -> str:
        """What has kept the child from claiming for a while, even if no restart would help."""
        shared, now = self._shared, time.monotonic()
        if _is_stopped(self._pid):
            return "it is stopped"
        if shared.phase is Phase.BOOTING:
            return "it has not finished starting" if now - self._born > _SLOW_START else ""
        if (late := now - shared.busy_until.value) > STALL_AFTER:
            return "it has stalled, as when a job or another thread holds the GIL"
        if shared.last_claim == math.inf and late + LONG_WAIT > STALL_AFTER:
            return "Redis has not answered its request"
        cause, _queue, since = shared.stall_reason
        if now - since > STALL_AFTER:
            return cause
        is_held_up = now - shared.held_up_since.value > STALL_AFTER
        return "it waits for a signal receiver or a log handler" if is_held_up else ""


def _is_stopped(pid: int) -> bool:
    try:
        # WNOWAIT leaves the status in place for the next check.
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except (AttributeError, ChildProcessError):
        # macOS has waitid() from Python 3.13. Before that, a stopped child counts as stalled.
        return False
