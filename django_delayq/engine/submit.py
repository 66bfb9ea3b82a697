"""Sends operations to Redis: now or on commit, and through the outbox if the database has one."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from ..broker import (
    Deliveries,
    DirectEnqueue,
    ReadSnapshot,
    Refused,
    get_server,
    get_store,
    monotonic,
)
from ..core import ids, runtime
from ..core.conf import database_alias, get_config
from ..core.runtime_context import body_guard, task_transaction
from ..core.text import describe_error, lacks_table, migrate_hint
from ..db import pairing, sql
from ..db.outbox import aliases, commit_order, lone_rows, on_commit, sender_batches, table
from ..db.outbox.operations import Operation, Row
from ..db.outbox.sender import OutboxSender
from ..db.throttled_log import log_throttled
from ..exceptions import BrokerError, BrokerUnavailable, DelayQError, ForeignRedis

# Redis's reply to each operation, or None for one that is still pending.
Replies = Sequence[str | None]


def choose_database(database: str | None = None) -> str:
    """The alias of the database whose transaction an operation joins."""
    if refuse_in_body := body_guard.get():
        refuse_in_body("enqueued or changed a job")
    own = task_transaction.get()
    if own and sql.is_on_event_loop():
        raise DelayQError(
            "A plain call from an async atomic task cannot reach the task's transaction. "
            "Await the method's twin, such as aenqueue() or acancel()."
        )
    if database is not None:
        alias = database_alias(database)
    elif own:
        alias = own.alias
    else:
        alias = _with_open_transaction() if len(connections.settings) > 1 else DEFAULT_DB_ALIAS
    if own and own.alias == alias and own.thread not in (None, threading.get_ident()):
        raise DelayQError(
            "A call from another thread cannot reach the atomic task's transaction. Make it in "
            "the task itself, or await the method's twin, such as aenqueue() or acancel()."
        )
    return alias


def _with_open_transaction() -> str:
    """The default database, unless the caller's only transaction is on another."""
    open_aliases = [
        database.alias
        for database in connections.all(initialized_only=True)
        if database.in_atomic_block and not on_commit.is_only_in_test_case(database)
    ]
    if DEFAULT_DB_ALIAS in open_aliases:
        return DEFAULT_DB_ALIAS
    # Eager mode has no outbox, but its jobs must roll back with the same transaction.
    can_join = aliases.may_have_table if get_config().eager else aliases.takes_rows
    writable = list(filter(can_join, open_aliases))
    if len(writable) > 1:
        raise DelayQError(
            f"Transactions are open on the databases {' and '.join(map(repr, writable))}. "
            "Pass database= to say with which of them this call commits."
        )
    return writable[0] if writable else DEFAULT_DB_ALIAS


def submit(
    operations: Sequence[Operation],
    alias: str,
    on_accepted: Callable[[Replies], object] = lambda replies: None,
    *,
    at_once: bool = False,
) -> Replies:
    """Send operations now, or on commit if `alias` is in a transaction and not `at_once`.

    `on_accepted` is called once the operations are in Redis or committed to the outbox.
    """
    with runtime.sending():
        return _submit(operations, alias, on_accepted, at_once)


