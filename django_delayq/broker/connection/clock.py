"""Redis's clock as this process knows it, for due times that are fixed before Redis sees them."""

import math
import sys
import time
from typing import NamedTuple

# How far two healthy clocks may run apart.
_DRIFT = 1e-4
_FRESH_SECONDS = 5
_JUMP_SECONDS = 1


def monotonic() -> float:
    """Seconds by a steady clock. Where it can, it goes on while the machine is suspended."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


class _Offset(NamedTuple):
    """Bounds on Redis's clock less `monotonic()`, and both local clocks when they held."""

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
        """Redis has just answered with its time, to a request made at `asked` by ticks()."""
        now = monotonic()
        low, high = micros / 1e6 - now, micros / 1e6 - asked
        if self._offset is not None:
            known_low, known_high = self._offset.at(now)
            # Otherwise one of the clocks has been set, and only the new reading counts.
            if known_low <= high and low <= known_high:
                low, high = max(low, known_low), min(high, known_high)
        self._offset = _Offset(low, high, now, time.time())

    def not_before(self, moment: float) -> float:
        """Redis's time in seconds at a `moment` by ticks(), erring late.

        Until Redis has been seen, it is this machine's.
        """
        if self._offset is None:
            return time.time() - (monotonic() - moment)
        return moment + self._offset.at(moment)[1]

    def not_after(self, moment: float) -> int:
        """Redis's time in microseconds at a `moment` by ticks(), erring early."""
        if self._offset is None:
            return 0
        return max(0, math.floor((moment + self._offset.at(moment)[0]) * 1e6))
