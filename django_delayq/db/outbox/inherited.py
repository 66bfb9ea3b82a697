"""The outbox rows that a copied database has inherited, and later changes to inherited jobs."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from django.db.models import Q, QuerySet

from ...broker import Cancel, Discard, Enqueue, Replay, Reschedule, Target
from ...core import ids
from ...core.conf import get_config
from .. import pairing, tables
from ..audit import installations, lost_jobs, paging
from .operations import Operation, Row, decode, encode

if TYPE_CHECKING:
    from ...models import OutboxRow


def _rows(alias: str, queue: str) -> QuerySet["OutboxRow"]:
    found = tables.OutboxRow.objects.using(alias).order_by("pk")
    return found.filter(prefix=pairing.inherited_prefix(), queue=queue)


def read(alias: str, queue: str, **conditions: object) -> Iterator[Row]:
    found = _rows(alias, queue).filter(**conditions)
    columns, after = found.values_list("token", "group", "called", "body", "pk"), 0
    while page := list(columns.filter(pk__gt=after)[: paging.SIZE // 10]):
        for token, partition, called, body, after in page:
            yield Row(token, alias, partition, called, decode(queue, body), after)


def release(alias: str, queue: str) -> None:
    """Turn the inherited rows into ordinary unsent rows."""
    table = tables.OutboxRow.objects.using(alias)
    now = tables.OutboxRow._meta.get_field("xid").db_default
    for page in _pages(alias, queue):
        table.filter(pk__in=page).update(
            prefix=get_config().prefix, sent=tables.OutboxRow.UNSENT, xid=now
        )


def delete(alias: str, queue: str) -> None:
    for page in _pages(alias, queue):
        tables.OutboxRow.objects.using(alias).filter(pk__in=page).delete()


def _pages(alias: str, queue: str) -> Iterator[list[int]]:
    """Yield pages of the inherited rows' ids. The caller must remove each page from those rows."""
    while page := list(_rows(alias, queue).values_list("pk", flat=True)[: paging.SIZE]):
        yield page


def keep_changes(queue: str, own_rows: Iterable[Row]) -> None:
    """Copy each change to an inherited job into the inherited rows, addressed by the job's id.

    A cancel in a copy must revive nothing, yet still apply if `restore` later adopts its job. An
    id, unlike a key, can never match one of the copy's own jobs.
    """
    known = installations.read()
    if not known or queue not in known.inherited_queues:
        return
    for row in own_rows:
        # An inherited dead letter is not in Redis, so the caller already got "not_found".
        if row.operation is None or isinstance(row.operation.command, Replay | Discard):
            continue
        if target := row.operation.target:
            for token in _addressed(queue, row, target, known.inherited):
                _keep(row, token)


def _addressed(queue: str, row: Row, target: Target, inherited: Iterable[str]) -> set[str]:
    name, names = target
    meant = Q(key=name, task__in=names) & ~Q(key="") if names else Q(pk=ids.join(queue, name))
    records = lost_jobs.all_records(queue).filter(meant, state__in=lost_jobs.IN_REDIS)
    job_ids = records.filter(installation__in=inherited).values_list("pk", flat=True)
    tokens = set(ids.by_queue(job_ids)[queue])
    for earlier in read(row.database, queue, group=row.partition):
        if operation := earlier.operation:
            theirs = operation.target
            has_key = theirs and theirs.token_or_key == name and set(theirs.names) & set(names)
            if has_key and row.operation and row.operation.tokens:
                # The new job supersedes this row, which if sent later would act on the new job.
                _rows(row.database, queue).filter(pk=earlier.id).delete()
            else:
                tokens.update(token for token in operation.tokens if has_key or token == name)
    return tokens


def _keep(row: Row, token: str) -> None:
    assert row.operation is not None
    queue, command = row.operation.queue, row.operation.command
    if isinstance(command, Enqueue):
        # This holds even with on_conflict="keep", since the new job has taken the key by now.
        command = Cancel(Target(token), winner=ids.join(queue, row.operation.tokens[0]))
    assert isinstance(command, Cancel | Reschedule)
    body = encode(Operation(queue, command._replace(target=Target(token))))
    # Every sender of the row derives the same token, so the copy is made once.
    name = hashlib.sha256(f"{row.token} {token}".encode()).hexdigest()[:20]
    table = tables.OutboxRow.objects.using(row.database)
    if not table.filter(group=row.partition, token=name).exists():
        table.create(
            token=name,
            prefix=pairing.inherited_prefix(),
            database=row.database,
            queue=queue,
            group=row.partition,
            called=row.called_micros,
            body=body,
        )
