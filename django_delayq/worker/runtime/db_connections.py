"""The database connections of the worker's own threads."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.db import Error, connections

from ...core import registry
from ...db.outbox.aliases import with_outbox

T = TypeVar("T")


def uses_database() -> bool:
    """Whether the worker itself needs a database, whatever its tasks do."""
    return (
        registry.keeps_records()
        or bool(with_outbox())
        or any(declaration.options.atomic for declaration in registry.declarations())
    )


def close_databases() -> None:
    """Close this thread's connections. Not for a job's thread, which needs more care."""
    with suppress(Exception):
        connections.close_all()


def with_reconnect(call: Callable[[], T]) -> T:
    """Repeat a failed call once, since the database may only have dropped an idle connection."""
    try:
        return call()
    except Error:
        close_databases()
        return call()
