"""Reads a queue's stream of events, and stores each batch exactly once, with the checkpoint."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django.db import Error, connections

from ...broker import EventBatch, EventStream, LossCheck, StreamBusy, SyncStatus
from ...broker.event_stream import BATCH_SIZE, Preview
from ...exceptions import BrokerUnavailable
from .. import tables
from ..sql import in_savepoint
from . import checkpoints, lost_jobs, outbox_cleanup, reconciliation, rows
from .bulk_upsert import moments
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


def store_for_a_turn(stream: EventStream, seconds: float) -> bool:
    """Store batches until one is not full or the time is up. Return whether the stream is empty.

    Otherwise another turn must follow, if only to trim the last batch from the stream.
    """
    end, ahead = time.monotonic() + seconds, _ReadAhead(stream)
    while True:
        preview, made = ahead.take()
        checkpoint, batch = _next_batch(stream, preview)
        if batch is None:
            return True
        goes_on = batch.is_full and time.monotonic() < end
        if goes_on:
            ahead.start(batch)
        with suppress(checkpoints.ConcurrentUpdate):
            _store_batch(checkpoint, batch, made if preview and batch is preview.batch else None)
        if not goes_on:
            return False


class _ReadAhead:
    """Reads the next batch and makes its rows on a thread, while PostgreSQL stores the current one.

    The other databases' drivers run Python for most of a write, so they would gain nothing.
    """

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream
        self._database = connections[tables.records_alias()]
        self._thread: threading.Thread | None = None
        self._found: tuple[Preview | None, rows.BatchRows | None] = None, None

    def start(self, batch: EventBatch) -> None:
        if self._database.vendor == "postgresql":
            thread = threading.Thread(
                target=self._read, args=[batch], name="delayq-audit-ahead", daemon=True
            )
            # If the system refuses a thread, the caller reads the batch itself.
            with suppress(RuntimeError):
                thread.start()
                self._thread = thread

    def take(self) -> tuple[Preview | None, rows.BatchRows | None]:
        if self._thread:
            self._thread.join()
        found, self._found = self._found, (None, None)
        return found

    def _read(self, batch: EventBatch) -> None:
        # The caller then reads the batch itself, and meets the same error if it lasts.
        with suppress(Exception):
            if preview := self._stream.preview(batch, BATCH_SIZE):
                self._found = preview, rows.of_batch(preview.batch.events, moments(self._database))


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


def _next_batch(
    stream: EventStream, preview: Preview | None = None
) -> tuple[checkpoints.CheckpointState, EventBatch | None]:
    """Read the checkpoint and the events after it, first handling any loss that Redis reports."""
    is_sqlite = connections[tables.records_alias()].vendor == "sqlite"
    size = _SQLITE_BATCH_SIZE if is_sqlite else BATCH_SIZE
    for _ in range(_MAX_LOSSES_IN_A_ROW):
        checkpoint = checkpoints.read(stream.queue)
        found = stream.next_batch(checkpoint.position, size, preview)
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


def _store_batch(
    checkpoint: checkpoints.CheckpointState, batch: EventBatch, made: rows.BatchRows | None = None
) -> None:
    if batch.unreadable:
        logger.error("Skipped %d unreadable events of %s.", batch.unreadable, checkpoint.queue)
    spent, restored = [], []
    for name, location in batch.deliveries:
        if job := lost_jobs.job_of_step(checkpoint.queue, name):
            restored.append(job)
        else:
            partition, _, database = location.partition(" ")
            spent.append(outbox_cleanup.Spent(name, partition, database))

    def finish() -> None:
        # This write comes first: SQLite does not wait for its lock after a transaction has read.
        checkpoints.advance(checkpoint, batch.last_id)
        outbox_cleanup.delete_or_defer(spent)
        if restored:
            lost_jobs.remove(restored)
        if checkpoint.has_lost_jobs:
            # A row that is sent again after a loss gives an event that is older than its record.
            add_missing_payloads(batch.events)

    store(batch.events, finish, made)
    for alias in {row.database for row in spent} - {tables.records_alias()}:
        # Another database's outage must not stop the audit. A later sweep deletes its rows.
        with suppress(Error):
            in_savepoint(alias, partial(outbox_cleanup.sweep, alias))
