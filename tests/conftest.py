import gc
import os
import signal
import sys

import pytest
from django.conf import settings as django_settings
from django.contrib.auth.management import create_permissions
from django.contrib.contenttypes.management import create_contenttypes
from django.db import connections
from django.db.models.signals import post_migrate
from hypothesis import settings as hypothesis_settings

from django_delayq.core import key_spaces, registry
from django_delayq.db.outbox import aliases, snapshots
from tests.project.journal import VARIABLE, Journal
from tests.support.servers import RedisServer
from tests.support.workers import Process

pytest_plugins = ["tests.support.databases", "tests.support.selection"]

hypothesis_settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    # These tests are of production's behaviour. tests/isolation has those of a project's own.
    key_spaces.is_test_process = lambda: False
    key_spaces.inherit("")
    # `nohup` and a script's `&` ignore signals, and a process would inherit that from pytest.
    # It does not inherit a handler, so one that does nothing keeps pytest as it was started.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_IGN:
            is_ctrl_c = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_ctrl_c else lambda *_: None)


def pytest_collection_finish():
    # Collections then pass over the modules and the tests, which stay to the end anyway.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _permissions_on_the_default_database_only():
    """Users live there alone, and making permissions again is most of what a flush costs."""

    def create(using, **arguments):
        if using == "default":
            # It makes the content types too.
            create_permissions(using=using, **arguments)

    post_migrate.disconnect(create_contenttypes)
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    post_migrate.connect(create, weak=False)


@pytest.fixture(autouse=True)
def _no_database_is_remembered(monkeypatch):
    """What a process has learnt of its outboxes is void once their tables are flushed."""
    monkeypatch.setattr(aliases, "cache", aliases.OutboxCache())
    snapshots.use_of.cache_clear()


@pytest.fixture(autouse=True)
def _no_task_needs_a_missing_database(request, monkeypatch):
    """Collecting other modules has declared atomic tasks on databases that this test lacks."""
    for name, declaration in list(registry._by_name.items()):
        alias = declaration.options.atomic
        if alias in ("postgres", "mysql") and not request.node.get_closest_marker(alias):
            monkeypatch.delitem(registry._by_name, name)


@pytest.fixture(autouse=True)
def _no_workflow_keeps_records_for_other_tests(request, monkeypatch):
    """Collecting other modules has declared workflows, which have records at any audit level."""
    for found in registry.workflows() if "workflow" not in request.node.nodeid else ():
        if found.function.__module__ != request.module.__name__:
            monkeypatch.delitem(registry._by_name, found.options.name)


@pytest.fixture(scope="session")
def live_server(django_db_setup, live_server):
    """If it started first, it would take SQLite to be in memory and share the test's connection."""
    return live_server


@pytest.fixture(scope="session")
def shared_redis():
    with RedisServer("--appendonly", "yes", "--appendfsync", "no") as server:
        yield server


@pytest.fixture
def redis_server(shared_redis, settings):
    """An empty Redis that the queue uses."""
    shared_redis.client.flushall()
    settings.DELAYQ = {"URL": shared_redis.url}
    return shared_redis


@pytest.fixture
def configure(settings):
    """Changes keys of DELAYQ, for this process and for the processes started afterwards."""

    def configure(**keys):
        settings.DELAYQ = {**settings.DELAYQ, **keys}

    return configure


@pytest.fixture
def own_redis(configure):
    """Starts a Redis with the given arguments for this test alone, and makes the queue use it."""
    servers = []

    def start(*arguments):
        servers.append(server := RedisServer(*arguments))
        server.start()
        configure(URL=server.url)
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def records_on_postgres(settings):
    settings.DATABASE_ROUTERS = ["tests.project.routers.RecordsOnPostgres"]


@pytest.fixture
def records_on_mysql(settings):
    settings.DATABASE_ROUTERS = ["tests.project.routers.RecordsOnMySQL"]


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def records_on_each_database(request):
    if request.param != "sqlite":
        request.getfixturevalue(f"records_on_{request.param}")


@pytest.fixture(params=["default", "postgres", "mysql"])
def each_database(request):
    """The alias."""
    return request.param


@pytest.fixture
def scratch_registry():
    """Forgets the tasks and queues that the test declares."""
    tasks, queues = dict(registry._by_name), set(registry._queues)
    yield
    registry._by_name.clear()
    registry._by_name.update(tasks)
    registry._queues.intersection_update(queues)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The folder of an importable package, `bakery`."""
    (folder := tmp_path / "bakery").mkdir()
    (folder / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "bakery"]:
        del sys.modules[name]


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, os.fspath(tmp_path / "journal"))
    return Journal(tmp_path / "journal")


@pytest.fixture
def manage(request, tmp_path, journal, only_its_databases):
    """Starts `manage.py` with this test's Redis and databases, and any further `settings`."""
    processes, failures = [], request.session.testsfailed

    def start(*arguments, environment=None, output=None, **settings):
        shared = {
            "DELAYQ": django_settings.DELAYQ,
            "DATABASES": {alias: connections[alias].settings_dict for alias in connections},
            "DATABASE_ROUTERS": django_settings.DATABASE_ROUTERS,
        }
        log = tmp_path / f"process-{len(processes)}.log"
        processes.append(Process(arguments, shared | settings, log, environment, output))
        return processes[-1]

    yield start
    try:
        if request.session.testsfailed > failures:
            print(f"Load average: {os.getloadavg()[0]:.1f}")
            for process in processes:
                print(process.report())
    finally:
        for process in processes:
            process.kill()
