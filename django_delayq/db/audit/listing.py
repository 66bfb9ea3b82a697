"""Lists unfinished jobs and dead letters from their records, for when Redis cannot."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db.models import Q

from ...broker import Cursor, ListingEntry
from ...core import ids
from ...core.job import FINISHED_STATES, State, StoredJob
from ...core.time_values import to_millis
from .. import sql, tables
from . import lost_jobs
from .reader import as_job

_CHUNK = 100
_MICROSECOND = timedelta(microseconds=1)


def in_state(queue: str, state: State, after: Mapping[str, Cursor]) -> Iterator[ListingEntry]:
    """Lists the jobs that were last recorded in a state, the latest to be enqueued first."""
    source, epoch = (
        f"{queue}/records",
        datetime(1970, 1, 1, tzinfo=UTC if settings.USE_TZ else None),
    )
    records = lost_jobs.all_records(queue).filter(state=state).order_by("-enqueued_at", "-pk")
    cursor = after.get(source)
    while True:
        rest = records
        if cursor and ids.split(last := cursor[1].decode("latin-1")):
            moment = epoch + int(cursor[0]) * _MICROSECOND
            rest = rest.filter(Q(enqueued_at__lt=moment) | Q(pk__lt=last), enqueued_at__lte=moment)
        with sql.force_index(tables.JobRecord, "delayq_record_by_queue"):
            page = dict(rest.values_list("pk", "enqueued_at")[:_CHUNK])
        tracked = lost_jobs.tracked_records(queue, page).in_bulk() if page else {}
        for job_id, enqueued_at in page.items():
            cursor = (enqueued_at - epoch) // _MICROSECOND, job_id.encode()
            job, time = None, 0
            if (record := tracked.get(job_id)) and record.state == state:
                job = as_job(record)
                died = record.finished_at if state is State.DEAD else None
                time = to_millis(died, "finished_at") if died else job.due
            yield ListingEntry((0, -cursor[0]), source, cursor, time, job)
        if len(page) < _CHUNK:
            return


def named_by(text: str, queues: Sequence[str], limit: int) -> list[StoredJob]:
    """The unfinished jobs and dead letters with this id or key."""
    records = tables.JobRecord.objects.using(tables.records_alias())
    named = Q(pk=text) if ids.split(text) else Q(key=text) & ~Q(key="")
    # No index serves an exclusion, so the database has to use the one by key.
    job_ids = records.filter(named).exclude(state__in=FINISHED_STATES).values_list("pk", flat=True)
    found = lost_jobs.tracked_records("", list(job_ids[:limit]))
    return [as_job(record) for record in found if record.queue in queues]
