"""A queue's checkpoint: how far the database has stored the queue's stream of events.

Its epoch identifies Redis's data, its entry is the last stream id stored, and its mark is the
highest JobEvent id at that moment. Comparing the checkpoint with Redis's copy reveals a loss.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db import IntegrityError, connections, transaction
from django.db.models import F, QuerySet, Subquery
from django.db.models.functions import Coalesce

from ...broker import Position
from ...core.conf import get_config
from .. import sql, tables

if TYPE_CHECKING:
    from ...models import Checkpoint


class CheckpointState(NamedTuple):
    """A queue's checkpoint as it was read. If there is none, the fields have their defaults."""

    queue: str
    position: Position = Position()
    first_mark: int = 0
    has_lost_jobs: bool = False
    is_mending: bool = False

    @property
    def exists(self) -> bool:
        return self.position != Position()


class ConcurrentUpdate(Exception):
    """Another process has changed the checkpoint or the installation since it was read."""


# An epoch that no Redis has, and a mark that none is ahead of.
VOID = "void"
_LAST_MARK = 2**52

COLUMNS = "{epoch}, {entry}, {mark}, {first_mark}, {has_lost_jobs}, {is_mending}"


def read(queue: str) -> CheckpointState:
    select = "SELECT " + COLUMNS + " FROM {table} WHERE {name} = %s"
    found = sql.fetch(tables.records_alias(), tables.Checkpoint, select, full_name(queue))
    return from_columns(queue, found[0]) if found else CheckpointState(queue)


def read_many(queues: Iterable[str]) -> list[CheckpointState]:
    """Each queue's checkpoint, in one query."""
    select = "SELECT {name}, " + COLUMNS + " FROM {table}"
    rows = {
        name: rest for name, *rest in sql.fetch(tables.records_alias(), tables.Checkpoint, select)
    }
    return [
        from_columns(queue, row) if (row := rows.get(full_name(queue))) else CheckpointState(queue)
        for queue in queues
    ]


def from_columns(queue: str, values: Sequence[Any]) -> CheckpointState:
    """Build the state from COLUMNS, which are all None if an outer join found no checkpoint."""
    epoch, entry, mark, first_mark, has_lost_jobs, is_mending = values
    if epoch is None:
        return CheckpointState(queue)
    position = Position(epoch, entry, mark)
    return CheckpointState(queue, position, first_mark, bool(has_lost_jobs), bool(is_mending))


def queues() -> list[str]:
    names = (name.rpartition(":") for name in _all().values_list("name", flat=True))
    return [queue for prefix, _, queue in names if prefix == get_config().prefix]


def create(queue: str, position: Position) -> None:
    """Create the queue's checkpoint. Raises ConcurrentUpdate if it already has one."""
    try:
        with transaction.atomic(tables.records_alias()):
            _all().create(name=full_name(queue), epoch=position.epoch, entry=position.entry)
            update(queue, mark=current_mark(), first_mark=current_mark())
    except IntegrityError:
        raise ConcurrentUpdate from None


def compare_and_set(checkpoint: CheckpointState, **values: Any) -> None:
    """Update the checkpoint. Raises ConcurrentUpdate if it has moved since it was read."""
    epoch, entry, _ = checkpoint.position
    if not _all().filter(pk=full_name(checkpoint.queue), epoch=epoch, entry=entry).update(**values):
        raise ConcurrentUpdate


def advance(checkpoint: CheckpointState, last_entry: str) -> None:
    """Move the checkpoint past a stored batch: `compare_and_set` without the ORM's 1 to 2 ms."""
    alias, (epoch, entry, _) = tables.records_alias(), checkpoint.position
    mark = sql.render_sql(alias, tables.JobEvent, "SELECT COALESCE(MAX({id}), 0) FROM {table}")
    update = sql.render_sql(
        alias,
        tables.Checkpoint,
        "UPDATE {table} SET {entry} = %s, {mark} = (" + mark + ") "
        "WHERE {name} = %s AND {epoch} = %s AND {entry} = %s",
    )
    with connections[alias].cursor() as cursor:
        cursor.execute(update, [last_entry, full_name(checkpoint.queue), epoch, entry])
        if not cursor.rowcount:
            raise ConcurrentUpdate


def void(queue: str) -> None:
    """Make every process treat the queue's unfinished records as jobs that Redis has lost."""
    _all().update_or_create(
        pk=full_name(queue),
        defaults={"epoch": VOID, "entry": Position().entry, "mark": _LAST_MARK},
    )


def delete_all() -> None:
    _all().filter(pk__in=list(map(full_name, queues()))).delete()


def update(queue: str, **values: Any) -> None:
    _all().filter(pk=full_name(queue)).update(**values)


def lock(queue: str) -> None:
    """Lock the checkpoint until the commit, with a write, which is SQLite's only lock."""
    update(queue, mark=F("mark"))


def current_mark() -> Coalesce:
    return Coalesce(Subquery(tables.JobEvent.objects.order_by("-id").values("id")[:1]), 0)


def _all() -> QuerySet["Checkpoint"]:
    return tables.Checkpoint.objects.using(tables.records_alias())


def full_name(queue: str) -> str:
    """The queue's name with PREFIX, since several projects may share a database."""
    return f"{get_config().prefix}:{queue}"
