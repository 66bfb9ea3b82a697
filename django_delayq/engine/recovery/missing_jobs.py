"""Finds what Redis has lost by comparing each job with its record, whatever the checkpoint says."""

from collections.abc import Callable, Iterator

from django.db import transaction

from ...broker import EventStream, get_store
from ...core import ids
from ...core.job import FINISHED_STATES
from ...db import tables
from ...db.audit import checkpoints, consumer, lost_jobs, paging
from ...db.audit.lost_jobs import LostRecord


def add_to_lost(stream: EventStream, on_page: Callable[[], object] = lambda: None) -> int:
    """List as lost the unfinished jobs and dead letters that Redis lacks, and return how many."""
    queue, count = stream.queue, 0
    consumer.store_all_so_far(stream)
    for absent in _absent(queue):
        on_page()
        if not absent:
            continue
        # A job that simply ended wrote its last event before it left Redis, so store those first.
        consumer.store_all_so_far(stream)
        with transaction.atomic(tables.records_alias()):
            checkpoints.lock(queue)
            versions = lost_jobs.records(queue, absent).values_list("pk", "version")
            if lost := [pk for pk, version in versions if version == absent[pk].version]:
                count += lost_jobs.add(queue, lost, urgent=False)
                checkpoints.update(queue, has_lost_jobs=True)
    return count


def add_outdated(queue: str, on_page: Callable[[], object]) -> None:
    """List as lost the jobs whose records are ahead of Redis, when no checkpoint can tell which."""
    for page in get_store(queue).scan():
        on_page()
        live = {job.id: job.version for job in page}
        recorded = lost_jobs.records(queue, live).values_list("pk", "version")
        if outdated := [job_id for job_id, version in recorded if version > live[job_id]]:
            with transaction.atomic(tables.records_alias()):
                checkpoints.lock(queue)
                lost_jobs.add(queue, outdated, urgent=True)
                checkpoints.update(queue, is_mending=True)


def preview(stream: EventStream, known: set[str]) -> Iterator[LostRecord]:
    """Yield the jobs that `add_to_lost` would list, besides the `known` ids. Changes nothing."""
    for absent in _absent(stream.queue):
        if jobs := {_token(job_id): job for job_id, job in absent.items() if job_id not in known}:
            events = stream.latest(jobs).events
            finished = {key for key, last in events.items() if last.job.state in FINISHED_STATES}
            now = dict(lost_jobs.records(stream.queue, absent).values_list("pk", "version"))
            for token, job in jobs.items():
                if token not in finished and now.get(job.job_id) == job.version:
                    yield job


def remove_present(queue: str) -> None:
    """Unlist the jobs that Redis still has. A new epoch lists every unfinished job as lost."""
    for page in paging.lost_entries(queue):
        waiting = [job_id for job_id, (_, is_urgent) in page.items() if not is_urgent]
        lost_jobs.remove((job_id, page[job_id][0]) for job_id in _held(queue, waiting))


def _absent(queue: str) -> Iterator[dict[str, LostRecord]]:
    """For each page of records, yield those whose job Redis lacked after they were read."""
    for page in paging.in_states(queue, lost_jobs.IN_REDIS):
        rows = lost_jobs.tracked_records(queue, page).values_list("pk", "version", "state")
        jobs = {row[0]: LostRecord(*row) for row in rows if row[2] in lost_jobs.IN_REDIS}
        held = _held(queue, list(jobs))
        yield {job_id: job for job_id, job in jobs.items() if job_id not in held}


def _held(queue: str, job_ids: list[str]) -> set[str]:
    tokens = get_store(queue).existing(list(map(_token, job_ids))) if job_ids else ()
    return {ids.join(queue, token) for token in tokens}


def _token(job_id: str) -> str:
    return job_id.rpartition(".")[2]
