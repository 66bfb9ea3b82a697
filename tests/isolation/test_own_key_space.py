"""A project's tests run beside its developer's worker and timer, on the same Redis."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.packaging import installs
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for

WITHOUT_WORKER = [
    f"bakery.cases.{name}" for name in ("WithoutDatabase", "InTransaction", "Committing")
]
DJANGO = ("django", "test", "--noinput")
PYTEST = ("pytest", "bakery/cases.py", "-p", "no:cacheprovider")


class Developer:
    def __init__(self, folder, database, redis):
        shutil.copytree(Path(__file__).with_name("user_project"), folder)
        self.folder = folder
        self.env = installs.clean_environment(
            PYTHONPATH=os.pathsep.join(map(str, [installs.CHECKOUT, folder])),
            DJANGO_SETTINGS_MODULE="settings",
            DELAYQ_HEALTH_DIR=str(folder),
            BAKERY_DATABASE=json.dumps(database),
            BAKERY_REDIS=redis.url,
        )

    def run(self, *command, **env):
        return installs.run(sys.executable, "-m", *command, cwd=self.folder, env=self.env | env)

    def evaluate(self, code):
        imports = "from bakery.tasks import bake; from django_delayq import get_job"
        return self.run("django", "shell", "-v0", "-c", f"{imports}; {code}")


def sqlite(**more):
    options = {"transaction_mode": "IMMEDIATE"}
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db", "OPTIONS": options, **more}


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """A real database that is merely named like a test's."""
    settings = postgres_server.settings("test_kitchen")
    address = {"host": settings["HOST"], "port": settings["PORT"], "user": settings["USER"]}
    with psycopg.connect(**address, autocommit=True) as connection:
        connection.execute("CREATE DATABASE test_kitchen")
        yield settings
        connection.execute("DROP DATABASE test_kitchen WITH (FORCE)")


@pytest.mark.parametrize(
    ("database", "command"),
    [
        pytest.param(None, (*DJANGO, "bakery.cases"), id="django-postgres"),
        pytest.param(sqlite(), (*DJANGO, "--parallel=2", *WITHOUT_WORKER), id="parallel-memory"),
        pytest.param(sqlite(TEST={"NAME": "scratch.db"}), (*PYTEST, "-n2"), id="xdist-file"),
    ],
)
def test_nothing_crosses_over_and_nothing_is_left(request, tmp_path, redis, database, command):
    database = database or request.getfixturevalue("postgres")
    developer = Developer(tmp_path / "project", database, redis)
    developer.run("django", "migrate")
    timer = developer.evaluate("print(bake.using(key='real', delay=3600).enqueue().id)")
    runqueue = [sys.executable, "-m", "django", "runqueue"]

    with subprocess.Popen(runqueue, cwd=developer.folder, env=developer.env) as worker:
        try:
            wait_for(lambda: redis.client.exists("delayq:{default}:workers"), timeout=60)
            developer.run(*command, BAKERY_SEEDS="1")
            assert redis.client.keys("*:test-*") == []
            developer.evaluate(f"job = get_job({timer!r}); job.reschedule(delay=0); job.result(60)")
        finally:
            worker.terminate()

    baked = (developer.folder / "baked.txt").read_text().splitlines()
    assert baked.count(database["NAME"]) == 1
