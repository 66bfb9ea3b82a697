"""Estimates Redis's clock, for due times that are fixed before Redis sees them."""

import math
import sys
import time
from typing import NamedTuple

# How fast two healthy clocks may drift apart, in seconds per second.
_DRIFT = 1e-4
_FRESH_SECONDS = 5
_JUMP_SECONDS = 1


def monotonic() -> float:
    """Seconds on a monotonic clock that, on Linux, also counts time spent suspended."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


class _Offset(NamedTuple):
    """Bounds on Redis's clock minus `monotonic()`, and the local times of the measurement."""

    low: float
    high: float
    taken: float
    wall: float

    def at(self, moment: float) -> tuple[float, float]:
        margin = abs(moment - self.taken) * _DRIFT
        return self.low - margin, self.high + margin


class Clock:
    def __init__(self) -> None:
        self._offset: _Offset | None = None

    @property
    def is_known(self) -> bool:
        return self._offset is not None

    @property
    def is_fresh(self) -> bool:
        if self._offset is None:
            return False
        age = monotonic() - self._offset.taken
        # Only the wall clock shows that a virtual machine was paused.
        jump = abs(time.time() - self._offset.wall - age)
        return 0 <= age < _FRESH_SECONDS and jump < _JUMP_SECONDS

    def observe(self, micros: int, asked: float) -> None:
        """Narrow the estimate with the time in Redis's reply to a request sent at `asked`."""
        now = monotonic()
        low, high = micros / 1e6 - now, micros / 1e6 - asked
        if self._offset is not None:
            known_low, known_high = self._offset.at(now)
            # If the bounds do not overlap, a clock has been set, and only the new reading counts.
            if known_low <= high and low <= known_high:
                low, high = max(low, known_low), min(high, known_high)
        self._offset = _Offset(low, high, now, time.time())

    def not_before(self, moment: float) -> float:
        """An upper bound on Redis's time, in seconds, at the `monotonic()` time `moment`.

        Until Redis has replied once, this machine's time is used.
        """
        if self._offset is None:
            return time.time() - (monotonic() - moment)
        return moment + self._offset.at(moment)[1]

    def not_after(self, moment: float) -> int:
        """A lower bound on Redis's time, in microseconds, at the `monotonic()` time `moment`."""
        if self._offset is None:
            return 0
        return max(0, math.floor((moment + self._offset.at(moment)[0]) * 1e6))
