"""The servers and processes of a chaos run."""

import itertools
import json
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import psycopg

from django_delayq.core import ids
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import HOST, PostgresServer, RedisServer
from tests.support.waiting import wait_for
from tests.support.workers import Process, is_running
from tests.tools.chaos.ledger import LINGER_VARIABLE, VARIABLE, Cancellation, Ledger, Visit
from tests.tools.chaos.timeline import LEASE

_CANCELLED_TICKS = """
    SELECT job_id, payload, finished_at FROM django_delayq_jobrecord
    WHERE task = 'tests.tools.chaos.project.tasks.row_tick' AND state = 'cancelled'
"""
_BACKLOG = """
    SELECT (SELECT count(*) FROM django_delayq_outboxrow) + count(*) FROM django_delayq_jobrecord
    WHERE state IN ('scheduled', 'waiting', 'ready')
"""


class Rig(ExitStack):
    def __init__(self, folder, outbox):
        super().__init__()
        self.ledger_folder = folder / "ledger"
        self.ledger_folder.mkdir()
        self.linger_file = folder / "linger"
        self.brake_file = folder / "brake"
        self._folder, self._outbox = folder, outbox

    def start(self):
        # Without fsync, Redis never puts off a write, so the file's size marks a moment.
        self.redis = self.enter_context(RedisServer("--appendonly", "yes", "--appendfsync", "no"))
        self.proxy = self.enter_context(Proxy(self.redis.port))
        # One worker reaches the other proxy through this one, and so can be cut off alone.
        self.own_proxy = self.enter_context(Proxy(self.proxy.port))
        self.postgres = self.enter_context(PostgresServer())
        status, output = self.command("migrate", ["migrate", "--run-syncdb"])
        if status != 0:
            raise RuntimeError(f"The project does not start:\n{output}")

    def command(self, name, arguments):
        """Returns its exit status and its output."""
        process = self.manage(name, arguments)
        try:
            return process.wait(), process.output
        finally:
            process.kill()

    def manage(self, name, arguments, *, is_remote=False, database="postgres", ledger_folder=None):
        database = self.postgres.settings(database)
        database |= {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
        delayq = {"URL": (self.own_proxy if is_remote else self.proxy).url, "LEASE": LEASE}
        if not self._outbox:
            delayq["OUTBOX"] = False
        environment = {
            "DJANGO_SETTINGS_MODULE": "tests.tools.chaos.project.settings",
            VARIABLE: str(ledger_folder or self.ledger_folder),
        }
        if is_remote:
            environment[LINGER_VARIABLE] = str(self.linger_file)
        settings = {"DATABASES": {"default": database}, "DELAYQ": delayq}
        return Process(arguments, settings, self._folder / f"{name}.log", environment)

    def crew(self, role, size, arguments, *, has_remote=False):
        crew = Crew(self, role, arguments, has_remote)
        self.callback(crew.dismiss)
        for _ in range(size):
            crew.hire()
        return crew

    def visit(self, name):
        """Start a worker on a new copy of the database and the same Redis, and see what it does."""
        self._copy_database(name)
        (folder := self._folder / name).mkdir()
        worker = self.manage(name, ["runqueue"], database=name, ledger_folder=folder)
        try:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(30)
            status = worker.popen.poll()
        finally:
            kill(worker)
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")
        (ledger := Ledger()).catch_up(folder)
        return Visit(status, len(ledger.starts) + len(ledger.ticks), worker.output)

    def _copy_database(self, name):
        self._execute(f"CREATE DATABASE {name}")
        tools = programs.find_postgres().parent
        server = ["--host", HOST, "--port", str(self.postgres.port), "--username", "postgres"]
        dump = self._folder / "dump"
        for tool, *arguments in (
            ["pg_dump", "--format=custom", "--compress=0", "--file", dump, "postgres"],
            ["pg_restore", "--dbname", name, dump],
        ):
            subprocess.run([tools / tool, *server, *arguments], check=True)
        dump.unlink()

    def _execute(self, statement):
        with self._connect() as database:
            database.execute(statement)

    def _connect(self):
        return psycopg.connect(host=HOST, port=self.postgres.port, user="postgres", autocommit=True)

    def limit_backlog(self, most):
        """Slows the producers while more than this many jobs and outbox rows wait."""
        with suppress(psycopg.OperationalError), self._connect() as database:
            [(backlog,)] = database.execute(_BACKLOG)
            if backlog > most:
                self.brake_file.touch()
            else:
                self.brake_file.unlink(missing_ok=True)

    def read_tables(self, ledger):
        with self._connect() as database:
            ledger.marks = {call for (call,) in database.execute("SELECT call FROM mark")}
            ledger.effects = database.execute("SELECT label, follow_up_id FROM effect").fetchall()
            ledger.cancelled_ticks = {}
            for job_id, payload, ended in database.execute(_CANCELLED_TICKS):
                (queue, token), key = ids.split(job_id), json.loads(payload)[0][0]
                ticks = ledger.cancelled_ticks.setdefault(key, {})
                ticks[ids.created_millis(token)] = Cancellation(queue, ended.timestamp())


class Crew:
    """Processes of one role. `arguments` makes a command line from a process's name."""

    def __init__(self, rig, role, arguments, has_remote):
        self._rig, self._arguments = rig, arguments
        self._names = (f"{role}{number}" for number in itertools.count(1))
        self._has_remote, self._remote = has_remote, None
        self.members = {}
        self.killed = {}  # the time, by name

    def hire(self):
        name = next(self._names)
        if self._has_remote and self._remote not in self.members:
            self._remote = name
        is_remote = name == self._remote
        self.members[name] = self._rig.manage(name, self._arguments(name), is_remote=is_remote)

    def kill(self, name):
        kill(self.members.pop(name))
        self.killed[name] = time.time()

    def dismiss(self):
        with ExitStack() as each:
            for name in self.members:
                each.callback(self.kill, name)

    def deserters(self):
        return [
            name for name, member in self.members.copy().items() if member.popen.poll() is not None
        ]


def kill(process):
    orphans = descendants(process)
    process.kill()
    wait_for(lambda: not any(is_running(orphan.pid) for orphan in orphans), 30)


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []
