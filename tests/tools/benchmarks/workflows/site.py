"""A project of one workflow engine, with a Redis and a PostgreSQL of its own."""

from pathlib import Path

from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS, Contender
from tests.tools.benchmarks.tenants import site

DBOS, ABSURD = "dbos", "absurd"
PATIENCE = 120  # seconds


class Site(site.Site):
    contenders = {
        OURS: CONTENDERS[OURS],
        DBOS: Contender("DBOS", "dbos", "tasks.py"),
        ABSURD: Contender(
            "django-absurd", "django-absurd", "-m django absurd_worker --concurrency 8"
        ),
    }
    projects = Path(__file__).with_name("projects")

    def cpu_by_role(self):
        """In the caller, the worker, PostgreSQL and Redis, which only ours uses."""
        supervisor, children, postgres, redis = self.cpu_seconds()
        caller = self._agent.cpu_seconds()
        return caller, supervisor + children, postgres, redis if self.contender == OURS else 0

    def _prepare(self):
        super()._prepare()
        if self.contender == DBOS:
            self.call("migrate")
        elif self.contender == ABSURD:
            self.ask("migrate")
