"""A Django project with a Redis and a PostgreSQL of its own, and what can be read off them."""

import subprocess
import time
from collections import Counter
from pathlib import Path

from tests.tools.benchmarks.peers import environment
from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS, Contender
from tests.tools.benchmarks.peers.processes import cpu_seconds
from tests.tools.benchmarks.peers.stage import DurablePostgres, Stage, TrialFailed
from tests.tools.benchmarks.tenants.projects import START, STARTS

BEAT = "beat"

_BEAT = "-m celery --app tasks beat --loglevel WARNING --scheduler django"
_TRAFFIC = (
    "SELECT COALESCE(SUM(calls), 0), COALESCE(SUM(shared_blks_hit + shared_blks_read), 0) "
    "FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'"
)


class _CountingPostgres(DurablePostgres):
    def _prepare(self):
        return [*super()._prepare(), "--shared_preload_libraries=pg_stat_statements"]


class Site(Stage):
    contenders = {
        OURS: CONTENDERS[OURS],
        BEAT: Contender(
            "django-celery-beat",
            "django-celery-beat",
            f"{CONTENDERS['celery'].command} {CONTENDERS['celery'].options['sync']}",
        ),
    }
    projects = Path(__file__).with_name("projects")
    postgres_class = _CountingPostgres

    def __init__(self, contender):
        super().__init__(contender, "defaults", postgres=True)
        self.label = self.contenders[contender].label
        self.size = 0  # how many schedules it has
        self._running = []
        if contender == BEAT:
            self.python = _beat_python()

    def call(self, function, *arguments):
        return self.ask("call", function, *arguments)

    def start(self):
        """Starts all that a schedule needs in order to run, and waits until a job has run."""
        self._running = [self.start_worker()]
        if self.contender == BEAT:
            self._running.append(self._start(_BEAT.split(), "beat.log"))
        self.call("enqueue_ping")
        self.wait_for("last")

    def stop(self):
        for tree in self._running:
            tree.stop()

    def take_starts(self, count, deadline, meanwhile=lambda: None):
        """The jobs' notes since the last call, once there are `count` or at the deadline."""
        notes = self._starts.read()
        while len(notes) < count * START.size and time.time() < deadline:
            if ended := [tree.output for tree in self._running if tree.has_ended()]:
                raise TrialFailed(f"A process of {self.label} has ended:\n{ended[0]}")
            meanwhile()
            time.sleep(0.05)
            notes += self._starts.read()
        # A read may end in the middle of a note that is being written.
        while len(notes) % START.size:
            notes += self._starts.read()
        return list(START.iter_unpack(notes))

    def resident_bytes(self):
        return sum(tree.resident_bytes() for tree in self._running)

    def traffic(self):
        """Running totals, which leave out the calls that read them."""
        [(statements, buffers)] = self.sql(_TRAFFIC)
        commands = sum(calls for name, calls in self.redis_calls().items() if name != "info")
        return Counter(statements=int(statements), buffers=int(buffers), commands=commands)

    def cpu_seconds(self):
        """Of what finds the due schedules, of what runs their jobs, of PostgreSQL and of Redis."""
        worker, *beat = self._running
        firing = beat[0].cpu_seconds() if beat else worker.own_cpu_seconds()
        running = sum(tree.cpu_seconds() for tree in self._running) - firing
        return firing, running, cpu_seconds(self.postgres.process.pid), self.redis_cpu_seconds()

    def _prepare(self):
        super()._prepare()
        self._starts = self.enter_context((self._folder / STARTS).open("w+b", buffering=0))
        self.sql("CREATE EXTENSION pg_stat_statements")
        if self.contender == BEAT:
            self.ask("migrate")


def beat_versions():
    script = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    names = ["django-celery-beat", "Celery", "Django"]
    versions = subprocess.check_output([_beat_python(), "-c", script, *names], text=True)
    return ", ".join(map(" ".join, zip(names, versions.split(), strict=True)))


def _beat_python():
    # It allows only an older Django, which the other contenders should not have to use.
    return environment.install(environment.FOLDER / "beat", ["celery[redis]", "django-celery-beat"])
