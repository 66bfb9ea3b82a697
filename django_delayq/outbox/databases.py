"""Which databases have an outbox, and reading them without harm to the caller."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from django.db import connections, router, transaction

from .. import registry, tables
from ..conf import get_config
from ..wording import database_trouble
from .notices import notice

T = TypeVar("T")

_LOOK_AGAIN_AFTER = 5

_have_table: set[str] = set()
_lacked_table_at: dict[str, float] = {}
_failed_at: dict[str, float] = {}


def may_have_table(alias: str) -> bool:
    settings = connections.settings[alias]
    return (
        settings["ENGINE"] != "django.db.backends.dummy"
        and settings["AUTOCOMMIT"]
        and not settings["TEST"]["MIRROR"]
        and router.allow_migrate_model(alias, tables.OutboxRow)
    )


def has_outbox(alias: str) -> bool:
    wanted = get_config().outbox
    return (wanted if isinstance(wanted, bool) else alias in wanted) and may_have_table(alias)


def with_outbox() -> list[str]:
    return [alias for alias in connections if has_outbox(alias)]


def migrated() -> list[str]:
    """Those with the package's tables in use, also if OUTBOX has been turned off since."""
    wanted = get_config().outbox
    named = wanted if isinstance(wanted, tuple) else connections
    atomic = {declaration.options.atomic for declaration in registry.declarations()}
    chosen = (alias for alias in connections if alias in named or alias in atomic)
    return [alias for alias in chosen if may_have_table(alias) and has_table(alias)]


def note_table(alias: str) -> None:
    _have_table.add(alias)
    _failed_at.pop(alias, None)


def has_table(alias: str) -> bool:
    """False for a database that was never migrated, as one that the project only reads."""
    if alias not in _have_table and _is_long_ago(_lacked_table_at, alias):
        if tables.OutboxRow._meta.db_table in connections[alias].introspection.table_names():
            _have_table.add(alias)
        else:
            _lacked_table_at[alias] = time.monotonic()
    return alias in _have_table


def read_each(read: Callable[[str], T], required: str | None = None) -> list[T]:
    """What `read` finds in each outbox. Only an error of the `required` one is raised."""
    found = []
    for alias in with_outbox() if required is None else {required, *with_outbox()}:
        if alias != required and not _is_long_ago(_failed_at, alias):
            continue
        try:
            with harmless(alias):
                if alias == required or has_table(alias):
                    found.append(read(alias))
        # Not only the database's errors: a test case may forbid this alias.
        except Exception as error:
            if alias == required:
                raise
            _failed_at[alias] = time.monotonic()
            notice(
                "Cannot read the outbox of the database %r, so operations that wait there may be "
                "overtaken. %s",
                alias,
                database_trouble(error),
            )
    return found


@contextmanager
def harmless(alias: str) -> Iterator[None]:
    """An error here breaks no transaction of the caller's, and leaves no dead connection."""
    database = connections[alias]
    try:
        with transaction.atomic(alias) if database.in_atomic_block else nullcontext():
            yield
    except Exception:
        with suppress(Exception):
            if database.connection and not database.in_atomic_block and not database.is_usable():
                database.close()
        raise


def is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def off_the_loop(work: Callable[[], T]) -> T:
    """Django refuses queries on an event loop's thread, from which a plain call may still come."""
    if not is_on_event_loop():
        return work()

    def work_and_close() -> T:
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work_and_close).result()


def _is_long_ago(moments: dict[str, float], alias: str) -> bool:
    return time.monotonic() - moments.get(alias, -math.inf) > _LOOK_AGAIN_AFTER
