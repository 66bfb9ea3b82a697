"""The SQL that reads and writes one database's outbox rows."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from django.db import DatabaseError, connections, transaction
from django.db.models import QuerySet

from ...core.conf import get_config
from .. import pairing, sql, tables
from ..audit import checkpoints
from ..audit.bulk_upsert import BulkTable
from ..audit.checkpoints import CheckpointState
from . import aliases, erasures, on_commit, snapshots
from .operations import Row, decode, encode
from .snapshots import PgSnapshot

if TYPE_CHECKING:
    from ...models import OutboxRow

T = TypeVar("T")

_COLUMNS = (
    *("token", "prefix", "database", "queue", "group", "called"),
    *("body", "is_change", "place", "sent"),
)
_INSERT = f"INSERT INTO {{table}} ({', '.join(f'{{{name}}}' for name in _COLUMNS)}) VALUES "
_ONE_ROW = f"({', '.join(['%s'] * len(_COLUMNS))})"
# From this many rows on, PostgreSQL and its driver are faster with an array for each column.
_MANY = 50
_SELECT = "SELECT {id}, {token}, {group}, {called}, {body}"
_SELECT_IF_UNSENT = "SELECT {id}, {token}, {group}, {called}, CASE WHEN {sent} = %s THEN {body} END"
_SELECT_ENTRIES = "SELECT {id}, {token}, {group}, {sent}, {xid}"
# The order keeps PostgreSQL from scanning the table in the hope of an early second row.
_FIRST_TWO = "WHERE {group} = %s ORDER BY {sent} LIMIT 2"
_BY_PARTITION, _BY_QUEUE = "delayq_outbox_by_group", "delayq_outbox_by_queue"
_CHANGES = "delayq_outbox_changes"
_HINTS = {"mysql": " FORCE INDEX ({})", "sqlite": " INDEXED BY {}"}
_MARK_SENT = "UPDATE {table} SET {sent} = %s WHERE {id} = %s"
_BY_ID = attrgetter("id")


class RowHeader(NamedTuple):
    """A row without its operation."""

    id: int
    token: str
    partition: str
    sent: int
    xid: int  # PostgreSQL's id of the transaction that wrote the row


def add(alias: str, rows: Sequence[Row]) -> None:
    prefix, place = get_config().prefix, pairing.fingerprint()
    database, unsent = connections[alias], tables.OutboxRow.UNSENT
    values: list[tuple[Any, ...]] = [
        (token, prefix, alias, op.queue, group, called, encode(op), op.is_change, place, unsent)
        for token, _, group, called, op, _ in rows
        if op
    ]
    database.validate_no_broken_transaction()
    try:
        if len(values) >= _MANY and database.vendor == "postgresql":
            BulkTable(database, tables.OutboxRow, _COLUMNS).insert(values)
        else:
            insert = sql.render_sql(alias, tables.OutboxRow, _INSERT)
            with database.cursor() as cursor:
                cursor.execute(insert + ", ".join([_ONE_ROW] * len(values)), [*chain(*values)])
    except Exception:
        # Entering this costs too much to do on every call.
        with transaction.mark_for_rollback_on_error(alias):
            raise
    aliases.mark_in_use(alias)


def has(row: Row) -> bool:
    return _all(row.database, token=row.token).exists()


def if_beside_checkpoint(alias: str, read: Callable[[], T]) -> T | None:
    """Run a read that joins the checkpoint, if the only outbox in use is beside the records."""
    if alias != tables.records_alias() or not aliases.is_only_one_in_use(alias):
        return None
    try:
        return sql.in_savepoint(alias, read)
    except DatabaseError:
        # If the connection is alive, only the checkpoint's table may be at fault.
        if connections[alias].connection is None:
            raise
        return None


def checkpoint_if_alone(row: Row, queue: str) -> CheckpointState | None:
    """The queue's checkpoint, if the row exists and is the only one in its partition.

    Planning is most of what this costs, so it has one condition, and counts other queues' rows too.
    """
    alias = row.database
    columns, join = _checkpoint_sql(alias)
    select = f"SELECT {{token}}, {columns} FROM {{table}}{_hint(alias, _BY_PARTITION)} {join} "
    values = checkpoints.full_name(queue), row.partition
    found = sql.fetch(alias, tables.OutboxRow, select + _FIRST_TWO, *values)
    is_alone = len(found) == 1 and found[0][0] == row.token
    return checkpoints.from_columns(queue, found[0][1:]) if is_alone else None


def count_column(alias: str, queue: str, limit: int, *, sent_too: bool) -> sql.Column:
    """A subquery that counts up to `limit` of a queue's rows.

    The name `erasures.QUEUE` counts the erasures' rows, which saves idle workers a query.
    """
    rows = (
        f"SELECT 1{_from(alias, _BY_QUEUE)}{{sent}} >= %s ORDER BY {{sent}}, {{id}} LIMIT {limit}"
    )
    count = sql.render_sql(alias, tables.OutboxRow, f"(SELECT COUNT(*) FROM ({rows}) found)")
    prefix = erasures.prefix() if queue == erasures.QUEUE else get_config().prefix
    return sql.Column(count, (prefix, alias, queue, 0 if sent_too else tables.OutboxRow.UNSENT))


def all_queues(alias: str) -> set[str]:
    return set(_all(alias).values_list("queue", flat=True).distinct())


class OutboxTable:
    """One queue's committed rows. A row marked as sent has the time of its receipt in `sent`."""

    def __init__(self, alias: str, queue: str) -> None:
        self.alias = alias
        self.queue = queue
        self._own = get_config().prefix, alias, queue
        # Queries on this thread also see its own uncommitted rows, which must not be sent yet.
        self._uncommitted = {row.token for row in on_commit.uncommitted(alias)}

    def of_partitions(
        self, partitions: Collection[str], limit: int, *, sent_too: bool = False
    ) -> list[Row] | None:
        """The rows in order. None if over `limit`, or if any was marked sent, unless `sent_too`."""
        params = ", ".join(["%s"] * len(partitions))
        columns = _SELECT if sent_too else _SELECT_IF_UNSENT
        unsent = () if sent_too else (tables.OutboxRow.UNSENT,)
        select = f"{columns}{_from(self.alias, _BY_PARTITION)}{{group}} IN ({params}) LIMIT %s"
        values = *unsent, *self._own, *partitions, limit + 1
        return self._if_few(sql.fetch(self.alias, tables.OutboxRow, select, *values), limit)

    def of_partition_with_checkpoint(
        self, partition: str, limit: int
    ) -> tuple[list[Row], CheckpointState] | None:
        """Like `of_partitions`, with the checkpoint in the same query. None for no rows too."""
        columns, join = _checkpoint_sql(self.alias)
        source, name = _from(self.alias, _BY_PARTITION, join), checkpoints.full_name(self.queue)
        select = f"{_SELECT_IF_UNSENT}, {columns}{source}{{group}} = %s LIMIT %s"
        values = tables.OutboxRow.UNSENT, name, *self._own, partition, limit + 1
        found = sql.fetch(self.alias, tables.OutboxRow, select, *values)
        if not found or (rows := self._if_few(found, limit)) is None:
            return None
        return rows, checkpoints.from_columns(self.queue, found[0][5:])

    def first_unsent(
        self, partition: str, limit: int, since: PgSnapshot | None
    ) -> tuple[list[Row], PgSnapshot | None]:
        # "+ 0" keeps PostgreSQL from walking the primary key. On other databases every xid is 0.
        order = "{id} + 0" if connections[self.alias].vendor == "postgresql" else "{xid}, {id}"
        select = f"{_SELECT}{_from(self.alias, _BY_PARTITION)}{{group}} = %s AND {{sent}} = %s"
        values = *self._own, partition, tables.OutboxRow.UNSENT
        found, snapshot = snapshots.fetch(
            self.alias, since, select, f"ORDER BY {order} LIMIT {limit}", *values
        )
        return sorted(self._committed(self._row(*each) for each in found), key=_BY_ID), snapshot

    def last_sent(self, partition: str, after: int) -> str | None:
        """The token of the last row that is marked as sent later than the microsecond `after`."""
        select = (
            f"SELECT {{token}}{_from(self.alias, _BY_PARTITION)}"
            "{group} = %s AND {sent} > %s AND {sent} < %s "
            "ORDER BY {sent} DESC, {xid} DESC, {id} DESC LIMIT 1"
        )
        values = *self._own, partition, after, tables.OutboxRow.UNSENT
        found = sql.fetch(self.alias, tables.OutboxRow, select, *values)
        return found[0][0] if found else None

    def latest(self, partition: str, limit: int, enqueuing: str = "") -> list[Row]:
        """The partition's newest rows in order, or only the one that adds the job `enqueuing`."""
        where = "{group} = %s AND {body} LIKE %s ORDER BY {id} DESC LIMIT %s"
        # This matches how `encode` writes a new job. A token contains no wildcard of LIKE.
        pattern = f'%["{enqueuing}","%' if enqueuing else "%"
        select = f"{_SELECT}{_from(self.alias, _BY_PARTITION)}{where}"
        found = sql.fetch(
            self.alias, tables.OutboxRow, select, *self._own, partition, pattern, limit
        )
        return self._committed(self._row(*each) for each in found)[::-1]

    def entries(self, after: RowHeader | None, limit: int, *, sent_too: bool) -> list[RowHeader]:
        """Read the page of row headers that follows `after`. Rows marked as sent come first."""
        unsent = tables.OutboxRow.UNSENT
        sent, row_id = (after.sent, after.id) if after else (0 if sent_too else unsent, 0)
        later, bounds = self._after("{sent}", sent, row_id, is_last=sent == unsent)
        order = f"ORDER BY {{sent}}, {{id}} LIMIT {limit}"
        select = f"{_SELECT_ENTRIES}{_from(self.alias, _BY_QUEUE)}{later} {order}"
        found = sql.fetch(self.alias, tables.OutboxRow, select, *self._own, *bounds)
        return [RowHeader(*each) for each in found]

    def entries_backwards(
        self, first: tuple[int, int], limit: int, containing: str = ""
    ) -> list[tuple[int, Row, bool]]:
        """Read rows without their operations, from the `sent` and id in `first` downwards.

        Each comes with its `sent`, and whether it is this table's own and may contain the text.
        """
        vendor, (sent, row_id) = connections[self.alias].vendor, first
        bound = "{queue} = %s AND {sent} <= %s AND ({sent} < %s OR {id} <= %s)"
        bounds: list[object] = [self.queue, sent, sent, row_id]
        if vendor == "postgresql":
            # Given "queue =" and no statistics, PostgreSQL expects few rows, and sorts them all.
            bound = "{queue} >= %s AND ({queue}, {sent}, {id}) <= (%s, %s, %s)"
            bounds = [self.queue, self.queue, sent, row_id]
        # As conditions, these would let the query read on without limit, or make PostgreSQL sort.
        is_wanted = "{prefix} = %s AND {database} = %s AND {body} LIKE %s"
        select = (
            f"SELECT {{sent}}, {{id}}, {{token}}, {{group}}, {{called}}, ({is_wanted}) "
            f"FROM {{table}}{_hint(self.alias, _BY_QUEUE)} "
            f"WHERE {bound} ORDER BY {{queue}} DESC, {{sent}} DESC, {{id}} DESC LIMIT {limit}"
        )
        pattern = "%" + re.sub(r"[%\\]", "_", containing) + "%"
        values = *self._own[:2], pattern, *bounds
        return [
            (sent, Row(token, self.alias, partition, called, None, row_id), bool(wanted))
            for sent, row_id, token, partition, called, wanted in sql.fetch(
                self.alias, tables.OutboxRow, select, *values
            )
        ]

    def changes(
        self, after: RowHeader | None, limit: int, since: PgSnapshot | None
    ) -> tuple[list[RowHeader], PgSnapshot | None]:
        """Read a page of the unsent rows that can cancel, reschedule, replace or precede a job."""
        select = (
            f"{_SELECT_ENTRIES}{_from(self.alias, _CHANGES)}{{is_change}} = %s AND {{sent}} = %s"
        )
        values = [*self._own, True, tables.OutboxRow.UNSENT]
        if after:
            later, bounds = self._after("{xid}", after.xid, after.id, is_last=True)
            select, values, since = f"{select} AND {later}", values + bounds, None
        order = f"ORDER BY {{xid}}, {{id}} LIMIT {limit}"
        found, snapshot = snapshots.fetch(self.alias, since, select, order, *values)
        return sorted((RowHeader(*each) for each in found), key=attrgetter("xid", "id")), snapshot

    def mark_sent(self, micros_by_id: Mapping[int, int]) -> None:
        """Mark rows as sent, skipping those that are being deleted, to avoid a deadlock."""
        if not micros_by_id:
            return
        database, free = connections[self.alias], list(micros_by_id)
        with transaction.atomic(self.alias), database.cursor() as cursor:
            if database.features.has_select_for_update_skip_locked:
                rows = _all(self.alias).filter(id__in=free).select_for_update(skip_locked=True)
                free = list(rows.values_list("id", flat=True))
            cursor.executemany(
                sql.render_sql(self.alias, tables.OutboxRow, _MARK_SENT),
                [(micros_by_id[row_id], row_id) for row_id in free],
            )

    def mark_unsent(self, partition: str) -> None:
        unsent = tables.OutboxRow.UNSENT
        _all(self.alias, queue=self.queue, group=partition, sent__lt=unsent).update(sent=unsent)

    def _after(
        self, column: str, value: int, row_id: int, *, is_last: bool
    ) -> tuple[str, list[int]]:
        """The condition for the next page, in a form for which the database seeks in an index.

        `is_last` says that no row has a greater value in `column`. PostgreSQL does not rely on it.
        """
        if connections[self.alias].vendor == "postgresql":
            return f"({column}, {{id}}) > (%s, %s)", [value, row_id]
        if is_last:
            return f"{column} = %s AND {{id}} > %s", [value, row_id]
        return f"{column} >= %s AND ({column} > %s OR {{id}} > %s)", [value, value, row_id]

    def _if_few(self, found: Sequence[tuple[Any, ...]], limit: int) -> list[Row] | None:
        if len(found) > limit or any(body is None for _, _, _, _, body, *_ in found):
            return None
        return sorted(self._committed(self._row(*each[:5]) for each in found), key=_BY_ID)

    def _row(self, row_id: int, token: str, partition: str, called: int, body: str) -> Row:
        return Row(token, self.alias, partition, called, decode(self.queue, body), row_id)

    def _committed(self, rows: Iterable[Row]) -> list[Row]:
        return [row for row in rows if row.token not in self._uncommitted]


def _from(alias: str, index: str, join: str = "") -> str:
    """Build FROM, and WHERE as far as the queue's condition, so that the query uses `index`."""
    # A planner that believes the outbox is empty may scan a queue's whole backlog. PostgreSQL takes
    # no hints, but comparing the queue as an expression keeps it off the index by queue.
    vendor = connections[alias].vendor
    queue = "({queue} || '')" if vendor == "postgresql" and index != _BY_QUEUE else "{queue}"
    return (
        f" FROM {{table}}{_hint(alias, index)} {join}"
        f" WHERE {{prefix}} = %s AND {{database}} = %s AND {queue} = %s AND "
    )


def _hint(alias: str, index: str) -> str:
    return _HINTS.get(connections[alias].vendor, "").format(index)


def _checkpoint_sql(alias: str) -> tuple[str, str]:
    """The checkpoint's columns, and the join that finds it by its name."""
    columns = sql.render_sql(alias, tables.Checkpoint, checkpoints.COLUMNS)
    return columns, sql.render_sql(alias, tables.Checkpoint, "LEFT JOIN {table} ON {name} = %s")


def _all(alias: str, **conditions: object) -> QuerySet["OutboxRow"]:
    rows = tables.OutboxRow.objects.using(alias)
    return rows.filter(database=alias, prefix=get_config().prefix, **conditions)