def _submit(
    operations: Sequence[Operation],
    alias: str,
    on_accepted: Callable[[Replies], object],
    at_once: bool,
) -> Replies:
    since = monotonic()
    has_outbox = _has_outbox(alias)
    is_in_transaction = on_commit.in_transaction(alias)
    if is_in_transaction and not at_once:
        if has_outbox:
            rows = _rows(operations, alias, since)
            _add_to_transaction(rows, alias)
            if any(operation.is_ordered for operation in operations):
                commit_order.move_rows_at_commit(alias)
            send = partial(_send_if_committed, rows, on_accepted)
            on_commit.CommitHook(alias, rows, send).register()
        else:
            rows = [Row("", alias, op.partition, time.time_ns() // 1000, op) for op in operations]
            on_commit.CommitHook(alias, rows, lambda: on_accepted(_apply(operations))).register()
        return [None] * len(operations)

    if not has_outbox:
        replies = _apply(operations)
    elif is_in_transaction:
        replies = _send_before_commit(_rows(operations, alias, since), alias)
    else:
        replies = sql.where_writable(partial(_write_and_send, operations, alias, since))
    on_accepted(replies)
    return replies


def add_now(direct: DirectEnqueue, jobs: Sequence[tuple[str, bytes]], alias: str) -> None:
    """Add unkeyed, unrecorded jobs outside a transaction. They get a row only if Redis is down."""
    if not _has_outbox(alias):
        direct.add(get_server(), jobs)
        return
    since = monotonic()
    try:
        direct.add(get_server().breaker, jobs)
    except BrokerUnavailable as error:
        command = direct.command._replace(jobs=jobs)
        rows = _rows([Operation(direct.queue, command, write_id=error._write_id)], alias, since)
        if db_error := sql.where_writable(partial(_try_to_write, rows, alias)):
            raise _both_down(error, alias, db_error) from error
        _log_pending(error)


def _has_outbox(alias: str) -> bool:
    if aliases.has_outbox(alias):
        return True
    if get_config().outbox and aliases.is_allowed(alias):
        log_throttled(
            "The database %r has no outbox, so its operations fail if Redis is down.", alias
        )
    return False


def _apply(operations: Sequence[Operation]) -> Replies:
    return [
        get_store(op.queue).apply(op.resolved(), client_name=op.write_id and op.write_id[0])
        for op in operations
    ]


def _apply_rows(rows: Sequence[Row]) -> Replies:
    """Apply the rows directly, with each token as the client's name, so a delivery skips it."""
    return [
        get_store(operation.queue).apply(operation.resolved(), fail_fast=True, client_name=token)
        for token, _, _, _, operation, _ in rows
        if operation
    ]


def _send_before_commit(rows: Sequence[Row], alias: str) -> Replies:
    """Apply one queue's rows now, and write them to the transaction in case Redis loses them."""
    assert rows[0].operation is not None
    OutboxSender(rows[0].operation.queue, alias).send({row.partition for row in rows})
    replies = _apply_rows(rows)
    _add_to_transaction(rows, alias)
    on_commit.CommitHook(alias, rows, partial(_send, rows)).register()
    return replies


def _write_and_send(operations: Sequence[Operation], alias: str, since: float) -> Replies:
    """Write the rows, then send them. Without a row, a restore could undo the operation."""
    rows = _rows(operations, alias, since)
    db_error = _try_to_write(rows, alias)
    if not db_error:
        # An ordered job's row is read back too, since its id gives the job its place.
        has_change = any(operation.is_change for operation in operations)
        return _send(rows) if has_change else _send_new_jobs(rows, since)
    try:
        # The write may have succeeded despite the error, so use the rows' tokens.
        replies = _apply_rows(rows)
    except BrokerUnavailable as error:
        raise _both_down(error, alias, db_error) from error
    log_throttled(
        "Cannot write to the outbox of the database %r, so operations go straight to Redis. They "
        "may overtake earlier ones, and are lost if Redis loses them. %s",
        alias,
        db_error,
    )
    return replies


def _rows(operations: Sequence[Operation], alias: str, since: float) -> list[Row]:
    pairing.before_writing()
    server, queue = get_server(), operations[0].queue
    if any(operation.is_timed for operation in operations):
        clock = server.set_clock(queue)
        now = clock.not_before(since)
        operations = [
            (op.called_after(clock.not_after(since)) if op.is_ordered else op).called_at(now)
            for op in operations
        ]
    else:
        now = server.clock(queue).not_before(since)
    return [Row(ids.new_token(), alias, op.partition, int(now * 1e6), op) for op in operations]


def _add_to_transaction(rows: Sequence[Row], alias: str) -> None:
    try:
        table.add(alias, rows)
    except DatabaseError as error:
        if lacks_table(error):
            error.add_note(f"The database {alias!r} lacks django-delayq's outbox. {migrate_hint()}")
        elif connections[alias].vendor == "sqlite" and "locked" in str(error):
            error.add_note(
                "An operation on jobs is a write, and something else holds SQLite's lock. If this "
                "transaction has read before, it waits for the lock only if the database has "
                '"OPTIONS": {"transaction_mode": "IMMEDIATE"}.'
            )
        raise


def _try_to_write(rows: Sequence[Row], alias: str) -> str | None:
    """Write the rows outside any transaction. Return a description of the error, if any."""

    def add_unless_added() -> None:
        # Perhaps only the database's reply was lost, and a worker has already sent the rows.
        if not table.has(rows[0]) and not _was_sent(rows[0]):
            table.add(alias, rows)

    add = partial(sql.wait_to_write, alias, partial(table.add, alias, rows))
    try:
        sql.in_savepoint(alias, add, again=add_unless_added)
    except sql.StaleSnapshot:
        raise
    # Catch more than database errors, since a test case may forbid queries.
    except Exception as error:
        return describe_error(error)
    return None


def _was_sent(row: Row) -> bool:
    assert row.operation is not None
    server = get_server()
    try:
        return bool(Deliveries(server, row.operation.queue, server.breaker).receipts([row.token]))
    except BrokerError:
        return False


def _send_if_committed(rows: Sequence[Row], on_accepted: Callable[[Replies], object]) -> None:
    """The commit hook: send the rows, unless a savepoint_rollback() has removed them."""
    replies = _send(rows)
    if replies[0] is None:
        with suppress(Exception):
            if not table.has(rows[0]):
                return
    on_accepted(replies)


def _send_new_jobs(rows: Sequence[Row], since: float) -> Replies:
    """Send one queue's new unkeyed jobs without reading their rows back. Never raises.

    No earlier row or lost job affects them, and a commit after `since` proves that the rows existed
    then, as a read would. Redis refuses them if it has lost data since.
    """
    assert rows[0].operation is not None
    server, chains = get_server(), [[row.step()] for row in rows]
    deliveries, sent = Deliveries(server, rows[0].operation.queue, server.breaker), set[str]()
    try:
        pairing.before_sending()
        for script in sender_batches.in_scripts(chains) if len(chains) > 1 else [chains]:
            sent.update(deliveries.deliver(script, ReadSnapshot(since)))
        if len(sent) < len(rows):
            _log_pending("Redis is full.")
    except Refused:
        return _send(rows)
    except BrokerError as error:
        _log_pending(error)
    return ["" if row.token in sent else None for row in rows]


def _send(rows: Sequence[Row]) -> Replies:
    """Send the rows' partitions. Never raises, since the outbox relay sends what this could not."""
    try:
        if len(rows) == 1 and (receipt := lone_rows.send(rows[0])):
            return [receipt.reply]
    except Exception as error:
        _log_failure(error)
        return [None]
    replies: list[str | None] = []
    for queue, grouped in groupby(rows, lambda row: row.operation and row.operation.queue):
        assert queue is not None
        own = list(grouped)
        sender = OutboxSender(queue, own[0].database, get_server().breaker)
        try:
            sender.send({row.partition for row in own})
            sender.ask_for_receipts(row.token for row in own)
            if any(row.token not in sender.receipts and table.has(row) for row in own):
                _log_pending("Redis is full, or an earlier row cannot be read.")
        except Exception as error:
            _log_failure(error)
        receipts = (sender.receipts.get(row.token) for row in own)
        replies += [receipt and receipt.reply for receipt in receipts]
    return replies


def _log_failure(error: Exception) -> None:
    _log_pending(error if isinstance(error, BrokerError) else describe_error(error))


def _log_pending(reason: object) -> None:
    level = logging.ERROR if type(reason) in (BrokerError, ForeignRedis) else logging.WARNING
    log_throttled(
        "Operations wait in the outbox until a worker can send them. %s", reason, level=level
    )


def _both_down(error: BrokerUnavailable, alias: str, db_error: str) -> BrokerUnavailable:
    both = BrokerUnavailable(
        f"{error} The outbox of the database {alias!r} cannot take the operation either: {db_error}"
    )
    both._write_id = error._write_id
    return both
