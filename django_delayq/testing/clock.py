"""Stops this process's clock, which the fake Redis also reads, on a whole millisecond."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import time_machine

from ..core import ids
from ..exceptions import DelayQError


class StoppedClock:
    def __init__(self, millis: int) -> None:
        self.millis = millis

    @contextmanager
    def in_force(self, *, continues: bool) -> Iterator[None]:
        """Stop the clock for a block. If it `continues` another, ids sort after that one's."""
        # Ids hold a time and never go back, so they would carry one test's future into the next.
        last_id = ids.rewind()
        if continues:
            ids.rewind(last_id)
        try:
            with time_machine.travel(0, tick=False) as self._traveller:
                self._apply()
                yield
        finally:
            ids.rewind(last_id)

    def move_to(self, millis: int) -> None:
        if millis < self.millis:
            ids.rewind()
        self.millis = millis
        self._apply()

    def require_control(self) -> None:
        if round(time.time() * 1000) != self.millis:
            raise DelayQError(
                "Something else has taken over the clock, such as time_machine.travel() or "
                "freezegun. Use start_at() to choose the time, and advance() to move it."
            )

    def _apply(self) -> None:
        # Pass numbers, since a datetime would make time-machine change the process's time zone.
        seconds, millis = divmod(self.millis, 1000)
        self._traveller.move_to(seconds)
        self._traveller.shift(millis / 1000)
