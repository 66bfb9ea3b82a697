"""Counts, adopts or disowns the jobs and schedules that a copied or moved database inherits."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from django.db import transaction

from ...broker import in_batches
from ...core.job import Event, EventKind, State, StoredJob
from ...core.text import counted
from ...db import schedule_owners, schedules, tables
from ...db.audit import checkpoints, installations, lost_jobs, paging, reconciliation, writer
from ...db.audit.checkpoints import ConcurrentUpdate
from ...db.audit.installations import InstallationState
from ...db.audit.reader import as_job
from ...db.outbox import inherited


def count() -> dict[str, int]:
    """Count the inherited jobs of each queue that has any."""
    known = installations.read()
    counts = {queue: sum(1 for _ in _jobs(known, queue)) for queue in _queues(known)}
    return {queue: number for queue, number in counts.items() if number}


def count_schedules() -> int:
    found = schedule_owners.rows_of(_schedule_owners(installations.read()))
    return schedule_owners.if_migrated(found.count, 0)


def has_any() -> bool:
    known = installations.read()
    has_jobs = any(any(_jobs(known, queue)) for queue in _queues(known))
    return has_jobs or schedule_owners.has_any(_schedule_owners(known))


def reminder() -> str | None:
    """A message for operators if there are inherited jobs or schedules, or None."""
    parts = []
    if counts := count():
        parts.append(f"{counted(sum(counts.values()), 'job')} of {', '.join(counts)}")
    if number := count_schedules():
        parts.append(counted(number, "schedule"))
    if not parts:
        return None
    return (
        f"This database is a copy, or has moved, and has inherited {' and '.join(parts)}, "
        "which do not run here. "
        "After a move, run `manage.py delayq restore`. On a copy, run `manage.py delayq disown`."
    )


def adopt() -> None:
    """Make the inherited jobs count as lost by Redis, so that a restore puts them back.

    The inherited schedules become this installation's.
    """
    records = tables.records_alias()
    while (known := installations.read()) and known.inherited:
        hand_over = partial(schedules.hand_over, known.inherited_schedule_owners, known.id)
        schedule_owners.if_migrated(hand_over, 0)
        with suppress(ConcurrentUpdate), transaction.atomic(records):
            installations.change(known, known.adopting_inherited())
            for queue in known.inherited_queues:
                checkpoints.void(queue)
                inherited.release(records, queue)
    # Other databases cannot join that transaction.
    for queue in _queues(known):
        for alias in reconciliation.outboxes():
            inherited.release(alias, queue)
    _clear_inherited()


def disown() -> None:
    """Cancel the inherited jobs and delete the inherited schedules, in this database only."""
    known = installations.read()
    schedule_owners.if_migrated(partial(schedule_owners.delete, _schedule_owners(known)), None)
    for queue in _queues(known):
        for batch in in_batches(_jobs(known, queue), lambda job: len(job.payload)):
            writer.store([_cancellation(job) for job in batch])
        for alias in reconciliation.outboxes():
            inherited.delete(alias, queue)
    _clear_inherited()


def _clear_inherited() -> None:
    while known := installations.read():
        with suppress(ConcurrentUpdate):
            installations.change(known, known._replace(inherited=(), inherited_queues=()))
            return


def _queues(known: InstallationState | None) -> tuple[str, ...]:
    return known.inherited_queues if known else ()


def _schedule_owners(known: InstallationState | None) -> tuple[str, ...]:
    return known.inherited_schedule_owners if known else ()


def _jobs(known: InstallationState | None, queue: str) -> Iterator[StoredJob]:
    assert known is not None
    for page in paging.in_states(queue, lost_jobs.IN_REDIS):
        records = lost_jobs.all_records(queue, page).filter(installation__in=known.inherited)
        yield from map(as_job, records)
    for alias in reconciliation.outboxes():
        for row in inherited.read(alias, queue):
            if operation := row.operation:
                called = row.called_micros / 1e6
                jobs = [operation.pending_job(token, called) for token in operation.tokens]
                found = lost_jobs.all_records(queue, [job.id for job in jobs])
                recorded = set(found.values_list("pk", flat=True))
                yield from (job for job in jobs if job.id not in recorded)


def _cancellation(job: StoredJob) -> Event:
    extras = {name: value for name, value in job.extras.items() if value is not None}
    ended = job._replace(state=State.CANCELLED, version=job.version + 1, extras=extras, outcome=b"")
    return Event(EventKind.CANCELLED, time.time_ns() // 1_000_000, "", None, None, ended)
