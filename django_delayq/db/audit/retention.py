"""Deletes the records, and the workflows' journals, of jobs that finished long enough ago."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from django.db import connections, transaction
from django.db.models.signals import post_delete, pre_delete
from django.utils import timezone

from ...core.conf import get_config
from ...core.job import FINISHED_STATES
from .. import tables, workflows
from .bulk_upsert import BulkTable

_BATCH = 500


def prune_in_batches() -> Iterator[int]:
    """Yield how many records each batch deleted. Stopping early leaves the rest for next time."""
    records = tables.JobRecord.objects.using(tables.records_alias())
    now, has_runs = timezone.now(), workflows.runs().exists() or workflows.entries().exists()
    for state, period in get_config().retention.items():
        if period is None:
            continue
        expired = records.filter(state=state, finished_at__lt=now - period)
        rest = oldest = expired.order_by("finished_at").values_list("pk", "finished_at")
        kept: list[datetime | None] = []
        while batch := dict(rest[len(kept) : len(kept) + _BATCH]):
            needed = _awaited(batch)
            job_ids = [job_id for job_id in batch if job_id not in needed]
            if has_runs:
                workflows.delete(job_ids)
            _delete(job_ids)
            # Go on from the last instant. Deleted rows stay in PostgreSQL's index until a vacuum.
            *_, last = batch.values()
            rest = oldest.filter(finished_at__gte=last)
            kept = [moment for moment in (*kept, *map(batch.get, needed)) if moment == last]
            yield len(job_ids)


def _delete(job_ids: Sequence[str]) -> None:
    alias = tables.records_alias()
    if _project_reacts_to_deletion():
        tables.JobRecord.objects.using(alias).filter(pk__in=job_ids).only("pk").delete()
        return
    with transaction.atomic(alias):
        for model in tables.JobEvent, tables.Dependency, tables.LostJob:
            BulkTable(connections[alias], model).delete("record_id", job_ids)
        BulkTable(connections[alias], tables.JobRecord).delete("job_id", job_ids)


def _project_reacts_to_deletion() -> bool:
    """Whether a project's foreign key or signal receiver needs the ORM, which is much slower."""
    return any(
        pre_delete.has_listeners(model)
        or post_delete.has_listeners(model)
        or any(
            field.related_model._meta.app_label != model._meta.app_label
            for field in model._meta.get_fields(include_hidden=True)
            if isinstance(field.related_model, type)
        )
        for model in (tables.JobRecord, tables.JobEvent)
    )


def _awaited(job_ids: Collection[str]) -> set[str]:
    """The prerequisites of dependents that may still run, which need these records after a loss."""
    links = tables.Dependency.objects.using(tables.records_alias()).filter(prerequisite__in=job_ids)
    needed = links.exclude(record__state__in=FINISHED_STATES)
    return set(needed.values_list("prerequisite", flat=True).distinct())
