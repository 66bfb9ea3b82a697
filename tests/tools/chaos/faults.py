"""How each fault is done and undone."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import psutil

from tests.support.waiting import wait_for
from tests.tools.chaos.rig import descendants
from tests.tools.chaos.timeline import LEASE, Fault, Kind


class Faults:
    def __init__(self, rig, workers, producers, visits):
        self._rig, self._workers, self._producers = rig, workers, producers
        self._visits = visits
        self.done = []
        self.over = threading.Event()

    def kill_child(self, random):
        with self._recorded(Kind.KILL_CHILD):
            luck = random.random()
            self._wait_for(lambda: self._kill_a_child(luck), "no worker has a child")

    def kill_worker(self, random):
        self._replace(self._workers, Kind.KILL_WORKER, random)

    def kill_producer(self, random):
        self._replace(self._producers, Kind.KILL_PRODUCER, random)

    def drop_replies(self, random):
        proxy = self._rig.proxy
        before = proxy.dropped
        with self._recorded(Kind.DROP_REPLIES):
            proxy.drop_at_random(0.05, random.getrandbits(32))
            time.sleep(random.uniform(0.5, 1.5))
            self._wait_for(lambda: proxy.dropped > before, "Redis sends no replies to drop")
            proxy.drop_at_random(0)

    def restart_redis(self, random):
        with self._recorded(Kind.RESTART_REDIS):
            self._rig.redis.stop()
            time.sleep(random.uniform(0, 0.5))
            self._rig.redis.start()

    def cut_aof(self, random):
        redis = self._rig.redis
        sizes = self._aof_sizes()
        time.sleep(random.uniform(0.2, 1))
        self._wait_for(lambda: self._aof_sizes() != sizes, "Redis gets no writes to lose")
        with self._recorded(Kind.CUT_AOF):
            redis.kill()
            newest = max(self._aof_sizes(), key=lambda path: int(path.name.split(".")[2]))
            with newest.open("r+b") as file:
                file.truncate(sizes.get(newest, 0))
            redis.start()

    def flush(self, random):
        with self._recorded(Kind.FLUSH):
            self._rig.redis.client.flushall()

    def evict(self, random):
        """Each kind of key is as likely as any other, though most keys are results and receipts."""
        client, by_kind = self._rig.redis.client, defaultdict(list)
        pattern = f"delayq:{{{random.choice(['plain', 'atomic'])}}}:*"
        self._wait_for(lambda: client.exists(pattern.replace("*", "jobs")), "the queue has no job")
        for key in sorted(client.scan_iter(pattern, count=2000)):
            by_kind[key.split(b":")[2]].append(key)
        kinds = random.sample(sorted(by_kind), min(len(by_kind), random.randint(1, 3)))
        keys = [random.choice(by_kind[kind]) for kind in kinds]
        with self._recorded(Kind.EVICT, b" ".join(keys).decode()):
            for key in keys:
                client.delete(key)

    def cut_off_worker(self, random):
        """While it runs a long job of a group, which another worker could take over."""
        rig = self._rig
        rig.linger_file.touch()
        self._wait_for(lambda: not rig.linger_file.exists(), "that worker runs no job of a group")
        with self._recorded(Kind.CUT_OFF):
            rig.own_proxy.black_hole()
            time.sleep(random.uniform(1.75, 2.5) * LEASE)
            rig.own_proxy.heal()

    def visit(self, random):
        with self._recorded(Kind.VISIT):
            self._visits.append(self._rig.visit(f"copy{len(self._visits) + 1}"))

    def black_hole(self, random):
        with self._recorded(Kind.BLACK_HOLE):
            self._rig.proxy.black_hole()
            time.sleep(random.uniform(2, 3.5))
            self._rig.proxy.heal()

    def stop_postgres(self, random):
        with self._recorded(Kind.STOP_POSTGRES):
            self._rig.postgres.stop()
            time.sleep(random.uniform(1, 2))
            self._rig.postgres.start()

    @contextmanager
    def _recorded(self, kind, detail=""):
        began = time.time()
        yield
        self.done.append(Fault(kind, began, time.time(), detail))

    def _wait_for(self, condition, message):
        # Ctrl-C ends the servers too, after which the condition would never come true.
        wait_for(lambda: condition() or self.over.is_set(), 60, message)

    def _replace(self, crew, kind, random):
        with self._recorded(kind):
            crew.kill(random.choice(list(crew.members)))
        crew.hire()

    def _kill_a_child(self, luck):
        with suppress(psutil.NoSuchProcess):
            children = [
                process
                for worker in self._workers.members.values()
                for process in descendants(worker)
                if "--multiprocessing-fork" in process.cmdline()
            ]
            if children:
                children[int(luck * len(children))].kill()
                return True
        return False

    def _aof_sizes(self):
        sizes = {}
        for path in self._rig.redis.directory.glob("appendonlydir/appendonly.aof.*.incr.aof"):
            # A rewrite that finishes just now deletes the older files.
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        return sizes
