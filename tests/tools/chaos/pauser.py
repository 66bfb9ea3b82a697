"""Pauses a queue for a moment, from the command line and whatever else is going on."""

import itertools
import time

from tests.support.waiting import wait_for
from tests.tools.chaos.ledger import Pause


class Pauser:
    def __init__(self, rig, pauses):
        self._rig, self._pauses = rig, pauses
        self._numbers = itertools.count(1)

    def pause_a_queue(self, random):
        queue, seconds = random.choice(["plain", "atomic"]), random.uniform(0.7, 1.5)
        asked = time.time()
        wait_for(lambda: self._order("pause", queue), 60, f"{queue} cannot be paused")
        began = time.time()
        time.sleep(seconds)
        self._pauses.append(Pause(queue, asked, began, time.time()))
        wait_for(lambda: self._order("resume", queue), 60, f"{queue} cannot be resumed")

    def _order(self, verb, queue):
        """Whether the database has it too. Otherwise a restore could bring back the one before."""
        name = f"{verb}{next(self._numbers)}"
        status, output = self._rig.command(name, ["delayq", verb, queue])
        return status == 0 and "no note of it" not in output
