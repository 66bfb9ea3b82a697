"""Helpers that run the package's queries cheaply, without harming the caller's transaction."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from django.db import DatabaseError, Error, OperationalError, connections, transaction
from django.db.models import Model

from ..core import runtime
from ..core.text import lacks_table
from ..exceptions import ConfigurationError

T = TypeVar("T")

UNSUPPORTED_ENGINE = "delayq.E007"

_MAX_COLUMNS = 1000  # PostgreSQL allows 1,664
_SQLITE_TIMEOUT = 5  # the default of Python's sqlite3


class StaleSnapshot(Exception):
    """SQLite refuses writes on this connection until it has finished an open read."""


class Column(NamedTuple):
    """A subquery with one value, so that several lookups can share a query."""

    sql: str
    values: Sequence[object]


def render_sql(alias: str, model: type[Model], template: str) -> str:
    """Fill in `{table}` and `{column}` names. The ORM would double the cost of an enqueue."""
    return _render_sql(alias, model, model._meta.db_table, template)


@functools.lru_cache(200)
def _render_sql(alias: str, model: type[Model], table: str, template: str) -> str:
    problem = unsupported_engine(alias)
    if problem and UNSUPPORTED_ENGINE not in settings.SILENCED_SYSTEM_CHECKS:
        raise ConfigurationError(problem)
    quote = connections[alias].ops.quote_name
    names = {field.attname: quote(field.attname) for field in model._meta.concrete_fields}
    return template.format(table=quote(table), **names)


def unsupported_engine(alias: str) -> str | None:
    """The error message for an unsupported database. PostGIS and the like count as their vendor."""
    database = connections[alias]
    if database.vendor in ("postgresql", "mysql", "sqlite"):
        return None
    return (
        f"The database {alias!r} is {database.display_name}, but django-delayq supports only "
        "PostgreSQL, MySQL, MariaDB and SQLite. Route the django_delayq app to one of those, and "
        f'leave {alias!r} out of DELAYQ["OUTBOX"] and of each task\'s atomic=.'
    )


def fetch(alias: str, model: type[Model], template: str, *values: Any) -> list[tuple[Any, ...]]:
    with connections[alias].cursor() as cursor:
        cursor.execute(render_sql(alias, model, template), values)
        return list(cursor.fetchall())


def fetch_columns(alias: str, columns: Sequence[Column]) -> list[Any]:
    found: list[Any] = []
    with connections[alias].cursor() as cursor:
        for start in range(0, len(columns), _MAX_COLUMNS):
            some = columns[start : start + _MAX_COLUMNS]
            values: list[Any] = [value for column in some for value in column.values]
            cursor.execute(f"SELECT {', '.join(column.sql for column in some)}", values)
            found += cursor.fetchone()
    return found


@contextmanager
def force_index(model: type[Model], index: str) -> Iterator[None]:
    """Make MySQL use this index, if one is named, for the block's filtered reads of the model.

    For an order with a limit, MySQL takes any index in that order, whatever it must then skip.
    """
    table = f"FROM `{model._meta.db_table}`"

    def add_hint(execute: Callable[..., Any], statement: str, *rest: Any) -> Any:
        hinted = statement.replace(f"{table} WHERE", f"{table} FORCE INDEX ({index}) WHERE")
        return execute(hinted, *rest)

    with ExitStack() as stack:
        # A router may send each read to another replica.
        for database in connections.all():
            if index and database.vendor == "mysql":
                stack.enter_context(database.execute_wrapper(add_hint))
        yield


def in_savepoint(alias: str, work: Callable[[], T], again: Callable[[], T] | None = None) -> T:
    """Run `work` so that an error breaks no open transaction and leaves no dead connection.

    If the database had dropped the connection, retry on a new one, with `again` if that is given.
    """
    database = connections[alias]
    if database.in_atomic_block:
        with transaction.atomic(alias):
            return work()
    was_connected = database.connection is not None
    try:
        return work()
    except Error:
        if database.connection is None or database.is_usable():
            raise
        with suppress(Error):
            database.close()
        if not was_connected:
            raise
    return in_savepoint(alias, again or work)


def if_migrated(alias: str, work: Callable[[], T], default: T) -> T:
    """Run `work`, or return `default` if it needs a table that a later migration adds."""
    try:
        return in_savepoint(alias, work)
    except DatabaseError as error:
        if not lacks_table(error):
            raise
        return default


def lock_if_sqlite(alias: str, model: type[Model]) -> None:
    """Take SQLite's one lock, which a transaction that has already read would not wait for."""
    if connections[alias].vendor == "sqlite":
        with connections[alias].cursor() as cursor:
            cursor.execute(render_sql(alias, model, "DELETE FROM {table} WHERE 1 = 0"))


def error_code(error: Exception) -> object:
    """The database's own name or number for the error."""
    names = "sqlstate", "pgcode", "sqlite_errorname"
    codes = (getattr(error.__cause__, name, None) for name in names)
    # PyMySQL has a SQLSTATE too, but only its number tells errors apart.
    number = next(iter(error.args), None)
    return number if isinstance(number, int) else next(filter(None, codes), None)


def wait_to_write(alias: str, write: Callable[[], object]) -> None:
    """Retry `write` while SQLite is locked. Inside an `.iterator()`, SQLite does not wait."""
    first_try = time.monotonic()
    while True:
        this_try = time.monotonic()
        try:
            write()
            return
        except OperationalError as error:
            code = error_code(error)
            if code == "SQLITE_BUSY_SNAPSHOT":
                raise StaleSnapshot from error
            timeout = connections[alias].settings_dict["OPTIONS"].get("timeout", _SQLITE_TIMEOUT)
            now = time.monotonic()
            # Without WAL, the other writer waits for the iterator until its own timeout.
            has_waited = now - this_try > timeout / 2 or now - first_try > 3 * timeout
            if code != "SQLITE_BUSY" or has_waited:
                raise
        time.sleep(0.001)


def where_writable(work: Callable[[], T]) -> T:
    """Run `work` on the caller's connection if that can write, or else on a new one."""
    if not is_on_event_loop():
        try:
            return work()
        except StaleSnapshot:
            pass
    return _on_another_thread(work)


def is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def outside_event_loop(work: Callable[[], T]) -> T:
    """Run `work`, on another thread if this one has an event loop, where Django refuses queries."""
    return _on_another_thread(work) if is_on_event_loop() else work()


def _on_another_thread(work: Callable[[], T]) -> T:
    def work_and_close() -> T:
        borrowed = runtime.current.shared_connections()
        for database in borrowed:
            database.inc_thread_sharing()
            connections[database.alias] = database
        try:
            return work()
        finally:
            for database in borrowed:
                del connections[database.alias]
                database.dec_thread_sharing()
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work_and_close).result()
