"""The jobs that a job's page links to: its prerequisites and its dependents."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...core import ids
from ...core.job import StoredJob
from ...exceptions import BrokerError
from ...models import Dependency, JobRecord
from .. import stores
from ..stores import RecordReader

_SHOWN = 50


class RelatedJob(NamedTuple):
    """A link to a job. `task` and `state` are empty if nothing is kept of the job."""

    id: str
    task: str = ""
    state: str = ""


class RelatedJobs(NamedTuple):
    shown: list[RelatedJob]
    has_more: bool


def prerequisites(job: StoredJob, records: RecordReader, *, has_redis: bool) -> RelatedJobs:
    return _first_page(job.prerequisites, records, has_redis)


def dependents(job: StoredJob, records: RecordReader, *, has_redis: bool) -> RelatedJobs:
    """The dependents that still wait in Redis, and those that have been recorded."""
    links = Dependency.objects.filter(prerequisite=job.id).order_by("record_id")
    job_ids = records.read(lambda: list(links.values_list("record_id", flat=True)[: _SHOWN + 1]))
    waiting = []
    if has_redis:
        with suppress(BrokerError):
            waiting = stores.inspection(job.queue).dependents(job.token, _SHOWN + 1)
    # The first release records a conditional job as its own prerequisite.
    return _first_page(sorted({*(job_ids or ()), *waiting} - {job.id}), records, has_redis)


def look_up(
    job_ids: Sequence[str], records: RecordReader, *, has_redis: bool = True
) -> dict[str, RelatedJob]:
    """Finds each job's task and state, with one SQL query and one Redis call per queue."""
    rows = JobRecord.objects.filter(pk__in=job_ids).values_list("pk", "task", "state")
    found = {row[0]: RelatedJob(*row) for row in records.read(lambda: list(rows)) or ()}
    with suppress(BrokerError):
        for queue, tokens in ids.by_queue(job_ids if has_redis else ()).items():
            for job in stores.inspection(queue).summaries(tokens):
                found[job.id] = RelatedJob(job.id, job.task, job.state.value)
    return {job_id: found.get(job_id, RelatedJob(job_id)) for job_id in job_ids}


def _first_page(job_ids: Sequence[str], records: RecordReader, has_redis: bool) -> RelatedJobs:
    shown = look_up(list(filter(ids.split, job_ids[:_SHOWN])), records, has_redis=has_redis)
    return RelatedJobs(list(shown.values()), len(job_ids) > _SHOWN)
