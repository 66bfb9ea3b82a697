"""One contender with a new Redis of its own. Leaving a stage ends all that it has started."""

import json
import os
import select
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import psycopg

from tests.support.servers import HOST, PostgresServer, RedisServer
from tests.tools.benchmarks.peers import environment, probe
from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS, SETUP
from tests.tools.benchmarks.peers.environment import CHECKOUT
from tests.tools.benchmarks.peers.processes import Tree, cpu_seconds

# A rewrite would take one of the cores, in some runs and not in others.
REDIS_OPTIONS = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")

# Some queues prefer these to the address that they are given, or load Django because of them.
_FOREIGN = (
    "CELERY_",
    "RQ_",
    "VTASKS_",
    "dramatiq_",
    "BLITZQ_",
    "PROCRASTINATE_",
    "DJANGO_",
    "PYTHONDONTWRITEBYTECODE",
)


class TrialFailed(Exception):
    pass


class DurablePostgres(PostgresServer):
    """With PostgreSQL's own defaults, under which each commit waits for the disk."""

    def _prepare(self):
        return [option for option in super()._prepare() if option != "--fsync=off"]


class Stage(ExitStack):
    source = str(CHECKOUT)  # where django_delayq is imported from
    contenders = CONTENDERS
    projects = Path(__file__).with_name("contenders")
    postgres_class = DurablePostgres
    python = sys.executable

    def __init__(self, contender, purpose, postgres=False, queues=1):
        super().__init__()
        self.contender = contender
        self._purpose = purpose
        self.postgres = None
        self._has_postgres = postgres
        self._queues = queues
        self.workers = []
        self._unread = b""
        self._notes = []
        self._trees = []

    def __enter__(self):
        super().__enter__()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        return self

    def ask(self, method, *arguments):
        """Calls a method of the agent."""
        print(json.dumps([method, *arguments]), file=self._agent.popen.stdin, flush=True)
        if not select.select([self._agent.popen.stdout], [], [], 300)[0]:
            raise TrialFailed(f"The producer hangs in {method}:\n{self._agent.output}")
        if not (answer := self._agent.popen.stdout.readline()):
            raise TrialFailed(f"The producer ended in {method}:\n{self._agent.output}")
        return json.loads(answer)

    def start_worker(self):
        command = self.contenders[self.contender].worker(self._purpose, self.redis.url)
        self.worker = self._start(command, "worker.log")
        self.workers.append(self.worker)
        return self.worker

    def kill_processes(self):
        """The producer and the workers. The servers stay."""
        for tree in self._trees:
            tree.kill()

    def wait_for(self, what, timeout=60):
        """Takes the tasks' next note of this kind."""
        deadline = time.monotonic() + timeout
        while not (found := self.notes(what)):
            if self.worker.has_ended() or time.monotonic() > deadline:
                raise TrialFailed(f"No task noted {what!r}. The worker says:\n{self.worker.output}")
            select.select([self._pipe], [], [], 1)
        self._notes.remove(found[0])
        return found[0]

    def wait_for_records(self, *arguments, timeout=600):
        """Until the contender's `has_recorded` is true."""
        deadline = time.monotonic() + timeout
        while not self.ask("call", "has_recorded", *arguments):
            if self.worker.has_ended() or time.monotonic() > deadline:
                raise TrialFailed(f"Records are missing. The worker says:\n{self.worker.output}")
            time.sleep(0.02)

    def notes(self, what):
        while select.select([self._pipe], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(self._pipe, 65536)).split(b"\n")
            self._notes += map(json.loads, lines)
        return [note for note in self._notes if note["what"] == what]

    def redis_cpu_seconds(self):
        # Redis counts in microseconds, where the system's table of processes has hundredths.
        info = self.redis.client.info("cpu")
        return info["used_cpu_user"] + info["used_cpu_sys"]

    def cpu_by_part(self):
        """Seconds so far, by the name that a reading has for each part."""
        seconds = {"cpu": sum(worker.cpu_seconds() for worker in self.workers)}
        if not self.contenders[self.contender].in_database:
            seconds["redis_cpu"] = self.redis_cpu_seconds()
        if self.postgres:
            seconds["database_cpu"] = cpu_seconds(self.postgres.process.pid)
        return seconds

    def cpu_per_job(self, before, jobs):
        """Microseconds since `before`, which is from `cpu_by_part`."""
        return {part: (now - before[part]) / jobs * 1e6 for part, now in self.cpu_by_part().items()}

    def sql(self, statement):
        cursor = self._database.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def redis_calls(self):
        """By command, those that scripts make included."""
        statistics = self.redis.client.info("commandstats")
        return {name.removeprefix("cmdstat_"): each["calls"] for name, each in statistics.items()}

    def _prepare(self):
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="delayq-bench-")))
        self.redis = self.enter_context(RedisServer(*REDIS_OPTIONS))
        self._setup = {
            "purpose": self._purpose,
            "url": self.redis.url,
            "folder": str(self._folder),
            "queues": self._queues,
        }
        if self._has_postgres:
            self.postgres = self.enter_context(self.postgres_class())
            self._setup["database"] = self.postgres.settings()
            self._database = self.enter_context(
                psycopg.connect(
                    host=HOST, port=self.postgres.port, user="postgres", autocommit=True
                )
            )
        os.mkfifo(self._folder / "notes")
        # Open for writing too, or it would be at its end whenever no task has it open.
        self._pipe = os.open(self._folder / "notes", os.O_RDWR)
        self.callback(os.close, self._pipe)
        self.callback(self.kill_processes)
        contender = self.contenders[self.contender]
        agent = ["-m", f"{__package__}.agent"] if contender.is_python else ["tasks.js", "agent"]
        self._agent = self._start(agent, "agent.log", stdin=PIPE, stdout=PIPE)
        if self.contender == OURS or contender.in_database:
            self.ask("migrate")

    def _start(self, arguments, log, **pipes):
        project = self.projects / self.contender
        variables = {name: os.environ[name] for name in os.environ if not name.startswith(_FOREIGN)}
        variables |= self.contenders[self.contender].variables.get(self._purpose, {})
        variables |= {
            SETUP: json.dumps(self._setup),
            probe.NOTES: str(self._folder / "notes"),
            "DELAYQ_HEALTH_DIR": str(self._folder),
            "PYTHONPATH": os.pathsep.join([self.source, str(CHECKOUT)]),
        }
        if (project / "settings.py").exists():
            variables["DJANGO_SETTINGS_MODULE"] = "settings"
        program = self.python
        if not self.contenders[self.contender].is_python:
            program, variables["NODE_PATH"] = environment.node(), str(environment.NODE_MODULES)
        tree = Tree([program, *arguments], project, variables, self._folder / log, **pipes)
        self._trees.append(tree)
        return tree
