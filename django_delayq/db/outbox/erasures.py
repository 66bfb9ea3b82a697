"""The erasures that callers have committed, and that are not complete yet.

Each is a row in the outbox's table, so that it commits with the caller's transaction. The rows have
a prefix of their own: they outlast their delivery, and the first release must not try to send them.
"""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from django.db.models import QuerySet

from ...core.conf import get_config
from .. import pairing, tables
from . import aliases

if TYPE_CHECKING:
    from ...models import OutboxRow

_PARTITION = "-"  # no job's
_PAGE = 100


class Erasure(NamedTuple):
    """A request to erase the jobs that are `about` an object, or a batch of one queue's jobs."""

    call: str  # a token made by the call of forget(), which tells the jobs that came later
    about: str = ""
    queue: str = ""
    tokens: Sequence[str] = ()
    id: int = 0


def add(alias: str, erasure: Erasure) -> None:
    pairing.before_writing()
    tables.OutboxRow.objects.using(alias).create(
        token=erasure.call,
        prefix=_prefix(),
        database=alias,
        queue=erasure.queue,
        group=_PARTITION,
        called=0,
        body=json.dumps({"about": erasure.about, "tokens": erasure.tokens}),
        is_change=False,
    )
    aliases.mark_in_use(alias)


def exist(alias: str) -> bool:
    return _rows(alias).exists()


def pending(alias: str, call: str | None = None) -> Iterator[Erasure]:
    """Yield the erasures in order: all, or those of one call."""
    rows = _rows(alias) if call is None else _rows(alias).filter(token=call)
    columns, after = rows.order_by("pk").values_list("pk", "token", "queue", "body"), 0
    while page := list(columns.filter(pk__gt=after)[:_PAGE]):
        for after, token, queue, text in page:
            body = json.loads(text)
            yield Erasure(token, body["about"], queue, body["tokens"], after)


def remove(alias: str, erasure: Erasure) -> None:
    tables.OutboxRow.objects.using(alias).filter(pk=erasure.id).delete()


def _rows(alias: str) -> QuerySet["OutboxRow"]:
    rows = tables.OutboxRow.objects.using(alias)
    return rows.filter(group=_PARTITION, prefix=_prefix(), database=alias)


def _prefix() -> str:
    return f"forget {get_config().prefix}"[:100]
