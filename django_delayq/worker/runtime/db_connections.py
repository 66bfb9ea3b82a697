"""The database connections of the worker's own threads."""

from contextlib import suppress

from django.db import connections

from ...core import registry
from ...db.outbox.aliases import with_outbox


def uses_database() -> bool:
    """Whether the worker needs one for itself, whatever its tasks do."""
    return (
        registry.keeps_records()
        or bool(with_outbox())
        or any(declaration.options.atomic for declaration in registry.declarations())
    )


def close_databases() -> None:
    """For the worker's own threads, whose connections no job has touched."""
    with suppress(Exception):
        connections.close_all()
