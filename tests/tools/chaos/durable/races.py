"""The second trial: payments are aimed at their timeouts, while workers' children are killed."""

import random
import time

from tests.tools.chaos.durable.judge import judge_races
from tests.tools.chaos.durable.trial import Trial
from tests.tools.chaos.durable.verdict import RaceCheck, RaceCount
from tests.tools.chaos.faults import Faults
from tests.tools.chaos.timeline import Kind

WORKERS = SENDERS = 2
RACES_A_SECOND = 110
SECONDS_BETWEEN_KILLS = 10


class Races(Trial):
    kinds, counts, checks = (Kind.KILL_CHILD,), RaceCount, RaceCheck

    @property
    def progress(self):
        return f"{self.ledger.tally['raced']:,} races"

    def run(self):
        rig, tally, luck = self._rig, self.ledger.tally, random.Random(self._seed)
        arguments = [str(self._seed), str(RACES_A_SECOND / SENDERS), str(-(-self._size // SENDERS))]
        workers = rig.workers("race-worker", WORKERS)
        senders = rig.crew("sender", SENDERS, lambda name: ["race", name, *arguments])
        self._crews += [workers, senders]
        faults = Faults(rig, workers, senders, visits=[])
        self.faults = faults.done
        last_kill = time.time()

        def is_over():
            nonlocal last_kill
            if time.time() > last_kill + SECONDS_BETWEEN_KILLS:
                faults.kill_child(luck)
                last_kill = time.time()
            return tally["last race"] == SENDERS

        self._watch_until(is_over)
        return self._drain("race", judge_races)
