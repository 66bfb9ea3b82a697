"""Lists the jobs that Redis has lost, as LostJob entries, until a restore puts them back.

An urgent entry, as after a partial loss, is restored before workers claim again.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from django.db import connections, transaction
from django.db.models import F, Q, QuerySet, Value

from ...broker import LossCheck, SyncStatus, get_store, in_batches
from ...core import ids
from ...core.conf import get_config
from ...core.job import FINISHED_STATES, State
from ...core.text import counted
from .. import sql, tables
from . import checkpoints, installations, paging
from .checkpoints import CheckpointState, ConcurrentUpdate

if TYPE_CHECKING:
    from ...models import JobRecord, LostJob

logger = logging.getLogger("django_delayq.audit")

IN_REDIS = [state for state in State if state not in FINISHED_STATES]
_MAX_PAGES_CHECKED = 10


class LostRecord(NamedTuple):
    job_id: str
    version: int
    state: str
    is_urgent: bool = False


def records(queue: str, job_ids: Collection[str] | None = None) -> QuerySet["JobRecord"]:
    """This installation's records, without those that a copy has inherited."""
    found, known = all_records(queue, job_ids), installations.read()
    return found.filter(installation__in=known.own_ids) if known else found


def all_records(queue: str, job_ids: Collection[str] | None = None) -> QuerySet["JobRecord"]:
    """The queue's records, or those with these ids. See `paging` for why ids drop the queue."""
    found = tables.JobRecord.objects.using(tables.records_alias())
    return found.filter(queue=queue) if job_ids is None else found.filter(pk__in=job_ids)


def tracked_records(queue: str, job_ids: Collection[str] | None = None) -> QuerySet["JobRecord"]:
    """The records that are kept up to date with their jobs."""
    # Records from earlier releases lack the "audit" flag, so the setting decides for them.
    unmarked = ~Q(extras__contains='"audit"')
    by_level = {"all": unmarked, "failures": unmarked & Q(extras__contains='"troubled"')}
    follow = Q(state__in=FINISHED_STATES) | Q(extras__contains='"audit": 2')
    return records(queue, job_ids).filter(follow | by_level.get(get_config().audit, Q()))


def lost_records(queue: str, job_ids: Collection[str] | None = None) -> QuerySet["JobRecord"]:
    """The records that are known to be ahead of Redis."""
    return records(queue, job_ids).filter(loss__version=F("version"))


def iter_lost(queue: str) -> Iterator[LostRecord]:
    """Yield the jobs of `lost_records`, oldest first, reading a page at a time."""
    for page in paging.lost_entries(queue):
        yield from _still_lost(queue, page)


def iter_newly_lost(checkpoint: CheckpointState, loss_check: LossCheck) -> Iterator[LostRecord]:
    """Yield the jobs that a loss leaves ahead of Redis, before `record_loss` has listed them."""
    for page in _revealed_pages(checkpoint, loss_check):
        rows = tracked_records(checkpoint.queue, page).values_list("pk", "version", "state")
        yield from (LostRecord(*row) for row in rows)


def may_have_newly_lost(checkpoint: CheckpointState, loss_check: LossCheck) -> bool:
    """Whether `iter_newly_lost` has a job. True also if its first few pages do not settle that."""
    # After a quiet queue's mark can come millions of other queues' events.
    return any(
        number == _MAX_PAGES_CHECKED or tracked_records(checkpoint.queue, page).values_list("pk")
        for number, page in enumerate(_revealed_pages(checkpoint, loss_check))
    )


def count_lost(queue: str) -> int:
    """Count the entries. This is quicker than `iter_lost`, but includes outdated ones."""
    return sum(map(len, paging.lost_entries(queue)))


def reminder(queue: str) -> str | None:
    """A message for operators if jobs are waiting for a restore, or None."""
    count = sum(1 for _ in iter_lost(queue)) if checkpoints.read(queue).has_lost_jobs else 0
    if not count:
        return None
    return (
        f"{counted(count, 'job')} of the queue {queue} {'is' if count == 1 else 'are'} missing "
        "from Redis. Run `manage.py delayq restore`."
    )


def record_loss(checkpoint: CheckpointState, loss_check: LossCheck) -> None:
    """List the lost jobs and move the checkpoint to Redis's position, unless that is done."""
    with suppress(ConcurrentUpdate):
        if not checkpoint.exists:
            checkpoints.create(checkpoint.queue, loss_check.stored)
        elif loss_check.status is SyncStatus.PARTIAL_LOSS:
            _record_partial_loss(checkpoint, loss_check)
        else:
            _record_total_loss(checkpoint, loss_check)


def step_name(job_id: str, version: int) -> str:
    """Name a job's restore step. Every process gives the same name, so Redis applies it once."""
    return f"{job_id.rpartition('.')[2]}/{version}"


def job_of_step(queue: str, name: str) -> tuple[str, int] | None:
    """Parse a `step_name` into a job id and a version. An outbox row's token gives None."""
    token, is_restore, version = name.partition("/")
    return (ids.join(queue, token), int(version)) if is_restore else None


def remove(restored: Iterable[tuple[str, int]]) -> None:
    """Delete the entries of restored jobs, each only if it has the version that was restored."""
    versions = dict(restored)
    entries = _entries().filter(pk__in=versions).values_list("pk", "version")
    _entries().filter(pk__in=[pk for pk, version in entries if version == versions[pk]]).delete()


