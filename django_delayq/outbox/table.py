"""Reads and writes one database's outbox rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from django.db import connections, transaction
from django.db.models import QuerySet

from .. import queries, tables
from ..audit import checkpoints
from ..audit.checkpoints import Standing
from ..conf import get_config
from . import commits, databases
from .operations import Row, decode, encode

if TYPE_CHECKING:
    from ..models import OutboxRow


_INSERT = (
    "INSERT INTO {table} "
    "({token}, {prefix}, {database}, {queue}, {group}, {called}, {body}, {is_change}, {sent})"
    " VALUES "
)
_SELECT = "SELECT {id}, {token}, {group}, {called}, {body}"
_WHERE = " WHERE {prefix} = %s AND {database} = %s AND {queue} = %s AND "
_MARK = "UPDATE {table} SET {sent} = %s WHERE {id} = %s"


class Entry(NamedTuple):
    """A row without its operation."""

    id: int
    token: str
    group: str


def add(alias: str, rows: Sequence[Row]) -> None:
    prefix = get_config().prefix
    values = [
        value
        for token, _, group, called, operation, _ in rows
        if operation
        for value in (
            *(token, prefix, alias, operation.queue, group, called),
            *(encode(operation), operation.subject is not None),
        )
    ]
    one_row = f"(%s, %s, %s, %s, %s, %s, %s, %s, {tables.OutboxRow.UNSENT})"
    insert = queries.spell(alias, tables.OutboxRow, _INSERT) + ", ".join([one_row] * len(rows))
    with transaction.mark_for_rollback_on_error(alias), connections[alias].cursor() as cursor:
        cursor.execute(insert, values)
    databases.note_use(alias)


def has(row: Row) -> bool:
    return _all(row.database, group=row.group, token=row.token).exists()


def unsent_queues(alias: str) -> set[str]:
    unsent = _all(alias).filter(sent=tables.OutboxRow.UNSENT)
    return set(unsent.values_list("queue", flat=True).distinct())


def all_queues(alias: str) -> set[str]:
    return set(_all(alias).values_list("queue", flat=True).distinct())


class Table:
    """The committed rows of one queue."""

    def __init__(self, alias: str, queue: str) -> None:
        self.alias = alias
        self._queue = queue
        self._own = get_config().prefix, alias, queue
        # This thread would see its own transaction's rows as well.
        self._uncommitted = {row.token for row in commits.uncommitted(alias)}

    def of_groups(self, groups: Collection[str], limit: int) -> list[Row] | None:
        """In order, or None if there are more than `limit`."""
        marks = ", ".join(["%s"] * len(groups))
        rows = self._read(f"{{group}} IN ({marks}) LIMIT %s", *groups, limit + 1)
        return sorted(self._committed(rows), key=_id) if len(rows) <= limit else None

    def of_group_with_checkpoint(self, group: str, limit: int) -> tuple[list[Row], Standing] | None:
        """In one query, for the database that has the records. None for no rows or too many."""
        columns = queries.spell(self.alias, tables.Checkpoint, checkpoints.COLUMNS)
        join = queries.spell(self.alias, tables.Checkpoint, "LEFT JOIN {table} ON {name} = %s")
        select = f"{_SELECT}, {columns} FROM {{table}} {join}{_WHERE}{{group}} = %s LIMIT %s"
        values = checkpoints.full_name(self._queue), *self._own, group, limit + 1
        found = queries.fetch(self.alias, tables.OutboxRow, select, *values)
        if not 0 < len(found) <= limit:
            return None
        rows = sorted(self._committed(self._row(*each[:5]) for each in found), key=_id)
        return rows, checkpoints.from_columns(self._queue, found[0][5:])

    def first_unsent(self, group: str, limit: int) -> list[Row]:
        where = "{group} = %s AND {sent} = %s ORDER BY {id} LIMIT %s"
        return self._committed(self._read(where, group, tables.OutboxRow.UNSENT, limit))

    def last_sent(self, group: str) -> str | None:
        sent = self._select(group=group, sent__lt=tables.OutboxRow.UNSENT)
        return sent.order_by("-sent").values_list("token", flat=True).first()

    def latest(self, group: str, limit: int, containing: str = "") -> list[Row]:
        """`containing` is a token, which has nothing that LIKE would read as a pattern."""
        where = "{group} = %s AND {body} LIKE %s ORDER BY {id} DESC LIMIT %s"
        return self._committed(self._read(where, group, f"%{containing}%", limit))[::-1]

    def entries(self, after: int, limit: int, *, sent_too: bool) -> list[Entry]:
        rows = self._select(id__gt=after)
        if not sent_too:
            rows = rows.filter(sent=tables.OutboxRow.UNSENT)
        return [Entry(*row) for row in rows.order_by("id").values_list(*Entry._fields)[:limit]]

    def mark_sent(self, micros_by_id: Mapping[int, int]) -> None:
        """Passes over rows that are being deleted, with which it could otherwise deadlock."""
        if not micros_by_id:
            return
        database, free = connections[self.alias], list(micros_by_id)
        with transaction.atomic(self.alias), database.cursor() as cursor:
            if database.features.has_select_for_update_skip_locked:
                rows = _all(self.alias).filter(id__in=free).select_for_update(skip_locked=True)
                free = list(rows.values_list("id", flat=True))
            cursor.executemany(
                queries.spell(self.alias, tables.OutboxRow, _MARK),
                [(micros_by_id[row_id], row_id) for row_id in free],
            )

    def mark_unsent(self, group: str) -> None:
        unsent = tables.OutboxRow.UNSENT
        self._select(group=group, sent__lt=unsent).update(sent=unsent)

    def _select(self, **conditions: object) -> QuerySet["OutboxRow"]:
        return _all(self.alias, queue=self._queue, **conditions)

    def _read(self, where: str, *values: object) -> list[Row]:
        select = f"{_SELECT} FROM {{table}}{_WHERE}{where}"
        found = queries.fetch(self.alias, tables.OutboxRow, select, *self._own, *values)
        return [self._row(*each) for each in found]

    def _row(self, row_id: int, token: str, group: str, called: int, body: str) -> Row:
        return Row(token, self.alias, group, called, decode(self._queue, body), row_id)

    def _committed(self, rows: Iterable[Row]) -> list[Row]:
        return [row for row in rows if row.token not in self._uncommitted]


def _all(alias: str, **conditions: object) -> QuerySet["OutboxRow"]:
    rows = tables.OutboxRow.objects.using(alias)
    return rows.filter(database=alias, prefix=get_config().prefix, **conditions)


def _id(row: Row) -> int:
    return row.id
