"""Counts a queue's outbox rows that Redis has not applied, at a bounded cost.

A row stays until it is audited and is seldom marked as sent, so only Redis's receipts can tell.
While Redis is down, every row not so marked counts. Database errors are raised.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from django.db.models import QuerySet

from ...broker import Deliveries, get_server, monotonic
from ...core.conf import get_config
from ...core.job import StoredJob
from ...exceptions import BrokerUnavailable
from .. import tables
from ..sql import in_savepoint
from . import aliases, on_commit
from .operations import Row, decode
from .sender import merged

if TYPE_CHECKING:
    from ...models import OutboxRow

_WINDOW = 500
# Bodies can be large. A row that cannot be read is never sent, and so ends up among the oldest.
_BODIES = 50


class OutboxStats(NamedTuple):
    unsent: int
    is_capped: bool  # some rows were not read, so there may be more, and older ones
    oldest_age: float | None  # in seconds
    unreadable: int  # among the oldest


def outbox_stats(queue: str) -> OutboxStats:
    rows, is_capped = _unsent(queue)
    if not rows:
        return OutboxStats(0, is_capped, None, 0)
    unreadable = sum(row.operation is None for row in with_operations(queue, rows[:_BODIES]))
    server = get_server()
    server.set_clock(queue)
    age = server.clock(queue).not_before(monotonic()) - min(row.called_micros for row in rows) / 1e6
    return OutboxStats(len(rows), is_capped, max(0.0, age), unreadable)


def unsent_jobs(queue: str) -> tuple[list[StoredJob], bool]:
    """The jobs that the oldest unsent rows add, and whether more unsent rows may follow."""
    rows, is_capped = _unsent(queue)
    jobs = [
        job
        for row in with_operations(queue, rows[:_BODIES])
        if row.operation
        for job in row.operation.pending_jobs(row.called_micros / 1e6)
    ]
    return jobs, is_capped or len(rows) > _BODIES


def _unsent(queue: str) -> tuple[list[Row], bool]:
    """The unsent rows, oldest first and without their operations, and whether there may be more."""
    found = [in_savepoint(alias, partial(_unsent_in, alias, queue)) for alias in aliases.migrated()]
    return merged(rows for rows, _ in found), any(is_capped for _, is_capped in found)


def _unsent_in(alias: str, queue: str) -> tuple[list[Row], bool]:
    table, no_mark = _table(alias, queue), tables.OutboxRow.UNSENT
    # Only the index by queue has this order. With another, PostgreSQL may walk the primary key.
    unmarked = table.filter(sent__gte=no_mark).order_by("sent", "id")
    rows, is_capped = _window(unmarked)
    if is_capped:
        # Rows that only await their audit can fill the front, while an outage adds to the back.
        newest, is_capped = _window(unmarked.filter(id__gt=rows[-1].id).reverse())
        rows += newest
    # Check the latest rows marked as sent too: if Redis has lost any writes, it has lost those.
    marked, has_more_marked = _window(table.filter(sent__lt=no_mark).order_by("-sent"))

    server = get_server()
    with suppress(BrokerUnavailable):
        tokens = [row.token for row in rows + marked]
        applied = Deliveries(server, queue, server.breaker).receipts(tokens)
        rows = [row for row in rows + marked if row.token not in applied]
        is_capped |= has_more_marked and marked[-1].token not in applied

    own = {row.token for row in on_commit.uncommitted(alias)}
    return sorted((row for row in rows if row.token not in own), key=attrgetter("id")), is_capped


def _window(rows: QuerySet["OutboxRow"]) -> tuple[list[Row], bool]:
    """The first rows, and whether any follow."""
    found = list(rows.values_list("token", "database", "group", "called", "id")[: _WINDOW + 1])
    first = [
        Row(token, alias, partition, called, None, row_id)
        for token, alias, partition, called, row_id in found[:_WINDOW]
    ]
    return first, len(found) > _WINDOW


def with_operations(queue: str, rows: Sequence[Row]) -> list[Row]:
    """Load the rows' operations, leaving out rows that have been deleted meanwhile."""
    bodies: dict[str, str] = {}
    for alias in {row.database for row in rows}:
        wanted = _table(alias, queue).filter(id__in=[r.id for r in rows if r.database == alias])
        bodies.update(in_savepoint(alias, partial(_bodies, wanted)))
    return [
        row._replace(operation=decode(queue, bodies[row.token]))
        for row in rows
        if row.token in bodies
    ]


def _bodies(rows: QuerySet["OutboxRow"]) -> dict[str, str]:
    return dict(rows.values_list("token", "body"))


def _table(alias: str, queue: str) -> QuerySet["OutboxRow"]:
    rows = tables.OutboxRow.objects.using(alias)
    return rows.filter(prefix=get_config().prefix, database=alias, queue=queue)
