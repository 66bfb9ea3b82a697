"""Reads a queue's stream of events, and stores each batch exactly once, with the checkpoint."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django.db import Error, connections

from ...broker import EventBatch, EventStream, LossCheck, StreamBusy, SyncStatus
from ...broker.event_stream import BATCH_SIZE
from ...exceptions import BrokerUnavailable
from .. import tables
from ..sql import in_savepoint
from . import checkpoints, lost_jobs, outbox_cleanup, reconciliation
from .writer import add_missing_payloads, store

logger = logging.getLogger("django_delayq.audit")

_MAX_LOSSES_IN_A_ROW = 5
# While SQLite stores a batch, nobody else can write.
_SQLITE_BATCH_SIZE = 800


def store_pending(stream: EventStream, keep_going: Callable[[], bool] = lambda: True) -> bool:
    """Store a batch, and more while `keep_going()` is true. Return whether the stream is empty."""
    checkpoint, batch = _next_batch(stream)
    while batch:
        with suppress(checkpoints.ConcurrentUpdate):
            _store_batch(checkpoint, batch)
        checkpoint, batch = _next_batch(stream)
        if not keep_going():
            break
    return batch is None


def store_so_far(stream: EventStream, until: float) -> None:
    """Store the events up to the millisecond `until`, however many more arrive meanwhile."""
    if not store_pending(stream, lambda: stream.reaches_back_to(until)):
        stream.release()


def store_all_so_far(stream: EventStream) -> None:
    """Store the events that exist now, or wait while another process does."""
    until = stream.newest()
    while True:
        try:
            return store_so_far(stream, until)
        except StreamBusy:
            # Redis reports a loss before it reports a busy stream, so any loss has been recorded.
            if not stream.reaches_back_to(until):
                return None
            time.sleep(0.05)


def _next_batch(stream: EventStream) -> tuple[checkpoints.CheckpointState, EventBatch | None]:
    """Read the checkpoint and the events after it, first handling any loss that Redis reports."""
    is_sqlite = connections[tables.records_alias()].vendor == "sqlite"
    size = _SQLITE_BATCH_SIZE if is_sqlite else BATCH_SIZE
    for _ in range(_MAX_LOSSES_IN_A_ROW):
        checkpoint = checkpoints.read(stream.queue)
        found = stream.next_batch(checkpoint.position, size)
        if not isinstance(found, LossCheck):
            return checkpoint, found
        if found.status is not SyncStatus.DATABASE_BEHIND:
            lost_jobs.record_loss(checkpoint, found)
        elif checkpoints.read(stream.queue) != checkpoint:
            raise StreamBusy
        else:
            with suppress(checkpoints.ConcurrentUpdate):
                reconciliation.reconcile(checkpoint, found.stored)
    raise BrokerUnavailable(
        f"The queue {stream.queue} keeps changing its history. Do two Redis servers with the same "
        "PREFIX share this database?"
    )


def _store_batch(checkpoint: checkpoints.CheckpointState, batch: EventBatch) -> None:
    if batch.unreadable:
        logger.error("Skipped %d unreadable events of %s.", batch.unreadable, checkpoint.queue)
    rows, restored = [], []
    for name, location in batch.deliveries:
        if job := lost_jobs.job_of_step(checkpoint.queue, name):
            restored.append(job)
        else:
            partition, _, database = location.partition(" ")
            rows.append(outbox_cleanup.Spent(name, partition, database))

    def finish() -> None:
        # This write comes first: SQLite does not wait for its lock after a transaction has read.
        checkpoints.advance(checkpoint, batch.last_id)
        outbox_cleanup.delete_or_defer(rows)
        if restored:
            lost_jobs.remove(restored)
        if checkpoint.has_lost_jobs:
            # A row that is sent again after a loss gives an event that is older than its record.
            add_missing_payloads(batch.events)

    store(batch.events, finish)
    for alias in {row.database for row in rows} - {tables.records_alias()}:
        # Another database's outage must not stop the audit. A later sweep deletes its rows.
        with suppress(Error):
            in_savepoint(alias, partial(outbox_cleanup.sweep, alias))
