"""Deletes old records, spent outbox rows, and the markers and cursors of jobs that cannot run."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils import timezone

from ..broker import get_store
from ..core import ids
from ..core.conf import get_config
from ..core.job import FINISHED_STATES
from ..db import tables
from ..db.audit import outbox_cleanup, retention
from ..db.outbox import aliases
from .schedules.in_code import save_watermarks

_BATCH = 200
_COUNTED_AT_ONCE = 10_000
# Long enough that no process frozen in mid-claim, and no backup of Redis, can still come back.
_MARKERS_KEPT_FOR = timedelta(days=7)


class Pruned(NamedTuple):
    records: int = 0
    markers: int = 0


def in_batches() -> Iterator[Pruned]:
    """Yield what each batch deleted. Stopping early leaves the rest for next time."""
    save_watermarks()
    yield from (Pruned(records=count) for count in retention.prune_in_batches())
    migrated = aliases.migrated()
    for alias in migrated:
        if alias != tables.records_alias():
            outbox_cleanup.sweep(alias)
        for model in tables.CompletionMarker, tables.Cursor:
            yield from _prune_markers(model.objects.using(alias), migrated)


def count_old() -> int:
    """Count the records and markers old enough to delete. A few markers may have to stay."""
    records, now = tables.JobRecord.objects.using(tables.records_alias()), timezone.now()
    return sum(
        _count(records.filter(state=state, finished_at__lt=now - period), "finished_at")
        for state, period in get_config().retention.items()
        if period is not None
    ) + sum(
        _count(_old(model.objects.using(alias)), "created_at")
        for alias in aliases.migrated()
        for model in (tables.CompletionMarker, tables.Cursor)
    )


def _count(rows: QuerySet[Any], column: str) -> int:
    """Count rows in steps along the column's index. Rows that tie with a step's last are missed."""
    count, rest = 0, rows
    while last := list(rest.order_by(column).values_list(column)[_COUNTED_AT_ONCE - 1 :][:1]):
        count, rest = count + _COUNTED_AT_ONCE, rows.filter(**{f"{column}__gt": last[0][0]})
    return count + rest.count()


def _old(markers: QuerySet[Any]) -> QuerySet[Any]:
    return markers.filter(created_at__lt=timezone.now() - _MARKERS_KEPT_FOR)


def _prune_markers(markers: QuerySet[Any], aliases: Sequence[str]) -> Iterator[Pruned]:
    """Prune completion markers, or cursors, which count as markers too."""
    rest = old = (
        _old(markers).order_by("created_at", "pk").values_list("created_at", "pk", "job_id")
    )
    while page := list(rest[:_BATCH]):
        moment, last, _ = page[-1]
        alive = _may_run_again([job_id for _, _, job_id in page], aliases)
        done = [pk for _, pk, job_id in page if job_id not in alive]
        markers.filter(pk__in=done).delete()
        rest = old.filter(Q(created_at__gt=moment) | Q(pk__gt=last), created_at__gte=moment)
        if done:
            yield Pruned(markers=len(done))


def _may_run_again(job_ids: Sequence[str], aliases: Sequence[str]) -> set[str]:
    """The jobs that may still run. Checks the outbox, Redis and the records, as a job moves."""
    partitions = set(map(ids.partition_of_token, job_ids))
    waiting: set[str] = set()
    for alias in aliases:
        rows = tables.OutboxRow.objects.using(alias).filter(group__in=partitions)
        waiting.update(rows.values_list("group", flat=True))
    alive = {job_id for job_id in job_ids if ids.partition_of_token(job_id) in waiting}
    for queue, of_queue in ids.by_queue(job_ids).items():
        alive.update(ids.join(queue, token) for token in get_store(queue).existing(of_queue))
    records = tables.JobRecord.objects.using(tables.records_alias()).filter(pk__in=job_ids)
    return alive.union(records.exclude(state__in=FINISHED_STATES).values_list("pk", flat=True))
