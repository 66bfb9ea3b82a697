"""Fills Redis, through the scripts that producers and workers run."""

import secrets
import time
from itertools import islice

from django.db import connection, transaction

from django_delayq.broker import (
    MAX_BATCH,
    Enqueue,
    Leases,
    MetricsStore,
    TaskMetrics,
    Timing,
    Totals,
    WorkerProfile,
    get_server,
)
from django_delayq.broker.connection.scripts import script
from django_delayq.core import codec, ids
from django_delayq.core.job import EventKind, Settlement
from django_delayq.core.time_values import When
from tests.support.claiming import HandWorker
from tests.tools.benchmarks.pages import shop

WORKERS, THREADS = 8, 8
# As many at every size, and all among the first to die.
FEW = 60
SMALL_GROUP = f"{shop.send_apology.name} UnicodeError"
LARGE_GROUP = f"{shop.send_webhook.name} TimeoutError"

_CAUSES = [
    *[(shop.send_webhook, "TimeoutError")] * 80,
    *[(shop.send_webhook, "ConnectionResetError")] * 14,
    *[(shop.charge, "shop.CardDeclined")] * 4,
    (shop.charge, "KeyError"),
    (shop.send_receipt, "smtplib.SMTPDataError"),
]
_DAY = 86400


def add_dead_letters(client, count):
    """Their queues must have nothing else that is due."""
    causes = [(shop.send_apology, "UnicodeError")] * FEW
    causes += [_CAUSES[n % len(_CAUSES)] for n in range(count - FEW)]
    workers = [HandWorker(queue) for queue in {task.queue for task, _ in causes}]
    for start in range(0, count, 1000):
        calls = [
            (task, shop.FIRST_ORDER + n, 0, n == 0)
            for n, (task, _) in enumerate(causes[start : start + 1000], start)
        ]
        _enqueue_keyed(client, calls)
        for worker in workers:
            while jobs := worker.claim(MAX_BATCH):
                for job in jobs:
                    _, kind = causes[int(job.key) - shop.FIRST_ORDER]
                    outcome = shop.failure(kind, job.key).to_outcome()
                    worker.claims.settle(Settlement(job, EventKind.FAILED, outcome, dead=True))


def add_timers(client, count):
    """They fall due over a week, from two hours on."""
    calls = (
        (shop.cancel_unpaid, shop.FIRST_ORDER + n, 7200 + 7 * _DAY * n / count, n == count - 1)
        for n in range(count)
    )
    while some := list(islice(calls, 1000)):
        _enqueue_keyed(client, some)


def add_backlog(ready, waiting, pending):
    def calls(count):
        return ((order, shop.details(order)) for order in range(count))

    [first, *_] = shop.send_receipt.enqueue_many(calls(ready))
    shop.send_apology.using(after=first).enqueue_many(calls(waiting))
    with transaction.atomic():
        for call in calls(pending):
            shop.charge.using(database="default").enqueue(*call)
        # As if the process had died at the commit, which leaves the rows in the outbox.
        connection.run_on_commit.clear()


def add_workers():
    """Each is busy, and has counted some attempts."""
    server, queue, now = get_server(), shop.send_receipt.queue, round(time.time() * 1000)
    for pid in range(WORKERS):
        worker = HandWorker(queue, lease=_DAY)
        worker.claim(THREADS)
        profile = WorkerProfile(f"host:{pid}", "host", pid, (queue,), 1, THREADS, now, _DAY * 1000)
        Leases(server, queue).renew([], profile._replace(owners=(worker.owner,)))
    totals = Totals(TaskMetrics(90, 10, 1, 0, Timing(100, 20, 2), Timing(100, 1, 0.1)))
    for task in (shop.cancel_unpaid, shop.charge, shop.send_webhook, shop.send_receipt):
        MetricsStore(server, task.queue).add((secrets.token_hex(8), 1), {task.name: totals})


def _enqueue_keyed(client, calls):
    """What `using(key=, about=, delay=).enqueue()` sends, without a round trip for each job."""
    server, sender = get_server(), secrets.token_hex(8)
    sha = client.script_load(script("enqueue")[0])
    batches = {task: Enqueue.of(task._options, []) for task in {call[0] for call in calls}}
    pipeline = client.pipeline(transaction=False)
    for number, (task, order, delay, is_lone) in enumerate(calls, 1):
        details = shop.details(order, shop.LONE_COUPON) if is_lone else shop.details(order)
        payload = codec.encode_call((order, details), {}, {}, server.config.max_payload)
        batch = batches[task]._replace(
            when=When(delay),
            key=str(order),
            extras={"about": shop.label(order)},
            jobs=[(ids.new_token(ids.partition_of_key(str(order))), payload)],
        )
        caller = f"off {server.config.audit_backlog} {sender} {number} * {server.identity.route}"
        pipeline.evalsha(sha, 1, server.key(task.queue, "meta"), caller, *batch.arguments())
    pipeline.execute()
