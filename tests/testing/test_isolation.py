"""What the helpers leave alone: the project's Redis, later tests, and projects without them."""

import os
import sys
import time
import tomllib

import pytest

from django_delayq import delayed_task, get_queue
from django_delayq.core import ids
from django_delayq.testing import Simulation
from tests.packaging import installs


@delayed_task(delay=60)
def timer():
    pass


@pytest.mark.django_db(transaction=True)
def test_nothing_reaches_the_projects_redis_and_afterwards_all_is_as_before(redis_server):
    real = timer.enqueue()
    redis_server.client.config_resetstat()

    with Simulation._start(["default"]) as delayq:
        timer.using(key=1).enqueue()
        assert len(delayq.advance(days=100)) == 1
        timer.enqueue()

    assert set(redis_server.client.info("commandstats")) == {"cmdstat_config|resetstat"}
    assert list(get_queue().jobs("scheduled")) == [real]
    assert ids.created_millis(ids.new_token()) <= time.time() * 1000
    assert time.time() <= redis_server.client.time()[0] + 1


def run_pytest(folder, tests, *options, **variables):
    """With our plugin as the package declares it, and no other unless `options` name one."""
    project = tomllib.loads((installs.CHECKOUT / "pyproject.toml").read_text())["project"]
    [plugin] = project["entry-points"]["pytest11"].values()
    (folder / "test_it.py").write_text(tests)
    environment = installs.clean_environment(
        PYTHONPATH=f"{installs.CHECKOUT}:{installs.CHECKOUT / 'example_project'}",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        **variables,
    )
    command = [sys.executable, "-m", "pytest", "-p", plugin, *options]
    return installs.run(*command, cwd=folder, env=environment)


WITHOUT_DJANGO = """
import sys
import pytest

def test_the_plugin_has_imported_nothing():
    assert not {"django", "django_delayq", "fakeredis", "redis"} & sys.modules.keys()

def test_a_missing_extra_is_named():
    sys.modules["lupa"] = None
    with pytest.raises(ImportError, match="'lupa'. Install django-delayq with its extra .testing"):
        import django_delayq.testing
"""

WITH_THE_FIXTURE_ALONE = """
from django.db import connection
from shop.customers import sign_up

def test_the_reminder(delayq, mailoutbox):
    assert connection.is_in_memory_db()
    delayq.only_schedules()
    sign_up("ann@example.com", is_vip=False)
    delayq.advance(days=1)
    assert len(mailoutbox) == 1
"""

WITH_EARLIER_FIXTURES = """
import pytest
from django_delayq import delayed_task

@delayed_task(delay=60)
def timer(label):
    pass

@pytest.fixture(autouse=True)
def unasked(db):
    timer.enqueue("unasked")

@pytest.fixture
def listed_first(db):
    timer.enqueue("listed first")

def test_their_jobs(listed_first, delayq):
    delayq.only_schedules()
    assert [job.args for job in delayq.advance(minutes=1)] == [("unasked",), ("listed first",)]
"""


def test_the_plugin_cannot_break_a_project_without_settings_or_the_extra(tmp_path):
    assert "2 passed" in run_pytest(tmp_path, WITHOUT_DJANGO)


def run_in_the_shop(folder, tests):
    options = "-p", "pytest_django.plugin", "--ds=config.settings"
    return run_pytest(folder, tests, *options, DEMO_DIR=os.fspath(folder))


def test_the_fixture_alone_brings_the_test_database(tmp_path):
    assert "1 passed" in run_in_the_shop(tmp_path, WITH_THE_FIXTURE_ALONE)


def test_the_fixture_has_the_jobs_of_other_fixtures_whatever_their_order(tmp_path):
    assert "1 passed" in run_in_the_shop(tmp_path, WITH_EARLIER_FIXTURES)
