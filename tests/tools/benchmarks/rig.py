"""The servers and workers of a benchmark run."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test import override_settings

from tests.project.journal import VARIABLE, Journal
from tests.support.servers import PostgresServer, RedisServer
from tests.support.waiting import wait_for
from tests.support.workers import Process


class Rig(ExitStack):
    def __enter__(self):
        super().__enter__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.redis = self.enter_context(RedisServer("--appendonly", "yes"))
        postgres = self.enter_context(PostgresServer())
        self.journal = Journal(self._folder / "journal")
        os.environ[VARIABLE] = str(self.journal.path)
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.project.settings"
        settings.DATABASES["default"]["NAME"] = self._folder / "records.sqlite3"
        settings.DATABASES["postgres"].update(postgres.settings())
        # The outbox would look into it, and the rig has no such server.
        del settings.DATABASES["mysql"]
        django.setup()
        self.callback(connections.close_all)
        self._database = "default"
        self._migrated = set()
        return self

    @contextmanager
    def fresh(self, audit="off", database="default", **keys):
        """An empty Redis, journal and database."""
        self.redis.client.flushall()
        self.journal.path.unlink(missing_ok=True)
        self._database = database
        config = {
            "URL": self.redis.url,
            "AUDIT": audit,
            "IMPORTS": ["tests.tools.benchmarks.tasks"],
        }
        with override_settings(DELAYQ=config | keys):
            if database not in self._migrated:
                call_command("migrate", database=database, run_syncdb=True, verbosity=0)
                self._migrated.add(database)
            call_command("flush", database=database, interactive=False, verbosity=0)
            yield

    @contextmanager
    def worker(self, *arguments):
        databases = {"default": connections[self._database].settings_dict}
        worker = Process(
            ["runqueue", "-v0", "--queues", "bench", *arguments],
            {"DELAYQ": settings.DELAYQ, "DATABASES": databases},
            self._folder / "worker.log",
        )
        try:
            yield worker
        finally:
            worker.kill()

    def entries(self, what, count=1):
        """Waits for the journal to have them."""
        return wait_for(lambda: len(found := self.journal.entries(what)) >= count and found, 300)
