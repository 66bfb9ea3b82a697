"""The erasures that callers have committed, and that are not complete yet.

They are rows in the outbox's table, so that they commit with the caller's transaction. They have a
prefix of their own: they outlast any delivery, and the first release must not try to send them.
"""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import QuerySet

from ...core import ids
from ...core.conf import get_config
from .. import pairing, tables
from . import aliases

if TYPE_CHECKING:
    from ...models import OutboxRow

# The rows' value in the column `queue`. No queue has this name.
QUEUE = ""

_PAGE = 100


class Erasure(NamedTuple):
    """A call of forget(), for the jobs that are `about` an object or for one job."""

    call: str  # a token made at the call, which tells the jobs that came later
    about: str
    job_id: str
    # The ids of the object's schedules. None until they are known, if another database has them.
    schedules: Sequence[int] | None = ()
    id: int = 0


class Batch(NamedTuple):
    """Some of the jobs that an erasure has found in one queue."""

    call: str
    about: str
    queue: str
    tokens: Sequence[str]
    id: int = 0

    @property
    def job_ids(self) -> list[str]:
        return [ids.join(self.queue, token) for token in self.tokens]


# The kind of row is its partition, and no job has one of these.
_PARTITIONS = {Erasure: "-", Batch: "--"}


def add(alias: str, entry: Erasure | Batch) -> None:
    pairing.before_writing()
    tables.OutboxRow.objects.using(alias).create(
        token=entry.call,
        prefix=prefix(),
        database=alias,
        queue=QUEUE,
        group=_PARTITIONS[type(entry)],
        called=0,
        body=_body(entry),
        is_change=False,
    )
    aliases.mark_in_use(alias)


def note_schedules(alias: str, erasure: Erasure, row_ids: Sequence[int]) -> None:
    """Set the stored erasure's `schedules`, unless another process has done so."""
    row = tables.OutboxRow.objects.using(alias).filter(pk=erasure.id, body=_body(erasure))
    row.update(body=_body(erasure._replace(schedules=row_ids)))


def _body(entry: Erasure | Batch) -> str:
    return json.dumps({name: value for name, value in entry._asdict().items() if name != "id"})


def prefix() -> str:
    return f"forget {get_config().prefix}"[:100]


def pending(alias: str, call: str | None = None) -> list[Erasure]:
    """The erasures whose jobs may not all have been found: all, or that of one call."""
    return [Erasure(**values) for values in _read(alias, Erasure, call)]


def batches(alias: str, call: str | None = None) -> list[Batch]:
    """The jobs that are not completely erased: all, or those of one call."""
    return [Batch(**values) for values in _read(alias, Batch, call)]


def remove(alias: str, entry: Erasure | Batch) -> None:
    tables.OutboxRow.objects.using(alias).filter(pk=entry.id).delete()


def _read(alias: str, kind: type[Erasure | Batch], call: str | None) -> Iterator[dict[str, Any]]:
    rows = _rows(alias).filter(group=_PARTITIONS[kind]).order_by("pk")
    columns, after = (rows.filter(token=call) if call else rows).values_list("pk", "body"), 0
    while page := list(columns.filter(pk__gt=after)[:_PAGE]):
        for after, body in page:
            yield json.loads(body) | {"id": after}


def _rows(alias: str) -> QuerySet["OutboxRow"]:
    return tables.OutboxRow.objects.using(alias).filter(prefix=prefix(), database=alias)