def refresh_checkpoint(queue: str) -> CheckpointState:
    """Drop outdated entries, update the checkpoint's flags from the rest, and return it."""
    _delete_outdated(queue)
    with transaction.atomic(tables.records_alias()):
        checkpoints.lock(queue)
        _update_flags(queue)
        return checkpoints.read(queue)


def _delete_outdated(queue: str) -> None:
    for page in paging.lost_entries(queue):
        if outdated := page.keys() - {lost.job_id for lost in _still_lost(queue, page)}:
            remove((job_id, page[job_id][0]) for job_id in outdated)


def _update_flags(queue: str) -> None:
    """Set `has_lost_jobs` and `is_mending`. The transaction must have locked the checkpoint."""
    kinds = {is_urgent for page in paging.lost_entries(queue) for _, is_urgent in page.values()}
    checkpoints.update(queue, has_lost_jobs=False in kinds, is_mending=True in kinds)


def _still_lost(queue: str, entries: dict[str, tuple[int, bool]]) -> list[LostRecord]:
    rows = records(queue, entries).values_list("pk", "version", "state")
    return sorted(
        LostRecord(job_id, version, state, entries[job_id][1])
        for job_id, version, state in rows
        if version == entries[job_id][0]
    )


def _revealed_pages(checkpoint: CheckpointState, loss_check: LossCheck) -> Iterable[list[str]]:
    if loss_check.status is SyncStatus.IN_SYNC or not checkpoint.exists:
        return ()
    if loss_check.status is SyncStatus.TOTAL_LOSS:
        return paging.in_states(checkpoint.queue, IN_REDIS)
    mark = max(loss_check.stored.mark, checkpoint.first_mark)
    return paging.with_events_after(checkpoint.queue, mark)


def _entries() -> QuerySet["LostJob"]:
    return tables.LostJob.objects.using(tables.records_alias())


def _record_partial_loss(checkpoint: CheckpointState, loss_check: LossCheck) -> None:
    _add_pages(checkpoint, _revealed_pages(checkpoint, loss_check), urgent=True)
    count = sum(lost.is_urgent for lost in iter_lost(checkpoint.queue))
    checkpoints.compare_and_set(checkpoint, entry=loss_check.stored.entry, is_mending=True)
    logger.error(
        "Redis has lost its last writes to the queue %s, as in a failover or a crash. "
        "Checking %s against the records.",
        checkpoint.queue,
        counted(count, "job"),
    )


def _record_total_loss(checkpoint: CheckpointState, loss_check: LossCheck) -> None:
    queue, config = checkpoint.queue, get_config()
    # An earlier epoch can come back from a backup, with jobs that have ended or moved since.
    held = [] if loss_check.is_fresh_start else _held_ids(queue)
    _delete_outdated(queue)
    count = _add_pages(checkpoint, _revealed_pages(checkpoint, loss_check), urgent=False)
    _add_pages(checkpoint, in_batches(held, len), urgent=True)
    with transaction.atomic(tables.records_alias()):
        checkpoints.compare_and_set(
            checkpoint,
            epoch=loss_check.stored.epoch,
            entry=loss_check.stored.entry,
            first_mark=checkpoints.current_mark(),
        )
        _update_flags(queue)
        if checkpoint.position.epoch == checkpoints.VOID:
            checkpoints.update(queue, mark=checkpoints.current_mark())
            return
    if config.audit == "off" and not count:
        effect = 'Under AUDIT="off", only what is still in the outbox comes back.'
    elif not count:
        effect = "The records know of no unfinished job in it."
    elif installations.restores_unasked():
        effect = f"Restoring {counted(count, 'job')} from the records."
    else:
        effect = f"{counted(count, 'job')} will not run until you run `manage.py delayq restore`."
    logger.critical("Redis has lost all its data for the queue %s. %s", queue, effect)


def _held_ids(queue: str) -> list[str]:
    store = get_store(queue)
    return [ids.join(queue, job.token) for state in IN_REDIS for job in store.jobs(state)]


def _add_pages(checkpoint: CheckpointState, job_ids: Iterable[list[str]], *, urgent: bool) -> int:
    """List pages of jobs as lost. Raises ConcurrentUpdate if another process finishes first.

    Each page commits separately, and the checkpoint moves after the last. Until then every process
    detects the loss itself, so none relies on half a list, and after a crash the work starts again.
    """
    count = 0
    for page in filter(None, job_ids):
        with transaction.atomic(tables.records_alias()):
            checkpoints.compare_and_set(checkpoint, mark=F("mark"))
            count += add(checkpoint.queue, page, urgent=urgent)
    return count


def add(queue: str, job_ids: Collection[str], *, urgent: bool) -> int:
    """List a page of jobs as lost. The transaction must have locked the checkpoint."""
    lost = tracked_records(queue, job_ids)
    _entries().filter(pk__in=job_ids).delete()
    database = connections[tables.records_alias()]
    rows = lost.annotate(urgent=Value(urgent)).values_list("job_id", "version", "urgent")
    select, parameters = rows.query.get_compiler(connection=database).as_sql()
    insert = "INSERT INTO {table} ({record_id}, {version}, {is_urgent}) "
    with database.cursor() as cursor:
        cursor.execute(sql.render_sql(database.alias, tables.LostJob, insert) + select, parameters)
        return int(cursor.rowcount)
