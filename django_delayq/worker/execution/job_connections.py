"""Gives each job database connections that are as good as a request's, without reconnecting."""

import time
from contextlib import suppress

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ...exceptions import OpenTransaction
from .connection_budget import is_scarce

# libpq's states for a transaction that is open, and for one that has failed.
_IN_TRANSACTION = (2, 3)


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
        # Closing hands a pooled connection back for the other threads.
        or settings["OPTIONS"].get("pool")
        or is_scarce(database.alias)
        or (settings["CONN_MAX_AGE"] and time.monotonic() >= (database.close_at or 0))
    )


def _close(database: BaseDatabaseWrapper) -> None:
    with suppress(Exception):
        database.close()
