"""Tells a child in which no job can finish from one that is only slow."""

import time
from collections.abc import Iterable
from pathlib import Path

from ..runtime.shared_state import AttemptStatus, SharedState

# After this long without progress, some job holds the child's GIL or blocks its event loop.
_FROZEN_AFTER = 2
# The watchdog and the supervisor each run five times a second, so a longer gap is no normal one.
_LONG_GAP = 0.6
# A thread that only waits for the GIL uses less than this between two checks.
_WORKING_TICKS = 2


class FreezeDetector:
    def __init__(self, pid: int, shared: SharedState) -> None:
        self._pid = pid
        self._shared = shared
        self._checked_at = self._excused_at = time.monotonic()
        self._cpu_ticks: dict[int, int] = {}  # by thread, at the last check

    def is_frozen(self, attempts: Iterable[AttemptStatus], now: float) -> bool:
        """Call on each of the supervisor's passes."""
        last_progress = float(self._shared.last_progress.value)
        # If the supervisor did not run either, the whole machine or container was suspended.
        was_suspended, self._checked_at = now - self._checked_at > _LONG_GAP, now
        is_silent = now - last_progress > _LONG_GAP
        threads = [each.thread for each in attempts if each.thread and (each.deadline or 0) > now]
        if self._any_works(threads if is_silent else []) or was_suspended:
            self._excused_at = now
        return now - max(last_progress, self._excused_at) > _FROZEN_AFTER

    def _any_works(self, threads: list[int]) -> bool:
        """Whether one of the threads has been computing since the last check, as in a C call."""
        earlier = self._cpu_ticks
        self._cpu_ticks = {thread: _cpu_ticks(self._pid, thread) for thread in threads}
        return any(
            ticks - earlier.get(thread, ticks) >= _WORKING_TICKS
            for thread, ticks in self._cpu_ticks.items()
        )


def _cpu_ticks(pid: int, thread: int) -> int:
    """A thread's user and system time in hundredths of a second. Only Linux shows it."""
    try:
        after_name = Path(f"/proc/{pid}/task/{thread}/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return 0
    return sum(map(int, after_name.split()[11:13]))
