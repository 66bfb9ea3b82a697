"""Pauses and resumes queues, and stores the latest decision in case Redis loses it."""

import logging
import threading
from functools import partial

from django.db import IntegrityError, connections, transaction

from ..broker import Pauses, PauseState, ScriptRunner, get_server
from ..core import registry, runtime
from ..core.text import describe_error
from ..db import sql, tables
from ..db.audit.checkpoints import full_name

logger = logging.getLogger("django_delayq")

_STORE_TIMEOUT = 5


def decide(queue: str, *, pause: bool) -> None:
    """Pause or resume a queue, in Redis first, since a database outage may be the reason."""
    with runtime.sending():
        decision = Pauses(get_server(), queue).decide(pause=pause)
    if not registry.keeps_records():
        return
    database = connections[tables.records_alias()]
    # In a TestCase, write in its transaction, since the test can see no other.
    if not database.in_atomic_block or getattr(database.atomic_blocks[0], "_from_testcase", False):
        sql.outside_event_loop(partial(_try_to_store, queue, decision))
        return

    def store_and_close() -> None:
        _try_to_store(queue, decision)
        connections.close_all()

    # A rollback does not undo the pause, so store it on another thread's connection.
    thread = threading.Thread(target=store_and_close, name="delayq-pause")
    thread.start()
    # On SQLite the thread has to wait for this transaction.
    thread.join(0 if database.vendor == "sqlite" else _STORE_TIMEOUT)


def _try_to_store(queue: str, decision: PauseState) -> None:
    try:
        sql.in_savepoint(tables.records_alias(), partial(_store, queue, decision))
    # Catch more than database errors, since a test case may forbid queries.
    except Exception as error:
        logger.warning(
            "The queue %s is %s, but the database has no note of it for a restore. %s",
            queue,
            "paused" if decision.is_paused else "resumed",
            describe_error(error),
        )


def repeat(queue: str, *, any_epoch: bool, runner: ScriptRunner | None = None) -> bool:
    """Apply the stored decision if Redis has lost it. Return whether that paused the queue."""
    if decision := _stored(queue):
        was_lost = Pauses(runner or get_server(), queue).repeat(decision, any_epoch=any_epoch)
        return was_lost and decision.is_paused
    return False


def is_lost(queue: str, runner: ScriptRunner | None = None) -> bool:
    """Whether the database has a pause that Redis has lost, and that `repeat` would restore."""
    decision = _stored(queue)
    if decision is None or not decision.is_paused:
        return False
    return Pauses(runner or get_server(), queue).has_lost(decision)


def _stored(queue: str) -> PauseState | None:
    if not registry.keeps_records():
        return None
    row = tables.Pause.objects.using(tables.records_alias()).filter(pk=full_name(queue)).first()
    return PauseState(row.is_paused, row.stamp, row.epoch) if row else None


def _store(queue: str, decision: PauseState) -> None:
    alias, name, values = tables.records_alias(), full_name(queue), decision._asdict()
    rows = tables.Pause.objects.using(alias)
    try:
        with transaction.atomic(alias):
            rows.create(name=name, **values)
    except IntegrityError:
        # Stamps can only be compared within an epoch: another Redis has another clock.
        older = rows.filter(pk=name).exclude(epoch=decision.epoch, stamp__gt=decision.stamp)
        older.update(**values)
