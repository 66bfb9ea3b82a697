"""The servers and processes of a chaos run."""

import itertools
from contextlib import ExitStack, suppress

import psutil
import psycopg

from tests.chaos.ledger import VARIABLE
from tests.chaos.timeline import LEASE
from tests.support.proxy import Proxy
from tests.support.servers import HOST, PostgresServer, RedisServer
from tests.support.waiting import wait_for
from tests.support.workers import Process, is_running


class Rig(ExitStack):
    def __init__(self, folder, outbox):
        super().__init__()
        self.ledger_folder = folder / "ledger"
        self.ledger_folder.mkdir()
        self._folder, self._outbox = folder, outbox

    def start(self):
        # Without fsync, Redis never puts off a write, so the file's size marks a moment.
        self.redis = self.enter_context(RedisServer("--appendonly", "yes", "--appendfsync", "no"))
        self.proxy = self.enter_context(Proxy(self.redis.port))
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

    def manage(self, name, arguments):
        database = {**self.postgres.settings(), "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
        delayq = {"URL": self.proxy.url, "LEASE": LEASE}
        delayq |= {"OUTBOX": self._outbox, "AUTO_RESTORE": True}
        environment = {
            "DJANGO_SETTINGS_MODULE": "tests.chaos.project.settings",
            VARIABLE: str(self.ledger_folder),
        }
        settings = {"DATABASES": {"default": database}, "DELAYQ": delayq}
        return Process(arguments, settings, self._folder / f"{name}.log", environment)

    def crew(self, role, size, arguments):
        crew = Crew(self, role, arguments)
        self.callback(crew.dismiss)
        for _ in range(size):
            crew.hire()
        return crew

    def read_tables(self, ledger):
        with psycopg.connect(host=HOST, port=self.postgres.port, user="postgres") as database:
            ledger.marks = {call for (call,) in database.execute("SELECT call FROM mark")}
            ledger.effects = database.execute("SELECT label, follow_up_id FROM effect").fetchall()


class Crew:
    """Processes of one role. `arguments` makes a command line from a process's name."""

    def __init__(self, rig, role, arguments):
        self._rig, self._arguments = rig, arguments
        self._names = (f"{role}{number}" for number in itertools.count(1))
        self.members = {}

    def hire(self):
        name = next(self._names)
        self.members[name] = self._rig.manage(name, self._arguments(name))

    def kill(self, name):
        process = self.members.pop(name)
        orphans = descendants(process)
        process.kill()
        wait_for(lambda: not any(is_running(orphan.pid) for orphan in orphans), 30)

    def dismiss(self):
        with ExitStack() as each:
            for name in self.members:
                each.callback(self.kill, name)

    def deserters(self):
        return [
            name for name, member in self.members.copy().items() if member.popen.poll() is not None
        ]


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []
