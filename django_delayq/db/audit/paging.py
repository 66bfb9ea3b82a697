"""Reads a queue's job ids a page at a time, so that no statement's work grows with the tables.

Each query is a range of one index. Callers then fetch a page's records by id alone: given a second
condition, a database with stale statistics may read the whole queue for every page.
"""

from collections.abc import Iterable, Iterator

from django.db.models import Q

from ...core import ids
from ...core.job import State
from .. import tables

SIZE = 500


def in_states(queue: str, states: Iterable[State]) -> Iterator[list[str]]:
    records = tables.JobRecord.objects.using(tables.records_alias())
    for state in states:
        order = ("enqueued_at", "job_id")
        rest = rows = records.filter(queue=queue, state=state).order_by(*order).values_list(*order)
        while page := list(rest[:SIZE]):
            yield [job_id for _, job_id in page]
            moment, last = page[-1]
            rest = rows.filter(Q(enqueued_at__gt=moment) | Q(pk__gt=last), enqueued_at__gte=moment)


def with_events_after(queue: str, mark: int) -> Iterator[list[str]]:
    """Yield pages of the jobs with an event after `mark`. A job can be on several pages."""
    events = tables.JobEvent.objects.using(tables.records_alias()).order_by("id")
    # Other queues go on adding events, so the first short page is the last.
    while page := list(events.filter(id__gt=mark).values_list("id", "record_id")[:SIZE]):
        yield _of_queue(queue, {job_id for _, job_id in page})
        if len(page) < SIZE:
            return
        mark = page[-1][0]


def lost_entries(queue: str) -> Iterator[dict[str, tuple[int, bool]]]:
    """Yield pages of LostJob entries, oldest first, as {job id: (version, is_urgent)}."""
    entries = tables.LostJob.objects.using(tables.records_alias()).order_by("pk")
    # With an upper bound as well, PostgreSQL would expect few rows, and sort them all.
    rows, after = entries.values_list("pk", "version", "is_urgent"), ids.join(queue, "")
    while page := list(rows.filter(pk__gt=after)[:SIZE]):
        found = {job_id: (version, is_urgent) for job_id, version, is_urgent in page}
        yield {job_id: found[job_id] for job_id in _of_queue(queue, found)}
        after = page[-1][0]
        # MySQL sorts without regard to case.
        if not after.lower().startswith(ids.join(queue, "").lower()):
            return


def _of_queue(queue: str, job_ids: Iterable[str]) -> list[str]:
    return [job_id for job_id in job_ids if job_id.rpartition(".")[0] == queue]
