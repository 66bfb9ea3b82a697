"""Sends operations to Redis: now or on commit, and through the outbox wherever that matters."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from . import ids
from .broker import get_server, get_store
from .conf import database_alias, get_config
from .context import atomic_database
from .exceptions import BrokerError, BrokerUnavailable, DelayQError
from .outbox import commits, databases, table
from .outbox.courier import Courier
from .outbox.notices import notice
from .outbox.operations import Operation, Row
from .wording import MIGRATE_HINT, database_trouble, lacks_table

# What Redis said to each operation, or None for one that is pending.
Replies = Sequence[str | None]


def choose_database(database: str | None = None) -> str:
    """The alias of the database whose transaction an operation joins."""
    own = atomic_database.get()
    if own and databases.is_on_event_loop():
        raise DelayQError(
            "A plain call from an async atomic task cannot reach the task's transaction. "
            "Await the method's twin, such as aenqueue() or acancel()."
        )
    return (own or DEFAULT_DB_ALIAS) if database is None else database_alias(database)


def in_transaction() -> bool:
    return commits.in_transaction(choose_database())


def defer(action: Callable[[], object]) -> bool:
    """Leave an action to the open transaction's commit, if there is one. It has no outbox row."""
    if deferred := in_transaction():
        connections[choose_database()].on_commit(action)
    return deferred


def submit(
    operations: Sequence[Operation],
    alias: str,
    on_accepted: Callable[[Replies], object] = lambda replies: None,
) -> Replies:
    """`on_accepted` is called once the operations are in Redis or committed to the outbox."""
    since = time.monotonic()
    has_outbox = databases.has_outbox(alias)
    if not has_outbox and get_config().outbox:
        notice("The database %r has no outbox, so its operations fail if Redis is down.", alias)

    if commits.in_transaction(alias):
        if has_outbox:
            rows = _rows(operations, alias, since)
            _add_to_transaction(rows, alias)
            send = partial(_send, rows, since)
            commits.Hook(alias, rows, lambda followed: on_accepted(send(followed))).register()
        else:
            rows = [Row("", alias, op.group, time.time_ns() // 1000, op) for op in operations]
            commits.Hook(alias, rows, lambda _: on_accepted(_apply(operations))).register()
        return [None] * len(operations)

    if not has_outbox:
        replies = _apply(operations)
    elif operations[0].subject is None:
        [enqueue] = operations
        replies = [_apply_or_keep(enqueue, alias, since)]
    else:
        replies = databases.off_the_loop(partial(_keep_and_send, operations, alias, since))
    on_accepted(replies)
    return replies


def _apply(operations: Sequence[Operation]) -> Replies:
    return [get_store(operation.queue).apply(operation.resolved()) for operation in operations]


def _apply_or_keep(enqueue: Operation, alias: str, since: float) -> str | None:
    """New jobs without a key follow nothing, so they need the database only if Redis fails."""
    try:
        return get_store(enqueue.queue).apply(enqueue.change, hasty=True)
    except BrokerUnavailable as error:
        rows = _rows([enqueue._replace(origin=error._origin)], alias, since)
        if trouble := databases.off_the_loop(partial(_commit, rows, alias)):
            raise _both_down(error, alias, trouble) from error
        _say_pending(error)
        return None


def _keep_and_send(operations: Sequence[Operation], alias: str, since: float) -> Replies:
    """The row comes first even if Redis is up, or a restore could undo the operation."""
    rows = _rows(operations, alias, since)
    trouble = _commit(rows, alias)
    if not trouble:
        return _send(rows, since, followed=True)
    try:
        # The row may exist after all. Under its name, it will not be applied a second time.
        replies = [
            get_store(operation.queue).apply(operation.resolved(), hasty=True, sender=row.token)
            for operation, row in zip(operations, rows, strict=True)
        ]
    except BrokerUnavailable as error:
        raise _both_down(error, alias, trouble) from error
    notice(
        "Cannot write to the outbox of the database %r, so operations go straight to Redis. They "
        "may overtake earlier ones, and are lost if Redis loses them. %s",
        alias,
        trouble,
    )
    return replies


def _rows(operations: Sequence[Operation], alias: str, since: float) -> list[Row]:
    server = get_server()
    if any(operation.is_timed for operation in operations):
        server.set_clock(operations[0].queue)
    now = server.clock.not_before(since)
    return [
        Row(ids.new_token(), alias, operation.group, int(now * 1e6), operation.called_at(now))
        for operation in operations
    ]


def _add_to_transaction(rows: Sequence[Row], alias: str) -> None:
    try:
        connections[alias].validate_no_broken_transaction()
        table.add(alias, rows)
    except DatabaseError as error:
        if lacks_table(error):
            error.add_note(f"The database {alias!r} lacks django-delayq's outbox. {MIGRATE_HINT}")
        raise


def _commit(rows: Sequence[Row], alias: str) -> str | None:
    """Write the rows outside any transaction. Returns what went wrong, if anything did."""
    database = connections[alias]
    while True:
        was_connected = database.connection is not None
        try:
            with databases.harmless(alias):
                table.add(alias, rows)
        # Not only the database's errors: a test case may forbid queries.
        except Exception as error:
            # A connection that the database dropped earlier says nothing about it now.
            if not was_connected or database.connection is not None:
                return database_trouble(error)
        else:
            return None


def _send(rows: Sequence[Row], since: float, followed: bool) -> Replies:
    """Never raises: the rows are committed, and a worker sends what this could not."""
    replies: list[str | None] = []
    for row in rows:
        assert row.operation is not None
        courier = Courier(row.operation.queue, get_server().breaker, required=row.database)
        receipt = None
        try:
            if followed or row.operation.subject:
                courier.send([row.group])
            else:
                courier.send_new(row, since)
            if not (receipt := courier.receipt(row.token)):
                _say_pending("Redis is full, or an earlier row cannot be read.")
        except BrokerError as error:
            _say_pending(error)
        except Exception as error:
            _say_pending(database_trouble(error))
        replies.append(receipt and receipt.reply)
    return replies


def _say_pending(reason: object) -> None:
    level = logging.ERROR if type(reason) is BrokerError else logging.WARNING
    notice("Operations wait in the outbox until a worker can send them. %s", reason, level=level)


def _both_down(error: BrokerUnavailable, alias: str, trouble: str) -> BrokerUnavailable:
    return BrokerUnavailable(
        f"{error} The outbox of the database {alias!r} cannot take the operation either: {trouble}"
    )
