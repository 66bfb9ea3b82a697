"""Deletes the records, and the workflows' journals, of jobs that finished long enough ago."""

from collections.abc import Collection, Iterator

from django.utils import timezone

from ...core.conf import get_config
from ...core.job import FINISHED_STATES
from .. import tables, workflows

_BATCH = 500


def prune_in_batches() -> Iterator[int]:
    """Yield how many records each batch deleted. Stopping early leaves the rest for next time."""
    records = tables.JobRecord.objects.using(tables.records_alias())
    now, has_runs = timezone.now(), workflows.runs().exists() or workflows.entries().exists()
    for state, period in get_config().retention.items():
        if period is None:
            continue
        expired = records.filter(state=state, finished_at__lt=now - period)
        oldest, kept = expired.order_by("finished_at").values_list("pk", flat=True), 0
        while batch := set(oldest[kept : kept + _BATCH]):
            needed = _awaited(batch)
            if has_runs:
                workflows.delete(batch - needed)
            records.filter(pk__in=batch - needed).only("pk").delete()
            kept += len(needed)
            yield len(batch - needed)


def _awaited(job_ids: Collection[str]) -> set[str]:
    """The prerequisites of dependents that may still run, which need these records after a loss."""
    links = tables.Dependency.objects.using(tables.records_alias()).filter(prerequisite__in=job_ids)
    needed = links.exclude(record__state__in=FINISHED_STATES)
    return set(needed.values_list("prerequisite", flat=True).distinct())
