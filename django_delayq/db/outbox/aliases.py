"""Which databases may have an outbox, and which of those are in use.

Callers read only the outboxes in use. A replica, or a database that the project merely reads, must
not slow an enqueue down, or block it by hanging.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction
from django.db.transaction import TransactionManagementError

from ...core import registry, runtime
from ...core.conf import get_config
from ...core.runtime_context import running_job
from ...core.text import describe_error
from .. import tables
from ..sql import error_code, in_savepoint, render_sql
from ..throttled_log import log_throttled

T = TypeVar("T")

_RETRY_AFTER = 5
_WRITE_NOTHING = "UPDATE {table} SET {sent} = 0 WHERE 1 = 0"
# The error codes for "read-only" and "no permission" in PostgreSQL, MySQL and SQLite.
_MAY_NOT_WRITE = ("25006", "42501", 1142, 1290, 1792, 1836, "SQLITE_READONLY")


class OutboxCache:
    """What this process has learnt of the databases' outboxes, by alias."""

    def __init__(self) -> None:
        self.in_use = {DEFAULT_DB_ALIAS}
        self.registered = {DEFAULT_DB_ALIAS}  # known to be listed in OutboxInUse
        self.has_table: set[str] = set()
        # The time of the last failure of each kind, which is not tried again for a few seconds.
        self.table_missing_at: dict[str, float] = {}
        self.read_failed_at: dict[str, float] = {}
        self.register_failed_at: dict[str, float] = {}


cache = OutboxCache()


def is_allowed(alias: str) -> bool:
    """False for a database that the running test may not use."""
    allowed = runtime.current.databases
    return allowed is None or alias in allowed


def may_have_table(alias: str) -> bool:
    settings = connections.settings[alias]
    return (
        is_allowed(alias)
        and settings["ENGINE"] != "django.db.backends.dummy"
        and settings["AUTOCOMMIT"]
        and not settings["TEST"]["MIRROR"]
        and tables.may_migrate(alias)
    )


def has_table(alias: str) -> bool:
    """Whether the outbox table exists. It does not in a database that was never migrated."""
    if alias not in cache.has_table and _is_long_ago(cache.table_missing_at, alias):
        if _finds_table(alias):
            cache.has_table.add(alias)
        else:
            cache.table_missing_at[alias] = time.monotonic()
    return alias in cache.has_table


def _finds_table(alias: str) -> bool:
    database, name = connections[alias], tables.OutboxRow._meta.db_table
    if database.vendor != "postgresql":
        return name in database.introspection.table_names()
    # django-tenants lists only the tenant's own tables, though queries reach the shared ones too.
    with database.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [database.ops.quote_name(name)])
        return bool(cursor.fetchone()[0])


def has_outbox(alias: str) -> bool:
    wanted = get_config().outbox
    return (wanted if isinstance(wanted, bool) else alias in wanted) and may_have_table(alias)


def takes_rows(alias: str) -> bool:
    """Whether the database has an outbox, and its open transaction may write."""
    if not has_outbox(alias) or not has_table(alias):
        return False
    try:
        with transaction.atomic(alias), connections[alias].cursor() as cursor:
            cursor.execute(render_sql(alias, tables.OutboxRow, _WRITE_NOTHING))
    except DatabaseError as error:
        if error_code(error) not in _MAY_NOT_WRITE:
            raise
        return False
    return True


def with_outbox() -> list[str]:
    return [alias for alias in connections if has_outbox(alias)]


def in_use() -> list[str]:
    """The databases whose outbox may have rows."""
    aliases = with_outbox()
    return aliases if isinstance(get_config().outbox, tuple) else _in_use_among(aliases)


def is_only_one_in_use(alias: str) -> bool:
    # `in_use` can take a query, so skip it if another outbox is already known to be in use.
    others = cache.in_use - {alias}
    return not any(map(has_outbox, others & connections.settings.keys())) and in_use() == [alias]


def migrated() -> list[str]:
    """The databases that may have rows or markers, even if OUTBOX has been turned off since."""
    able = list(filter(may_have_table, connections))
    used = {*in_use(), *_in_use_among(able)}
    return [alias for alias in able if alias in used and has_table(alias)]


def mark_in_use(alias: str) -> None:
    """Tell every process that the database's outbox has a row."""
    cache.in_use.add(alias)
    cache.has_table.add(alias)
    cache.read_failed_at.pop(alias, None)
    # Workers know of their atomic tasks' databases, and on SQLite this write could hold a task up.
    if alias not in cache.registered and not (running_job.get() and alias in _of_atomic_tasks()):
        # If this fails, the worker that finds the row registers the database.
        with suppress(Exception):
            records = tables.records_alias()
            # Wait for the commit: the transaction might roll back, and would hold a lock.
            connections[records].on_commit(partial(_register, alias, records))


def discover() -> None:
    """Find and register the outboxes that have rows but were never registered as in use."""
    for alias in set(with_outbox()).difference(in_use()):
        with suppress(Exception):
            rows = tables.OutboxRow.objects.using(alias).filter(database=alias)
            if has_table(alias) and rows.exists():
                mark_in_use(alias)


def in_each(action: Callable[[str], T], required: str | None = None) -> list[T]:
    """Call `action` for each outbox in use. Skip one that fails, unless it is `required`."""

    def if_migrated(alias: str) -> list[T]:
        return [action(alias)] if has_table(alias) else []

    found = [] if required is None else [in_savepoint(required, partial(action, required))]
    for alias in in_use():
        if alias == required or not _is_long_ago(cache.read_failed_at, alias):
            continue
        try:
            found += in_savepoint(alias, partial(if_migrated, alias))
        # Catch more than database errors, since a test case may forbid this alias.
        except Exception as error:
            # One thread's broken transaction must not hide the outbox from the others.
            if not isinstance(error, TransactionManagementError):
                cache.read_failed_at[alias] = time.monotonic()
            log_throttled(
                "Cannot read the outbox of the database %r, so operations that wait there may be "
                "overtaken. %s",
                alias,
                describe_error(error),
            )
    return found


def all_readable() -> bool:
    """Whether `in_each` has not had to skip any outbox lately."""
    return all(_is_long_ago(cache.read_failed_at, alias) for alias in in_use())


def _in_use_among(aliases: list[str]) -> list[str]:
    if not cache.in_use.issuperset(aliases):
        cache.in_use.update(_of_atomic_tasks())
    if not cache.in_use.issuperset(aliases):
        # If the records cannot be read, the code that needs them reports it.
        with suppress(Exception):
            records = tables.records_alias()
            names = tables.OutboxInUse.objects.using(records).values_list("pk", flat=True)
            cache.in_use.update(in_savepoint(records, lambda: list(names.all())))
    return [alias for alias in aliases if alias in cache.in_use]


def _of_atomic_tasks() -> set[str]:
    return {alias for found in registry.declarations() if (alias := found.options.atomic)}


def _register(alias: str, records: str) -> None:
    if alias in cache.registered or not _is_long_ago(cache.register_failed_at, alias):
        return
    in_use = tables.OutboxInUse.objects.using(records)
    try:
        in_savepoint(records, partial(in_use.get_or_create, database=alias))
    except Exception:
        cache.register_failed_at[alias] = time.monotonic()
    else:
        cache.registered.add(alias)


def _is_long_ago(moments: dict[str, float], alias: str) -> bool:
    return time.monotonic() - moments.get(alias, -math.inf) > _RETRY_AFTER
