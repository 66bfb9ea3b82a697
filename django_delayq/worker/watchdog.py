"""Interrupts attempts whose time is up. The supervisor deals with those that do not react."""

import math
import threading
import time

from ..exceptions import JobTimeout
from .attempt import Attempt, Interruption, Shutdown
from .board import Board
from .fatal import vital_thread

_TRY_AGAIN_AFTER = 0.05


class Watchdog:
    """A thread of its own, so that a Redis which keeps the dispatcher waiting delays no timeout."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._running: set[Attempt] = set()
        self._next_look = math.inf
        self._shutdown_at = math.inf
        self._changed = threading.Event()
        vital_thread("delayq-watchdog", self._run)

    def watch(self, attempt: Attempt, began: float) -> None:
        self._board.begin(attempt.slot, attempt.job.claim_id, began, attempt.deadline)
        self._running.add(attempt)
        if min(attempt.deadline, self._shutdown_at) <= self._next_look:
            self._changed.set()

    def reached(self, attempt: Attempt, interruption: Interruption) -> None:
        """Called by the executor as it delivers an interruption."""
        attempt.interruption = interruption
        self._board.note_interruption(attempt.slot)

    def forget(self, attempt: Attempt) -> None:
        self._running.discard(attempt)
        self._board.finish(attempt.slot)

    def shut_down_at(self, moment: float) -> None:
        self._shutdown_at = moment
        self._changed.set()

    def _run(self) -> None:
        soonest = math.inf
        while True:
            # An attempt that begins during the look sees this, and asks for another.
            self._next_look = math.inf
            self._changed.clear()
            now = time.monotonic()
            # A look that was planned stays planned, or each short job would have to ask for one.
            soonest = soonest if soonest > now else math.inf
            for attempt in self._running.copy():
                if attempt.interruption is not None:
                    continue
                due = min(attempt.deadline, self._shutdown_at)
                if due <= now:
                    attempt.interrupt(JobTimeout if attempt.deadline <= now else Shutdown)
                    # It has no effect on an attempt that is just before or after its task.
                    due = now + _TRY_AGAIN_AFTER
                soonest = min(soonest, due)
            self._next_look = soonest = min(soonest, now + 60)
            self._changed.wait(soonest - now)
