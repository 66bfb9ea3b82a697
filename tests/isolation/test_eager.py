"""A project of its own in eager mode: with no Redis, and beside its developer's real jobs."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from django_delayq.testing import _pytest_plugin
from tests.isolation.developer import Developer

pytestmark = pytest.mark.slow

EAGER = json.dumps({"EAGER": True})
PYTEST = ("pytest", "-p", "no:cacheprovider")


@pytest.fixture
def developer(tmp_path, redis):
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "real.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        "TEST": {"NAME": "scratch.db"},
    }
    developer = Developer(tmp_path / "project", database, redis)
    # This checkout's plugin hides the copy that was installed.
    shutil.copy(_pytest_plugin.__file__, developer.folder / "django_delayq_pytest.py")
    return developer


def failure_of(developer, *arguments, **env):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=developer.folder, env=developer.env | env, capture_output=True, text=True
    )
    assert done.returncode
    return done.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("django", "test", "bakery.eager_cases"),
        (*PYTEST, "bakery/eager_cases.py", "bakery/eager_functions.py"),
    ],
    ids=["django", "pytest"],
)
def test_an_ordinary_suite_passes_and_no_test_sees_anothers_jobs(developer, command):
    developer.run(*command, BAKERY_DELAYQ=EAGER)

    assert set((developer.folder / "baked.txt").read_text().split()) >= {"scratch.db"}


def test_only_a_test_run_can_do_without_an_address(developer):
    developer.run("django", "test", "bakery.helper_cases", BAKERY_DELAYQ="{}")

    error = failure_of(developer, "-m", "django", "check", BAKERY_DELAYQ="{}")
    assert 'DELAYQ = {"URL": "redis://' in error
    assert 'DELAYQ = {"EAGER": True}' in error


def test_a_test_run_takes_an_unset_environment_variable_for_no_address(developer):
    unset = json.dumps({"URL": None})

    developer.run(*PYTEST, "bakery/helper_cases.py", BAKERY_DELAYQ=unset)


def test_a_process_that_ends_says_which_jobs_it_loses(developer):
    def log_of(code):
        program = f"import django; django.setup(); from bakery.tasks import bake; {code}; exit(1)"
        return failure_of(developer, "-c", program, BAKERY_DELAYQ=EAGER)

    assert log_of("bake.enqueue(); bake.using(delay=60).enqueue().cancel()") == ""
    assert "2 jobs that had yet to run" in log_of("bake.using(delay=60).enqueue_many([(), ()])")


def test_a_missing_extra_is_named(developer):
    program = "import sys, django; sys.modules['fakeredis'] = None; django.setup()"

    error = failure_of(developer, "-c", program, BAKERY_DELAYQ=EAGER)

    assert "needs the module 'fakeredis'" in error
    assert 'extra "testing"' in error


def test_a_setting_that_a_test_runner_assigns_counts(developer):
    assign = "from django.conf import settings; settings.DELAYQ = {'EAGER': True}"
    developer.env["BAKERY_DELAYQ"] = "{}"

    assert developer.evaluate(f"{assign}; print(bake.enqueue().state)") == "succeeded"


MEDDLE = """
from django.core.management import call_command
from django.db import transaction
from django_delayq import get_queue

call_command("migrate")
with transaction.atomic():
    bake.by_key("real").cancel()
    bake.using(key="real", delay=3600).enqueue()
    bake.enqueue()
for subcommand in ("restore", "disown", "takeover", "prune", "stats", "health"):
    call_command("delayq", subcommand)
get_queue().pause()
"""


def test_a_real_database_and_its_redis_are_left_alone(developer, redis):
    def dump():
        with closing(sqlite3.connect(developer.folder / "real.db")) as database:
            return list(database.iterdump())

    def connections():
        return redis.client.info("stats")["total_connections_received"]

    developer.run("django", "migrate")
    # One timer gets a record, and one job is still in the outbox.
    developer.evaluate(
        "from django.core.management import call_command\n"
        "bake.using(key='real', delay=3600).enqueue()\n"
        "call_command('runqueue', '--burst')\n"
        "bake.enqueue()"
    )
    before = dump(), connections()

    developer.env["BAKERY_DELAYQ"] = json.dumps({"URL": redis.url, "EAGER": True})
    developer.evaluate(MEDDLE)

    assert (dump(), connections()) == before
    assert (developer.folder / "baked.txt").read_text() == "real.db\n"
