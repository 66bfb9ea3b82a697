"""Whether a queue needs its keeper now, or may be left alone."""

import math
import time

from ...broker import Position, Renewed
from ...core.conf import Config


class Vigil:
    """While nobody holds a job of the queue, there is no lease to renew and none to watch.

    The keeper then rests, but only after a renewal has told the roster so.
    """

    def __init__(self, config: Config) -> None:
        self.position = Position()
        self.rests_until = -math.inf
        # Soon enough to stay alive on the roster, and to see a new lease before it can run out.
        self._rest = config.idle_check or config.lease * 2 / 3
        # A loss of data sends no hint, so it is looked for during a rest, unless IDLE_CHECK is set.
        self._look_after = math.inf if config.idle_check else config.lease / 3
        self._began = self._look_at = -math.inf
        self._is_stirred = False
        self._is_calm = False

    def stir(self) -> None:
        """Any thread may call this."""
        self._is_stirred = True

    def notice_claim(self, moment: float) -> None:
        if moment >= self._began:
            self.stir()

    @property
    def is_resting(self) -> bool:
        # Rests that end a moment apart share a round.
        return not self._is_stirred and time.monotonic() < self.rests_until - self._rest / 50

    @property
    def next_duty(self) -> float:
        return min(self._look_at, self.rests_until)

    def begin_look(self) -> bool:
        """Returns whether one is due. Another queue's round is no reason for one."""
        if (now := time.monotonic()) < self._look_at:
            return False
        self._look_at = now + self._look_after
        return True

    def begin_renewal(self) -> bool:
        """Returns whether a rest will follow, unless the renewal finds something."""
        self._began, self.rests_until = time.monotonic(), -math.inf
        self._look_at = self._began + self._look_after
        if self._is_stirred:
            self._is_stirred = self._is_calm = False
        return self._is_calm

    def end_renewal(self, renewed: Renewed) -> None:
        if self._is_calm and renewed.is_quiet:
            self.rests_until = self._began + self._rest
        self._is_calm, self.position = renewed.is_quiet, renewed.stored
