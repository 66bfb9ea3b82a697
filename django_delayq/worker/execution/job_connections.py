"""Gives each job database connections that are as good as a request's, without reconnecting."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from ...exceptions import OpenTransaction
from .connection_budget import is_scarce

# libpq's states for a transaction that is open, and for one that has failed.
_IN_TRANSACTION = (2, 3)
# The statements whose effect outlasts their transaction, and ends with the connection.
_CHANGES_SESSION = re.compile(
    r"\s*(SET\s+(?!LOCAL\b|CONSTRAINTS\b|TRANSACTION\b)|CREATE\s+TEMP|LOCK\s+TABLES\b"
    r"|(USE|LISTEN|PREPARE|ATTACH)\s|PRAGMA\s[^=]*="
    r"|SELECT\s+(pg_catalog\.)?(set_config|pg_(try_)?advisory_lock|get_lock))",
    re.IGNORECASE,
)


class _SessionWatch:
    """An execute wrapper that notices when a job changes its session, as with SET search_path."""

    def __init__(self) -> None:
        self.is_changed = False

    def __call__(self, execute: Callable[..., Any], sql: object, *arguments: Any) -> Any:
        # psycopg's composed statements are no strings, and are how SET gets a quoted name.
        if not isinstance(sql, str) or _CHANGES_SESSION.match(sql):
            self.is_changed = True
        return execute(sql, *arguments)


def watch_sessions() -> None:
    """Watch each connection that opens from now on, once the project's receivers have set it up."""
    connection_created.connect(_watch_session)


def _watch_session(connection: BaseDatabaseWrapper, **_: object) -> None:
    # With persistent connections, the project's requests share their sessions too.
    if connection.settings_dict["CONN_MAX_AGE"] != 0:
        return
    if watch := _session_watch(connection):
        watch.is_changed = False
    else:
        # Insert it first, since an execute_wrapper() block that is open will pop the last.
        connection.execute_wrappers.insert(0, _SessionWatch())


def _session_watch(database: BaseDatabaseWrapper) -> _SessionWatch | None:
    return next((each for each in database.execute_wrappers if type(each) is _SessionWatch), None)


class ThreadDatabases:
    """The connections of the thread that makes this object."""

    def __init__(self) -> None:
        self._all = connections.all()

    @property
    def any_open(self) -> bool:
        return any(database.connection is not None for database in self._all)

    def clean_up(self) -> OpenTransaction | None:
        """Clean up after a job. Returns an error if the job's last writes had to be rolled back."""
        error = None
        for database in self._all:
            if database.connection is None:
                continue
            database.queries_log.clear()
            if _in_transaction(database):
                error = OpenTransaction(
                    f"The task left a transaction open on the database {database.alias!r}, which "
                    "was rolled back. Use `with transaction.atomic():`."
                )
            elif _should_close(database):
                _close(database)
            else:
                # Django then tests the connection if, and only if, the next job uses it.
                database.health_check_enabled, database.health_check_done = True, False
        if error:
            self.close()
        return error

    def close(self) -> None:
        for database in self._all:
            _close(database)
            # Closing inside atomic() leaves the wrapper unusable for good.
            if database.in_atomic_block:
                del connections[database.alias]
        self._all = connections.all()


def _in_transaction(database: BaseDatabaseWrapper) -> bool:
    if database.in_atomic_block or database.autocommit != database.settings_dict["AUTOCOMMIT"]:
        return True
    if not database.autocommit:
        return False
    # Only the driver knows of a raw BEGIN.
    if database.vendor == "postgresql":
        return database.connection.info.transaction_status in _IN_TRANSACTION
    if database.vendor == "mysql":
        # PyMySQL shows the server's flags. mysqlclient has no way to tell.
        return bool(getattr(database.connection, "server_status", 0) & 1)
    return getattr(database.connection, "in_transaction", False) is True


def _should_close(database: BaseDatabaseWrapper) -> bool:
    settings = database.settings_dict
    return bool(
        database.errors_occurred
        or not database.autocommit
        or ((watch := _session_watch(database)) and watch.is_changed)
        # Closing hands a pooled connection back for the other threads.
        or settings["OPTIONS"].get("pool")
        or is_scarce(database.alias)
        or (settings["CONN_MAX_AGE"] and time.monotonic() >= (database.close_at or 0))
    )


def _close(database: BaseDatabaseWrapper) -> None:
    with suppress(Exception):
        database.close()
