"""Deletes old records, spent outbox rows, and the markers of jobs that nothing can bring back."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from . import ids, tables
from .audit import retention, spent
from .broker import get_store
from .conf import get_config
from .jobs import FINAL_STATES
from .outbox import databases

_BATCH = 200
# Time for a process that was frozen in mid-claim, and for a backup of Redis, to be out of use.
_MARKERS_KEPT_FOR = timedelta(days=7)


class Pruned(NamedTuple):
    records: int = 0
    markers: int = 0


def in_batches() -> Iterator[Pruned]:
    """Yield what each batch deleted. Stopping early leaves the rest for next time."""
    yield from (Pruned(records=count) for count in retention.prune_in_batches())
    aliases = databases.migrated()
    for alias in aliases:
        if alias != tables.records_alias():
            spent.sweep(alias)
        yield from _prune_markers(alias, aliases)


def count_old() -> int:
    """How many records and markers are old enough to go. A few of the markers may have to stay."""
    records, now = tables.JobRecord.objects.using(tables.records_alias()), timezone.now()
    return sum(
        records.filter(state=state, finished_at__lt=now - period).count()
        for state, period in get_config().retention.items()
        if period is not None
    ) + sum(_old_markers(alias).count() for alias in databases.migrated())


def _old_markers(alias: str) -> QuerySet[Any]:
    markers = tables.CompletionMarker.objects.using(alias)
    return markers.filter(created_at__lt=timezone.now() - _MARKERS_KEPT_FOR)


def _prune_markers(alias: str, aliases: Sequence[str]) -> Iterator[Pruned]:
    markers = tables.CompletionMarker.objects.using(alias)
    old = _old_markers(alias).order_by("pk")
    after = ""
    while batch := list(old.filter(pk__gt=after).values_list("pk", flat=True)[:_BATCH]):
        done = set(batch) - _may_run_again(batch, aliases)
        markers.filter(pk__in=done).delete()
        after = batch[-1]
        if done:
            yield Pruned(markers=len(done))


def _may_run_again(job_ids: Sequence[str], aliases: Sequence[str]) -> set[str]:
    """A job goes from an outbox to Redis and the records, so they are asked in that order."""
    groups = set(map(ids.group_of_token, job_ids))
    waiting: set[str] = set()
    for alias in aliases:
        rows = tables.OutboxRow.objects.using(alias).filter(group__in=groups)
        waiting.update(rows.values_list("group", flat=True))
    alive = {job_id for job_id in job_ids if ids.group_of_token(job_id) in waiting}
    for queue, of_queue in ids.by_queue(job_ids).items():
        alive.update(ids.join(queue, token) for token in get_store(queue).held(of_queue))
    records = tables.JobRecord.objects.using(tables.records_alias()).filter(pk__in=job_ids)
    return alive.union(records.exclude(state__in=FINAL_STATES).values_list("pk", flat=True))
