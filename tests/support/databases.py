"""A pytest plugin that gives each test the databases that it asks for, and no others.

A test with access to the database has SQLite, as `default`. It also has `postgres` or `mysql` if
it has the marker of that name, a parameter that starts with that name, a fixture in `_FIXTURES`,
or the alias in `django_db(databases=...)`.

A server starts when the first test needs it. The processes of a run share it, each with a
database of its own, and pytest's main process stops it at the end.
"""

import fcntl
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from django.db import connections
from django.test.utils import setup_databases

from tests.support.servers import MySQLServer, PostgresServer

SERVERS = {"postgres": PostgresServer, "mysql": MySQLServer}

_FIXTURES = {"records_on_postgres": "postgres", "records_on_mysql": "mysql"}
_WHOLE_SERVER_FIXTURES = {"postgres_server": "postgres", "mysql_server": "mysql"}
_DJANGO_FIXTURES = {"db", "transactional_db", "live_server"}


class _Host:
    """Runs the servers, in pytest's main process."""

    def __init__(self, cleanup):
        self.lock_folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="delayq-"))
        self._cleanup = cleanup
        self._servers = {}
        self._locks = {alias: threading.Lock() for alias in SERVERS}

    def ask(self, alias, action):
        """Start or stop a server. Returns its port and process id, or the text of an error."""
        with self._locks[alias]:
            try:
                if alias not in self._servers:
                    self._servers[alias] = SERVERS[alias]()
                    self._cleanup.callback(self._servers[alias].close)
                server = self._servers[alias]
                getattr(server, action)()
            except Exception as error:
                return f"{type(error).__name__}: {error}"
            return server.port, server.process and server.process.pid


class _RemoteHost:
    """The host, as an xdist worker reaches it."""

    def __init__(self, lock_folder, channel):
        self.lock_folder = lock_folder
        self._channel = channel

    def ask(self, alias, action):
        self._channel.send((alias, action))
        return self._channel.receive()


_HOST = pytest.StashKey[_Host | _RemoteHost]()


class SharedServer:
    """A test's handle on one of the host's servers."""

    def __init__(self, host, alias):
        self._host = host
        self._alias = alias
        self.start()

    def settings(self, *name):
        return SERVERS[self._alias].settings_at(self.port, *name)

    def start(self):
        self._ask("start")

    def stop(self):
        self._ask("stop")

    def _ask(self, action):
        answer = self._host.ask(self._alias, action)
        if isinstance(answer, str):
            pytest.fail(answer, pytrace=False)
        self.port, pid = answer
        self.process = pid and psutil.Process(pid)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_HOST] = _RemoteHost(*config.workerinput["database_host"])
    else:
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        config.stash[_HOST] = _Host(cleanup)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    host, channel = node.config.stash[_HOST], node.gateway.newchannel()
    channel.setcallback(lambda request: channel.send(host.ask(*request)))
    node.workerinput["database_host"] = host.lock_folder, channel


def servers_of(item):
    return [alias for alias in SERVERS if item.get_closest_marker(alias)]


# After the folders' own hooks, which add `django_db`.
@pytest.hookimpl(trylast=True)
def pytest_itemcollected(item):
    """Mark the test with the servers that it asks for, and let Django know of them."""
    for name in _WHOLE_SERVER_FIXTURES.keys() & item.fixturenames:
        item.add_marker(_WHOLE_SERVER_FIXTURES[name])
        item.add_marker("whole_server")
    if not _has_database_access(item):
        return
    marker = item.get_closest_marker("django_db")
    options = marker.kwargs if marker else {}
    listed = options.get("databases", ())
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [
        *(SERVERS if listed == "__all__" else listed),
        *(_FIXTURES[name] for name in _FIXTURES.keys() & item.fixturenames),
        *(value for value in parameters if isinstance(value, str)),
    ]
    for alias in SERVERS:
        if any(word.startswith(alias) for word in words):
            item.add_marker(alias)
    options = {"databases": ["default", *servers_of(item)], **options}
    item.add_marker(pytest.mark.django_db(**options), append=False)


def _has_database_access(item):
    return item.get_closest_marker("django_db") or _DJANGO_FIXTURES.intersection(item.fixturenames)


# Around pytest-timeout's hook, so that waiting for another process does not count.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Keep the other processes off a server while a `whole_server` test has it."""
    mode = fcntl.LOCK_EX if item.get_closest_marker("whole_server") else fcntl.LOCK_SH
    with ExitStack() as locks:
        for alias in servers_of(item):
            file = locks.enter_context(Path(item.config.stash[_HOST].lock_folder, alias).open("w"))
            fcntl.flock(file, mode)
            # Closing is not enough if the test has forked.
            locks.callback(fcntl.flock, file, fcntl.LOCK_UN)
        return (yield)


def _create_database(blocker, alias):
    with blocker.unblock():
        setup_databases(verbosity=0, interactive=False, aliases={alias}, serialized_aliases=())


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker, tmp_path_factory):
    # A file, so that worker processes can open it too.
    file = tmp_path_factory.mktemp("sqlite") / "tests.sqlite3"
    connections["default"].settings_dict["TEST"]["NAME"] = str(file)
    _create_database(django_db_blocker, "default")


def _database_on_server(alias, request):
    config = request.config
    process = getattr(config, "workerinput", {}).get("workerid", "main")
    settings = connections.settings[alias]
    settings.update(SharedServer(config.stash[_HOST], alias).settings())
    settings["TEST"].update(NAME=f"test_{process}", DEPENDENCIES=[])
    _create_database(request.getfixturevalue("django_db_blocker"), alias)


@pytest.fixture(scope="session")
def _postgres_database(request, django_db_setup):
    _database_on_server("postgres", request)


@pytest.fixture(scope="session")
def _mysql_database(request, django_db_setup):
    _database_on_server("mysql", request)


@pytest.fixture
def only_its_databases(request):
    """For this test, and the processes that it starts, DATABASES lacks the other aliases."""
    wanted, everything = servers_of(request.node), dict(connections.settings)
    for alias in wanted:
        request.getfixturevalue(f"_{alias}_database")
    for alias in SERVERS.keys() - wanted:
        connections[alias].close()
        del connections[alias], connections.settings[alias]
    yield
    for alias in wanted:
        # Another process may restart the server, or count its connections.
        connections[alias].close()
    connections.settings.clear()
    connections.settings.update(everything)


@pytest.fixture
def _django_db_helper(only_its_databases, _django_db_helper):
    """pytest-django's fixture behind every kind of access, which must come second."""


def _server(alias, request):
    if alias not in servers_of(request.node):
        pytest.fail(f"A test that takes this fixture while it runs must be marked {alias}.")
    return SharedServer(request.config.stash[_HOST], alias)


@pytest.fixture
def postgres_server(request):
    """The test may stop it or freeze it, and must leave it running."""
    return _server("postgres", request)


@pytest.fixture
def mysql_server(request):
    return _server("mysql", request)
