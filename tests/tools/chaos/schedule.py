"""When faults happen. Those of servers take turns, while those of processes overlap with them."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

# The promise of order lapses while the database is down, so Redis is left alone around then.
TRUCE_SECONDS = 3
# The first round of faults is brisk, so that a short run sees every kind.
FIRST_ROUND_SECONDS = 13


class Schedule:
    def __init__(self, faults, pauser, seed):
        self._faults, self._pauser, self._seed = faults, pauser, seed
        self._threads = ThreadPoolExecutor()

    def __enter__(self):
        lanes = (self._server_faults, self._process_faults, self._cut_offs, self._pauses)
        self._lanes = [self._threads.submit(self._follow, lane) for lane in lanes]
        return self

    def __exit__(self, error_class, *exc_info):
        """Returns once the faults under way are undone."""
        self._faults.over.set()
        self._threads.shutdown()
        if error_class is None:
            self.raise_if_broken()

    def raise_if_broken(self):
        for lane in self._lanes:
            if lane.done():
                lane.result()

    def _follow(self, lane):
        luck = random.Random(f"{self._seed} {lane.__name__}")
        for pause, fault in lane(luck):
            if self._faults.over.wait(pause):
                return
            fault(luck)

    def _server_faults(self, luck):
        faults = self._faults
        of_redis = [faults.restart_redis, faults.cut_aof, faults.flush, faults.black_hole]
        of_redis += [faults.evict] * 2
        yield 1, faults.stop_postgres
        longest_pauses = [1]
        for round_number in itertools.count():
            truce = TRUCE_SECONDS
            for fault in luck.sample(of_redis, len(of_redis)):
                yield max(truce, luck.choice(longest_pauses) * luck.uniform(0.5, 1)), fault
                truce = 0
            # Copying the database is slow.
            if round_number % 3 == 0:
                yield 0, faults.visit
            # Long pauses make sure that Redis also loses data which it has no excuse to lose.
            longest_pauses = [0.2, 2, 6, 15]
            yield TRUCE_SECONDS + luck.uniform(0, 3), faults.stop_postgres

    def _process_faults(self, luck):
        faults = self._faults
        kinds = [faults.kill_child, faults.kill_worker, faults.kill_producer, faults.drop_replies]
        longest_pause = 2.5
        while True:
            for fault in luck.sample(kinds, len(kinds)):
                yield luck.uniform(1, longest_pause), fault
            longest_pause = 7

    def _cut_offs(self, luck):
        yield 5, self._faults.cut_off_worker
        while True:
            yield luck.uniform(15, 40), self._faults.cut_off_worker

    def _pauses(self, luck):
        yield 3, self._pauser.pause_a_queue
        while True:
            yield luck.uniform(10, 30), self._pauser.pause_a_queue
