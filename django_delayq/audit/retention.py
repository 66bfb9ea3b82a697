"""Deletes the records of jobs that finished long enough ago."""

from collections.abc import Iterator

from django.utils import timezone

from .. import tables
from ..conf import get_config

_BATCH = 500


def prune_in_batches() -> Iterator[int]:
    """Yield how many records each batch deleted. Stopping early leaves the rest for next time."""
    records = tables.JobRecord.objects.using(tables.records_alias())
    now = timezone.now()
    for state, period in get_config().retention.items():
        if period is None:
            continue
        expired = records.filter(state=state, finished_at__lt=now - period)
        while batch := list(expired.values_list("pk", flat=True)[:_BATCH]):
            records.filter(pk__in=batch).only("pk").delete()
            yield len(batch)
