"""Fills both databases with the same month of records. The audit writer stores them."""

import random
from dataclasses import replace

from django.db import connections
from django.test import override_settings

from django_delayq.core import codec, ids
from django_delayq.core.job import Event, EventKind, State, StoredJob
from django_delayq.db.audit import writer
from tests.tools.benchmarks.pages import shop

ROUTERS = {"PostgreSQL": ["tests.project.routers.RecordsOnPostgres"], "SQLite": []}
DAYS = 30
RARE_TASK, RARE_STATE, RARE_QUEUE = shop.send_apology, State.EXPIRED, shop.close_books.queue

_MIX = {
    (shop.send_receipt, State.SUCCEEDED): 25,
    (shop.charge, State.SUCCEEDED): 20,
    (shop.send_webhook, State.SUCCEEDED): 15,
    (shop.cancel_unpaid, State.CANCELLED): 20,
    (shop.cancel_unpaid, State.SCHEDULED): 7,
    (shop.cancel_unpaid, State.SUCCEEDED): 3,
}
# The deaths are common, yet all in the first fifth of the month. That misleads a query planner,
# which expects to meet enough of them soon if it reads from the latest record on.
_INCIDENT = _MIX | {(shop.send_webhook, State.DEAD): 900, (shop.charge, State.DEAD): 100}
# A page of each at every size, and the oldest of all, so that a scan would meet them last.
_RARE = [
    (RARE_TASK, State.SUCCEEDED),
    (shop.charge, RARE_STATE),
    (shop.close_books, State.SUCCEEDED),
    (shop.send_receipt, State.DEAD),
] * 60
_BATCH = 10_000


def add_records(count, now):
    """`now` is in milliseconds."""
    choose = random.Random(0).choices
    kinds = _RARE + choose(list(_INCIDENT), _INCIDENT.values(), k=count // 5)
    kinds += choose(list(_MIX), _MIX.values(), k=count - len(kinds))
    span = DAYS * 86_400_000
    with connections["default"].cursor() as cursor:
        # It speeds up the filling, and ends with this process's connection.
        cursor.execute("PRAGMA cache_size = -500000")
    for start in range(0, count, _BATCH):
        histories = [
            _history(n, task, state, now - span + span * n // count)
            for n, (task, state) in enumerate(kinds[start : start + _BATCH], start)
        ]
        for routers in ROUTERS.values():
            with override_settings(DATABASE_ROUTERS=routers):
                writer.store([event for history in histories for event in history])
    # Autovacuum would have done so by now. Nothing does it for SQLite, which is left as it is.
    with connections["postgres"].cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")


def _history(n, task, state, at):
    order = shop.FIRST_ORDER + n // 4
    details = shop.details(order, shop.LONE_COUPON) if n == 0 else shop.details(order)
    payload = codec.encode_call((order, details), {}, {}, 1000)
    token, extras = (
        ids.token_of_tick(task.name, at),
        {"key": str(order), "about": shop.label(order)},
    )

    def event(version, kind, state, attempts=0, outcome=b"", started=None):
        job = StoredJob(
            task.queue, token, state, version, at, 0, attempts, "-", task.name, extras, outcome,
            payload if version == 1 else b"",
        )  # fmt: skip
        return Event(
            kind, at + version - 1, "host:1" * bool(attempts), started, started and 0.001, job
        )

    if task is shop.cancel_unpaid:
        enqueued = event(1, EventKind.ENQUEUED, State.SCHEDULED)
    else:
        enqueued = event(1, EventKind.ENQUEUED, State.READY)
    if state is State.SCHEDULED:
        return [enqueued]
    if state in (State.CANCELLED, State.EXPIRED):
        return [enqueued, event(2, EventKind(state), state)]
    # A dead letter has used up its retries, and every third webhook needs one.
    failures = 3 if state is State.DEAD else int(task is shop.send_webhook and n % 3 == 0)
    ends = [(EventKind.FAILED, State.SCHEDULED)] * failures
    if state is State.DEAD:
        ends[-1] = EventKind.FAILED, state
    else:
        ends.append((EventKind.SUCCEEDED, state))
    history = [enqueued]
    for attempt, (kind, after) in enumerate(ends, 1):
        outcome = b""
        if kind is EventKind.FAILED:
            failure = shop.failure("TimeoutError", order)
            # A traceback for every retry would add a gigabyte that no list reads.
            kept = failure if after is State.DEAD else replace(failure, traceback="")
            outcome = kept.to_outcome()
        history += [
            event(2 * attempt, EventKind.STARTED, State.RUNNING, attempt),
            event(2 * attempt + 1, kind, after, attempt, outcome, at + 2 * attempt - 1),
        ]
    return history
