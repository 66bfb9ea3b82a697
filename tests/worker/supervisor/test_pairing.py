"""Copies, strangers, moves and backups, each with real commands on a database of its own."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.servers import HOST
from tests.support.waiting import wait_for

# Each test gives its databases the same names.
pytestmark = pytest.mark.whole_server


class Site:
    """An installation: its commands run in processes of their own."""

    def __init__(self, manage, database, **delayq):
        self._manage, self.database, self.delayq = manage, database, delayq

    def start(self, *arguments):
        delayq = {"LEASE": 2, **self.delayq}
        return self._manage(*arguments, DATABASES={"default": self.database}, DELAYQ=delayq)

    def run(self, *arguments, status=0):
        command = self.start(*arguments)
        assert command.wait() == status, command.output
        return command.output

    def call(self, code, status=0):
        imports = "from django_delayq.models import *; from tests.project.tasks import *"
        return self.run("shell", "-v0", "-c", f"{imports}\n{code}", status=status).strip()

    def burst(self, status=0):
        return self.run("runqueue", "--burst", "--queues", "default", status=status)


class SQLite:
    def __init__(self, folder):
        self._folder = folder

    def settings(self, name):
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": str(self._folder / name),
            "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        }

    def create(self, name):
        return self.settings(name)

    def copy(self, source, target):
        old, new = (sqlite3.connect(self._folder / name) for name in (source, target))
        with closing(old), closing(new):
            old.backup(new)
        return self.settings(target)


class Postgres:
    def __init__(self, server):
        self._server = server

    def create(self, name):
        return self.copy("template0", name)

    def copy(self, source, target):
        with psycopg.connect(
            host=HOST, port=self._server.port, user="postgres", autocommit=True
        ) as server:
            server.execute(f"DROP DATABASE IF EXISTS {target} WITH (FORCE)")
            server.execute(f"CREATE DATABASE {target} TEMPLATE {source}")
        return self._server.settings(target)


@pytest.fixture
def databases(request, tmp_path):
    if getattr(request, "param", ""):
        return Postgres(request.getfixturevalue("postgres_server"))
    return SQLite(tmp_path)


@pytest.fixture
def site(manage, databases, redis_server):
    def make(name, copy_of=None, **delayq):
        database = databases.copy(copy_of, name) if copy_of else databases.create(name)
        made = Site(manage, database, **{"URL": redis_server.url, **delayq})
        if not copy_of:
            made.run("migrate", "django_delayq")
        return made

    return make


@pytest.fixture
def production(site):
    """With a recorded timer."""
    production = site("production")
    production.call("mark.using(key='timer', delay=3600).enqueue('timer')")
    production.burst()
    return production


on_postgres_too = pytest.mark.parametrize("databases", ["", "postgres"], indirect=True)


@on_postgres_too
def test_a_copy_with_its_own_redis_runs_only_its_own_jobs(production, site, own_redis, journal):
    production.call("mark.enqueue('row')")
    staging = site("staging", copy_of="production", URL=own_redis().url)

    staging.call("mark.enqueue('own'); mark.by_key('timer').reschedule(delay=0)")
    output = staging.burst()

    assert journal.labels() == ["own"]
    assert "has inherited 2 jobs" in output
    assert "CRITICAL" not in output


def test_a_copy_on_the_same_redis_is_refused_while_production_works(production, site, journal):
    worker = production.start("runqueue", "--queues", "default")
    production.call("echo.enqueue().result(60)")
    wait_for(
        lambda: (
            production.call("print(JobRecord.objects.filter(state='succeeded').count())") == "1"
        ),
        60,
    )
    staging = site("staging", copy_of="production")

    refusal = staging.burst(status=1)
    outcome = staging.call("print(mark.by_key('timer').cancel())")

    assert "still at work" in refusal
    assert "PREFIX" in refusal
    assert "may be a copy" in outcome
    assert outcome.endswith("pending")
    assert production.call("print(mark.by_key('timer').state)") == "scheduled"
    assert "ERROR" not in worker.output


@on_postgres_too
def test_a_database_that_has_moved_goes_on_and_locks_the_first_out(production, site, journal):
    moved = site("moved", copy_of="production")

    moved.call("mark.by_key('timer').reschedule(delay=0)")
    moved.burst()

    assert journal.labels() == ["timer"]
    assert "belong to another database" in production.burst(status=1)


def test_a_stranger_is_refused_until_it_takes_redis_over(production, site, journal):
    production.call("mark.enqueue('ready')")
    stranger = site("stranger")

    refusals = [
        stranger.burst(status=1),
        stranger.call("mark.by_key('timer').cancel()", status=1),
    ]

    assert all('DELAYQ["PREFIX"]' in text and "delayq takeover" in text for text in refusals)
    assert journal.labels() == []
    stranger.run("delayq", "takeover")
    stranger.burst()
    assert journal.labels() == ["ready"]
    assert stranger.call("print(mark.by_key('timer').state)") == "scheduled"


def test_a_worker_whose_database_is_not_migrated_takes_no_job(
    production, manage, databases, redis_server, journal
):
    production.call("mark.enqueue('ready')")
    stranger = Site(manage, databases.create("empty"), URL=redis_server.url)

    assert "belong to another database" in stranger.burst(status=1)
    assert journal.labels() == []


def test_a_copy_that_comes_by_just_after_a_flush_leaves_redis_to_production(
    production, site, own_redis, redis_server
):
    staging = site("staging", copy_of="production", URL=own_redis().url)
    staging.burst()
    # It then makes no look of its own, so only the copy's question can wake it.
    production.delayq |= {"LEASE": 600, "IDLE_CHECK": 600}
    production.start("runqueue", "--queues", "default")
    production.call("echo.enqueue().result(60)")
    wait_for(lambda: not redis_server.client.xlen("delayq:{default}:events"), 60)
    staging.delayq["URL"] = redis_server.url
    redis_server.client.flushall()

    assert "belong to another database" in staging.burst(status=1)
    wait_for(lambda: redis_server.client.exists("delayq:{default}:keys"), 60)


def test_workers_that_start_together_after_a_move_all_go_on(production, site, journal):
    moved = site("moved", copy_of="production")
    moved.call("mark.by_key('timer').reschedule(delay=0)")

    workers = [moved.start("runqueue", "--burst", "--queues", "default") for _ in range(3)]

    assert [worker.wait() for worker in workers] == [0] * 3, [w.output for w in workers]
    assert journal.labels() == ["timer"]


def test_a_first_call_in_a_transaction_waits_for_sqlites_lock(production):
    del production.database["OPTIONS"]
    code = f"""
import sqlite3, threading
from django.db import transaction
other = sqlite3.connect({production.database["NAME"]!r}, check_same_thread=False)
other.execute("BEGIN IMMEDIATE")
threading.Timer(1, other.rollback).start()
with transaction.atomic():
    job = mark.enqueue("first")
print(job.state)
"""
    assert production.call(code).endswith("ready")
