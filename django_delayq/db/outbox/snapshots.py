"""Reads only the outbox rows that PostgreSQL has committed since an earlier read.

While a long transaction is open, deleted rows stay in the indexes, and a read from the start goes
through them all. Ids cannot say where to resume, since they commit out of order. A snapshot can.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType

from django.db import connections

from .. import sql, tables

# "<first open transaction>:<first that has not ended>:<those that are open between them>"
PgSnapshot = NewType("PgSnapshot", str)

# Starts from the lowest transaction that was open at the earlier snapshot and may have ended since.
_SINCE = (
    " AND {xid} >= (SELECT LEAST(%s::bigint, MIN(x)) FROM txid_snapshot_xip(%s::txid_snapshot) x"
    " WHERE txid_visible_in_snapshot(x, txid_current_snapshot()))"
)


class SendCursor(NamedTuple):
    """How far a partition is sent: if Redis has row `token`, it has all that `snapshots` show."""

    token: str
    micros: int  # when Redis applied that row
    snapshots: Mapping[str, PgSnapshot]  # by database


@dataclass(slots=True)
class PartitionUse:
    """How often and how far this process has sent a partition, such as that of a busy key."""

    sends: int = 0
    cursor: SendCursor | None = None


@functools.lru_cache(1000)
def use_of(queue: str, partition: str) -> PartitionUse:
    return PartitionUse()


def fetch(
    alias: str, since: PgSnapshot | None, select: str, order: str, *values: object
) -> tuple[list[tuple[Any, ...]], PgSnapshot | None]:
    """Return the rows, and the `since` for the next read. Other databases read from the start."""
    # `select` must end with its conditions, and its first column must never be NULL.
    database = connections[alias]
    # A snapshot leaves out the reader's own transaction.
    if database.vendor != "postgresql" or database.in_atomic_block:
        return sql.fetch(alias, tables.OutboxRow, f"{select} {order}", *values), None
    condition, bounds = _newer_than(since) if since else ("", ())
    with_snapshot = (
        "SELECT s::text, r.* FROM txid_current_snapshot() s "
        f"LEFT JOIN ({select}{condition} {order}) r ON true"
    )
    found = sql.fetch(alias, tables.OutboxRow, with_snapshot, *values, *bounds)
    snapshot = found[0][0]
    if since and _end(snapshot) < _end(since):
        # Another server has taken over, or this one has gone back to a backup.
        return fetch(alias, None, select, order, *values)
    return [row[1:] for row in found if row[1] is not None], snapshot


def _newer_than(since: PgSnapshot) -> tuple[str, tuple[object, ...]]:
    # Usually no transaction was open, and the simpler query takes a third less time to plan.
    if since.endswith(":"):
        return " AND {xid} >= %s", (_end(since),)
    return _SINCE, (_end(since), since)


def _end(snapshot: PgSnapshot) -> int:
    return int(snapshot.split(":")[1])
