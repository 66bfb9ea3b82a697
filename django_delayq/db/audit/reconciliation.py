"""Updates a database that has gone back in time, as from a backup, to match Redis."""

import logging
from collections.abc import Collection, Iterable

from django.db import DEFAULT_DB_ALIAS, connections

from ...broker import Deliveries, Owner, Ownership, Position, Target, get_server, get_store
from ...core import fields, ids
from ...core.conf import AUDIT_LEVELS, get_config
from ...core.job import FINISHED_STATES, Event, EventKind, Failure, State, StoredJob
from ...core.text import counted
from .. import tables
from . import checkpoints, lost_jobs, paging, writer
from .checkpoints import CheckpointState, ConcurrentUpdate
from .reader import find_jobs

logger = logging.getLogger("django_delayq.audit")

# How long Redis keeps a row's receipt after the database has stored the row's events.
_RECEIPT_MILLIS = 60_000
_END_UNKNOWN = Failure(
    "EndUnknown", "The job has ended, but the database went back to a time before that."
)


def has_gone_back(checkpoint: CheckpointState, stored: Position) -> bool:
    """Whether the checkpoint is behind Redis's copy, `stored`, which must have been read first."""
    if not checkpoint.exists:
        return stored.entry != Position().entry
    if checkpoint.position.epoch == stored.epoch:
        return not checkpoint.position.follows(stored)
    return stored.mark > checkpoint.position.mark


def reconcile(
    checkpoint: CheckpointState, stored: Position, unsent_from: str | None = None
) -> None:
    """Delete the outbox rows that Redis has applied, update the records, and move the checkpoint.

    The checkpoint moves last, since Redis refuses outbox rows until then. Rows with the fingerprint
    `unsent_from` are known never to have reached Redis.
    """
    queue, ended = checkpoint.queue, 0
    rows = sum(_delete_applied_rows(alias, checkpoint, stored, unsent_from) for alias in outboxes())
    if stored.mark > checkpoint.position.mark:
        record_live_jobs(queue)
        ended = sum(
            _end_missing(queue, page, stored)
            for page in paging.in_states(queue, lost_jobs.IN_REDIS)
        )
    _note_fired_ticks(queue)
    if checkpoint.exists:
        mark = checkpoints.current_mark()
        checkpoints.compare_and_set(
            checkpoint, epoch=stored.epoch, entry=stored.entry, mark=mark, first_mark=mark
        )
    else:
        checkpoints.create(queue, stored)
    logger.error(
        "The database has gone back in time for the queue %s, as after a restore from a backup. "
        "Redis's newer state stands: dropped %s that it had already applied, and closed the "
        "records of %s that had ended.",
        queue,
        counted(rows, "outbox row"),
        counted(ended, "job"),
    )


def fired_until(queue: str) -> int:
    """The millisecond up to which the ticks of schedules' rows have fired, whatever a row says."""
    found = tables.Watermark.objects.using(tables.records_alias()).filter(pk=_watermark(queue))
    return found.values_list("millis", flat=True).first() or 0


def _note_fired_ticks(queue: str) -> None:
    """Keep the rows, whose timers have gone back too, from taking fired ticks for missed ones."""
    if until := Ownership(get_server(), queue).look().rows_fired:
        watermarks = tables.Watermark.objects.using(tables.records_alias())
        watermarks.update_or_create(name=_watermark(queue), defaults={"millis": until})


def _watermark(queue: str) -> str:
    return f"{checkpoints.full_name(queue)} rows"


def outboxes() -> list[str]:
    """The databases whose outbox has been used."""
    records = tables.records_alias()
    used = tables.OutboxInUse.objects.using(records).values_list("pk", flat=True)
    table = tables.OutboxRow._meta.db_table
    return [
        alias
        for alias in connections.settings.keys() & {DEFAULT_DB_ALIAS, records, *used}
        if connections.settings[alias]["ENGINE"] != "django.db.backends.dummy"
        and table in connections[alias].introspection.table_names()
    ]


def record_live_jobs(queue: str) -> None:
    """Record the jobs that are in Redis, so that they survive a later loss of its data."""
    store, usual = get_store(queue), AUDIT_LEVELS[get_config().audit]
    level, wanted = fields.AUDIT_LEVEL.name, AUDIT_LEVELS["all"]
    for page in store.scan():
        if jobs := [job for job in page if job.extras.get(level, usual) == wanted]:
            _record(jobs, store.now())


def _delete_applied_rows(
    alias: str, checkpoint: CheckpointState, stored: Position, unsent_from: str | None
) -> int:
    table = tables.OutboxRow.objects.using(alias)
    rows = table.filter(prefix=get_config().prefix, queue=checkpoint.queue, database=alias)
    rows = rows.filter(called__lt=(_millis(stored) + 1) * 1000).order_by("pk")
    if unsent_from:
        rows = rows.exclude(place=unsent_from)
    deliveries, count, after = Deliveries(get_server(), checkpoint.queue), 0, 0
    while page := list(rows.filter(pk__gt=after).values_list("pk", "token")[: paging.SIZE]):
        receipts = deliveries.receipts([token for _, token in page])
        # Workers send a row within seconds, so a missing receipt has most likely expired.
        may_have_expired = not _has_all_receipts(checkpoint, stored)
        in_time = {token: got.micros // 1000 <= _millis(stored) for token, got in receipts.items()}
        applied = [pk for pk, token in page if in_time.get(token, may_have_expired)]
        table.filter(pk__in=applied).delete()
        count, after = count + len(applied), page[-1][0]
    return count


def _has_all_receipts(checkpoint: CheckpointState, stored: Position) -> bool:
    """Whether no receipt can have expired, as when a failover lost only the last few seconds."""
    is_recent = get_store(checkpoint.queue).now() - _millis(checkpoint.position) < _RECEIPT_MILLIS
    return _owner_in_epoch(checkpoint.queue, stored).has_last_receipt and is_recent


def _end_missing(queue: str, job_ids: Collection[str], stored: Position) -> int:
    """Close the records of jobs that Redis no longer has, except those that await a restore."""
    records = lost_jobs.tracked_records(queue, job_ids).filter(loss=None)
    tokens = ids.by_queue(records.values_list("pk", flat=True))[queue]
    store = get_store(queue)
    missing = sorted(set(tokens) - store.existing(tokens)) if tokens else []
    # Jobs whose last events are still in the stream count as finished, and are stored as usual.
    jobs = find_jobs(queue, missing).jobs.values()
    ended = [_as_ended(job) for job in jobs if job.state not in FINISHED_STATES]
    _owner_in_epoch(queue, stored)
    _record(ended, store.now())
    return len(ended)


def _as_ended(job: StoredJob) -> StoredJob:
    kept = get_store(job.queue).lookup(Target(job.token))
    if kept and kept.version > job.version:
        return kept
    outcome = _END_UNKNOWN.to_outcome()
    return job._replace(state=State.DISCARDED, version=job.version + 1, outcome=outcome)


def _owner_in_epoch(queue: str, stored: Position) -> Owner:
    """Raise ConcurrentUpdate if Redis has just lost its data, when absence proves nothing."""
    owner = Ownership(get_server(), queue).look()
    if owner.stored.epoch != stored.epoch:
        raise ConcurrentUpdate
    return owner


def _record(jobs: Iterable[StoredJob], now: int) -> None:
    writer.store([Event(EventKind.RESTORED, now, "", None, None, job) for job in jobs])


def _millis(position: Position) -> int:
    return int(position.entry.partition("-")[0])
