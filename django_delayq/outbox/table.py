"""Reads and writes one database's outbox rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from django.db import connections, transaction
from django.db.models import QuerySet

from .. import tables
from ..conf import get_config
from . import commits, databases
from .operations import Row, decode, encode

if TYPE_CHECKING:
    from ..models import OutboxRow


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
        for value in (token, prefix, alias, operation.queue, group, called, encode(operation))
    ]
    # One statement, written out because the ORM would double what a checkout pays for it.
    database, model = connections[alias], tables.OutboxRow
    columns = "token", "prefix", "database", "queue", "group", "called", "body", "sent"
    one_row = f"({'%s, ' * (len(columns) - 1)}{model.UNSENT})"
    with transaction.mark_for_rollback_on_error(alias), database.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {database.ops.quote_name(model._meta.db_table)} "
            f"({', '.join(map(database.ops.quote_name, columns))}) "
            f"VALUES {', '.join([one_row] * len(rows))}",
            values,
        )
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
        # This thread would see its own transaction's rows as well.
        self._uncommitted = {row.token for row in commits.uncommitted(alias)}

    def of_groups(self, groups: Collection[str], limit: int) -> list[Row] | None:
        """In order, or None if there are more than `limit`."""
        rows = self._read(self._select(group__in=groups)[: limit + 1])
        return sorted(self._committed(rows), key=_id) if len(rows) <= limit else None

    def first_unsent(self, group: str, limit: int) -> list[Row]:
        unsent = self._select(group=group, sent=tables.OutboxRow.UNSENT)
        return self._committed(self._read(unsent.order_by("id")[:limit]))

    def last_sent(self, group: str) -> str | None:
        sent = self._select(group=group, sent__lt=tables.OutboxRow.UNSENT)
        return sent.order_by("-sent").values_list("token", flat=True).first()

    def latest(self, group: str, limit: int, containing: str = "") -> list[Row]:
        rows = self._select(group=group, body__contains=containing).order_by("-id")
        return self._committed(self._read(rows[:limit]))[::-1]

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
        quote = database.ops.quote_name
        with transaction.atomic(self.alias), database.cursor() as cursor:
            if database.features.has_select_for_update_skip_locked:
                rows = _all(self.alias).filter(id__in=free).select_for_update(skip_locked=True)
                free = list(rows.values_list("id", flat=True))
            cursor.executemany(
                f"UPDATE {quote(tables.OutboxRow._meta.db_table)} SET {quote('sent')} = %s "
                f"WHERE {quote('id')} = %s",
                [(micros_by_id[row_id], row_id) for row_id in free],
            )

    def mark_unsent(self, group: str) -> None:
        unsent = tables.OutboxRow.UNSENT
        self._select(group=group, sent__lt=unsent).update(sent=unsent)

    def _select(self, **conditions: object) -> QuerySet["OutboxRow"]:
        return _all(self.alias, queue=self._queue, **conditions)

    def _read(self, rows: QuerySet["OutboxRow"]) -> list[Row]:
        return [
            Row(token, self.alias, group, called, decode(self._queue, body), row_id)
            for row_id, token, group, called, body in rows.values_list(
                "id", "token", "group", "called", "body"
            )
        ]

    def _committed(self, rows: Iterable[Row]) -> list[Row]:
        return [row for row in rows if row.token not in self._uncommitted]


def _all(alias: str, **conditions: object) -> QuerySet["OutboxRow"]:
    rows = tables.OutboxRow.objects.using(alias)
    return rows.filter(database=alias, prefix=get_config().prefix, **conditions)


def _id(row: Row) -> int:
    return row.id
