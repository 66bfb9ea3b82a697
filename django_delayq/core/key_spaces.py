"""Detects a test run, and gives it its own Redis key space, which is a suffix to PREFIX.

The suffix derives from the test database, so any process that uses that database finds it.
"""

import functools
import hashlib
import os
import socket
import sys
import threading
from contextlib import closing, suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.utils import load_backend

# Marks a test database with a row in django_migrations, which survives a flush and a clone.
_MARK = "django_delayq.tests"
_MARK_TIMEOUT = 5
_LOCAL_HOSTS = ("", "localhost", "127.0.0.1", "::1")

_first_pid = os.getpid()
_real_names: dict[str, str] = {}
_is_test_process = False
_inherited: str | None = None


def is_test_process() -> bool:
    """Whether Django's setup_test_environment() has run, as it has under any test runner."""
    global _is_test_process
    if not _is_test_process and "django.test.utils" in sys.modules:
        state = getattr(sys.modules["django.test.utils"], "_TestState", None)
        _is_test_process = hasattr(state, "saved_data")
    return _is_test_process


def runs_the_tests() -> bool:
    """Whether this is a test runner's own process, not one that a test has started or forked."""
    return is_test_process() and (os.getpid() == _first_pid or _parallel_worker() > 0)


def current() -> str:
    """The suffix to PREFIX. It is empty except in a test run or on a test database."""
    if _inherited is not None:
        return _inherited
    if not (alias := main_alias()):
        return _hashed(socket.gethostname(), _first_pid) if is_test_process() else ""
    if not is_test_process() and not _has_mark(alias):
        return ""
    database = connections.settings[alias]
    host, name = database["HOST"] or "", str(database["NAME"])
    if _is_in_memory(name) or (is_test_process() and not _was_made_for_tests(alias)):
        return _hashed(socket.gethostname(), _first_pid, _parallel_worker())
    if _is_sqlite(database):
        return _hashed(socket.gethostname(), os.path.realpath(name))
    is_local = host in _LOCAL_HOSTS or host.startswith("/")
    return _hashed(socket.gethostname() if is_local else host, str(database["PORT"]), name)


def inherit(key_space: str) -> None:
    """Fixes the key space in a worker's child process, which must use its supervisor's."""
    global _inherited
    _inherited = key_space


def main_alias() -> str | None:
    """The database that names the key space: the default one, unless the project leaves it out."""
    databases = connections.settings
    aliases = (DEFAULT_DB_ALIAS, *databases)
    return next((a for a in aliases if databases[a]["ENGINE"] != "django.db.backends.dummy"), None)


def note_real_names() -> None:
    """Records the database names at start-up, before a test runner replaces them."""
    for alias, database in connections.settings.items():
        _real_names.setdefault(alias, str(database["NAME"]))


def mark_test_database(*, using: str, **kwargs: object) -> None:
    """Marks a newly created test database as one. A receiver of pre_migrate."""
    from django.db.migrations.recorder import MigrationRecorder

    if is_test_process() and using == main_alias() and _was_made_for_tests(using):
        recorder = MigrationRecorder(connections[using])
        recorder.ensure_schema()
        recorder.migration_qs.get_or_create(app=_MARK, name="test_database")


def _was_made_for_tests(alias: str) -> bool:
    database = connections.settings[alias]
    name = str(database["NAME"])
    return name != _real_names.get(alias, name) or name == str(database["TEST"]["NAME"])


def _has_mark(alias: str) -> bool:
    """Whether the database has the test mark. Queried only if named like a test database."""
    database = connections.settings[alias]
    name, test_name = str(database["NAME"]), database["TEST"]["NAME"]
    # Parallel runs add a suffix.
    has_test_name = test_name and name.startswith(os.path.splitext(test_name)[0])
    if "test" not in name.lower() and not has_test_name:
        return False
    # Connecting would create the file.
    if _is_sqlite(database) and not os.path.exists(name):
        return False
    return _read_mark(alias, name)


@functools.cache
def _read_mark(alias: str, name: str) -> bool:
    """Reads the mark, or returns False on any error or timeout.

    Uses its own thread and connection, since the caller may be async or in a transaction.
    """
    found = threading.Event()
    database = connections.settings[alias]
    options = {key: value for key, value in database["OPTIONS"].items() if key != "pool"}

    def read() -> None:
        backend = load_backend(database["ENGINE"])
        connection = backend.DatabaseWrapper({**database, "OPTIONS": options}, alias)
        with suppress(Exception), closing(connection), connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM django_migrations WHERE app = %s", [_MARK])
            if cursor.fetchone():
                found.set()

    thread = threading.Thread(target=read, name="delayq-test-mark", daemon=True)
    thread.start()
    thread.join(_MARK_TIMEOUT)
    return found.is_set()


def _parallel_worker() -> int:
    """This process's number under `manage.py test --parallel`, or 0."""
    return getattr(sys.modules.get("django.test.runner"), "_worker_id", 0)


def _is_sqlite(database: dict[str, Any]) -> bool:
    return str(database["ENGINE"]).endswith(("sqlite3", "spatialite"))


def _is_in_memory(name: str) -> bool:
    return name == ":memory:" or "mode=memory" in name


def _hashed(*parts: object) -> str:
    return f":test-{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"
