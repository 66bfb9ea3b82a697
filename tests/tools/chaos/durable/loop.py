"""The third trial: the process that runs a `for_each` is killed or stopped, again and again."""

import itertools
import random
import time

from tests.tools.chaos.durable.judge import judge_loop
from tests.tools.chaos.durable.rig import stop_gracefully
from tests.tools.chaos.durable.trial import Trial
from tests.tools.chaos.durable.verdict import LoopCheck, LoopCount, Restart
from tests.tools.chaos.rig import descendants
from tests.tools.chaos.run import RunFailed
from tests.tools.chaos.timeline import Fault, Kind

WORKERS = 2
ROWS_FOR_A_KILL = 50_000
# Four kills and a stop, so a million rows have twenty kills and five stops.
ROUND = (Kind.KILL_CHILD, Restart.GRACEFUL, Kind.KILL_WORKER, Kind.KILL_CHILD, Kind.KILL_WORKER)
FEWEST_FAULTS, FEWEST_CHUNKS = 3, 200


class Loop(Trial):
    kinds = (Kind.KILL_CHILD, Kind.KILL_WORKER, Restart.GRACEFUL)
    counts, checks = LoopCount, LoopCheck

    @property
    def progress(self):
        return f"row {self._last_row:,}"

    @property
    def _last_row(self):
        return max(self.ledger.chunks).last_row if self.ledger.chunks else 0

    def run(self):
        rig, rows, luck = self._rig, self._size, random.Random(self._seed)
        workers = rig.workers("loop-worker", WORKERS)
        self._crews.append(workers)
        rig.create_rows(rows)
        status, output = rig.command("loop", ["loop", str(min(500, rows // FEWEST_CHUNKS))])
        if status != 0:
            raise RunFailed(f"The loop cannot be enqueued:\n{output}")
        count = max(FEWEST_FAULTS, rows // ROWS_FOR_A_KILL * 5 // 4)
        hit = set()
        for number, kind in zip(range(1, count + 1), itertools.cycle(ROUND)):
            # All in the first half, so that one process has the second, and a leak would show.
            self._wait_for_row(rows * number // (2 * count), hit)
            time.sleep(luck.uniform(0, 0.02))
            chunk = max(self.ledger.chunks)
            hit.add(chunk.attempt)
            self._strike(kind, workers, chunk.pid)
        while not self.ledger.totals and self._watch() < self._patience:
            pass
        return judge_loop(self.ledger, rows, rig.read_wrong_rows())

    def _wait_for_row(self, row, hit):
        def is_there():
            if self.ledger.totals:
                raise RunFailed(f"The loop ended after only {len(hit)} of its faults.")
            return self._last_row >= row and max(self.ledger.chunks).attempt not in hit

        self._watch_until(is_there, 0.05)

    def _strike(self, kind, workers, pid):
        began = time.time()
        [(name, child)] = [
            (name, child)
            for name, worker in workers.members.items()
            for child in descendants(worker)
            if child.pid == pid
        ]
        if kind is Kind.KILL_CHILD:
            child.kill()
        else:
            if kind is Kind.KILL_WORKER:
                workers.kill(name)
            else:
                stop_gracefully(workers, [name])
            workers.hire()
        self.faults.append(Fault(kind, began, time.time()))
