"""Deletes spent outbox rows, those whose effect is stored in the records.

A row must be deleted in the transaction that stores its effect, or after a loss it would be applied
again to the restored jobs. A row in another database cannot be, so a SpentRow is committed instead,
and senders skip the row until `sweep` deletes it.
"""

from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import NamedTuple

from django.db import connections
from django.utils import timezone

from .. import tables
from .bulk_upsert import BulkTable

_BATCH = 500
# A sender may have read a row just before it was deleted, and Redis accepts that read for 30 s.
_KEPT_FOR = timedelta(minutes=5)


class Spent(NamedTuple):
    token: str
    partition: str
    database: str


def delete_or_defer(rows: Collection[Spent]) -> None:
    """Delete the rows or add their SpentRows, in the transaction that stores their events."""
    alias = tables.records_alias()
    _delete(alias, [row for row in rows if row.database == alias])
    deferred = [
        tables.SpentRow(token=token, group=partition, database=database)
        for token, partition, database in rows
        if database != alias
    ]
    if deferred:
        tables.SpentRow.objects.using(alias).bulk_create(deferred, ignore_conflicts=True)


def spent_among(tokens: Collection[str]) -> set[str]:
    if not tokens:
        return set()
    spent = tables.SpentRow.objects.using(tables.records_alias()).filter(pk__in=tokens)
    return set(spent.values_list("pk", flat=True))


def sweep(alias: str) -> None:
    """Delete the spent rows of a database other than that of the records."""
    entries = tables.SpentRow.objects.using(tables.records_alias()).filter(database=alias)
    waiting = entries.filter(deleted_at=None).values_list("token", "group", "database")
    while rows := [Spent(*values) for values in waiting[:_BATCH]]:
        _delete(alias, rows)
        entries.filter(pk__in=[row.token for row in rows]).update(deleted_at=timezone.now())
    old = entries.filter(deleted_at__lt=timezone.now() - _KEPT_FOR)
    while tokens := list(old.values_list("pk", flat=True)[:_BATCH]):
        entries.filter(pk__in=tokens).delete()


def _delete(alias: str, rows: Iterable[Spent]) -> None:
    tokens = [row.token for row in rows]
    if not tokens or alias not in connections:
        return
    if connections[alias].vendor != "mysql":
        BulkTable(connections[alias], tables.OutboxRow).delete("token", tokens)
        return
    table = tables.OutboxRow.objects.using(alias)
    # Delete by id. By token, MySQL would wait for uncommitted rows that are next in that index.
    found = table.filter(token__in=tokens)
    table.filter(pk__in=list(found.values_list("pk", flat=True))).delete()
