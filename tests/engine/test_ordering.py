"""An ordered job waits for the earlier ones that are in the outbox, or that Redis has lost."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from django.core.management.color import no_style
from django.db import OperationalError, connections, transaction

from django_delayq.broker import (
    Claims,
    Client,
    EventStream,
    Reschedule,
    Target,
    get_server,
    get_store,
)
from django_delayq.broker.connection.clock import Clock
from django_delayq.core.time_values import When
from django_delayq.db.outbox import table
from django_delayq.engine import lookup
from django_delayq.engine.explanation.sentence import explain
from django_delayq.engine.limits import QueueLimits
from django_delayq.engine.recovery import restore
from django_delayq.models import OutboxRow
from django_delayq.worker.process import claim_barrier
from django_delayq.worker.process.queue_poller import QueuePoller
from django_delayq.worker.process.scheduler import Scheduler
from tests.broker.looking import BASE, ids
from tests.db.conftest import _no_atomic_task_puts_a_database_in_use, redis
from tests.db.helpers import catch_up, relay_all, unsent, with_databases
from tests.support.claiming import HandWorker, declare_task, store_events
from tests.support.waiting import wait_for
from tests.worker.process.test_gate import PLAN

__all__ = ["_no_atomic_task_puts_a_database_in_use", "redis"]

pytestmark = with_databases


class WorkerWithBarrier(HandWorker):
    """Passes a real claim barrier. Its short lease shortens the pause after a loss."""

    def __init__(self):
        client = Client(get_server(), "with-barrier")
        self.claims = Claims(client, "default", 0.001, QueueLimits("default"), has_barrier=True)
        self.barrier = claim_barrier.ClaimBarrier(PLAN, get_server(), wake=lambda: None)
        self.poller = QueuePoller(self.claims, self.barrier, Scheduler("default", PLAN))

    def claim(self, count=1):
        """Does what Redis asks for, until it gives a job or has nothing for a while."""
        while True:
            reply = self.claims.exchange(count)
            self.poller.exchanged(reply, count, time.monotonic(), time.monotonic())
            if reply.jobs:
                return reply.jobs
            if reply.needs_relay and not self.poller.is_at_barrier:
                self.relay()
                continue
            if not self.poller.is_at_barrier and (reply.wait is None or reply.wait > 0.1):
                return []
            self._wait_at_barrier()

    def relay(self):
        self.poller.relay(time.monotonic())
        self._wait_at_barrier()

    def _wait_at_barrier(self):
        wait_for(lambda: self.poller.check_barrier() or not self.poller.is_at_barrier)

    def run(self, count):
        started = []
        wait_for(lambda: started.extend(self.run_all()) or len(started) >= count)
        return ids(started)


def sentence_of(job):
    return explain(lookup.by_token("default", job.id[-20:])).sentence


@pytest.fixture
def task(scratch_registry):
    return declare_task(ordered=True).using(group="a")


@pytest.fixture
def worker(task):
    """It has run a job, so the queue has a checkpoint and the worker a permit."""
    worker = WorkerWithBarrier()
    task.enqueue()
    worker.run(1)
    store_events()
    yield worker
    wait_for(lambda: not worker.barrier._is_working)


@pytest.mark.postgres
@pytest.mark.mysql
@pytest.mark.parametrize("keys", [(None, None), (1, 2)], ids=["unkeyed", "keyed"])
def test_a_job_waits_for_an_earlier_one_whose_caller_died(each_database, task, worker, keys):
    first, second = (
        task.using(database=each_database, **{"key": key} if key else {}) for key in keys
    )
    with unsent(each_database):
        jobs = [first.enqueue()]
    jobs.append(second.enqueue())

    assert worker.run(2) == ids(jobs)


@pytest.mark.parametrize("audit", ["all", "off"])
def test_no_clock_decides_between_jobs_that_were_due_at_once(task, worker, redis, configure, audit):
    configure(AUDIT=audit)
    jobs = []
    for skew in (3600, -3600, 60, 0, -60):
        with redis.down(), patch.object(Clock, "not_before", return_value=time.time() + skew):
            jobs.append(task.enqueue())
    jobs.append(task.enqueue())

    assert worker.run(6) == ids(jobs)


def test_the_jobs_of_one_transaction_keep_the_order_of_their_calls(task, worker):
    with unsent():
        jobs = [task.using(key="a", priority=-5).enqueue(), *task.enqueue_many([()] * 120)]
    with transaction.atomic():
        jobs += [task.using(key="b", priority=5).enqueue(), task.enqueue()]

    assert worker.run(len(jobs)) == ids(jobs)


def enqueue_on_another_connection(task):
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(task.enqueue).result()
        pool.submit(connections.close_all).result()
    return job


@pytest.mark.parametrize(
    "alias",
    [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("postgres", "mysql")],
)
@pytest.mark.parametrize("caller_dies", [False, True])
def test_overlapping_transactions_go_by_their_commits(task, worker, alias, caller_dies):
    task = task.using(database=alias)
    with suppress(SystemExit), transaction.atomic(alias):
        if caller_dies:
            transaction.on_commit(sys.exit, alias)
        later = [task.enqueue(), task.using(key="a").enqueue(), *task.enqueue_many([(), ()])]
        first = enqueue_on_another_connection(task)
    last = task.enqueue()

    assert worker.run(6) == ids([first, *later, last])


@pytest.mark.postgres
@pytest.mark.mysql
def test_a_commit_keeps_what_its_transaction_did_to_its_jobs(each_database, task, worker):
    alias, task = each_database, task.using(database=each_database)
    with suppress(SystemExit), transaction.atomic(alias):
        transaction.on_commit(sys.exit, alias)
        task.using(key="a").enqueue()
        task.enqueue().cancel(database=alias)
        savepoint = connections[alias].savepoint()
        task.enqueue()
        transaction.savepoint_rollback(savepoint, alias)
        kept = [task.enqueue(), task.using(key="a").enqueue()]

    assert OutboxRow.objects.using(alias).count() == 5
    kept.append(task.enqueue())
    assert worker.run(3) == ids(kept)


@pytest.mark.postgres
def test_each_database_moves_its_own_rows_when_it_commits(task, worker):
    with transaction.atomic("postgres"):
        later = async_to_sync(task.using(database="postgres").aenqueue)()
        with transaction.atomic():
            first = task.using(database="default").enqueue()
        committed = first.info().due_at.timestamp()
        wait_for(lambda: time.time() > committed + 0.01)

    assert worker.run(2) == ids([first, later])


def test_a_job_that_its_own_transaction_reschedules_takes_the_new_place(task, worker):
    with transaction.atomic():
        put_off, kept = task.enqueue(), task.enqueue()
        put_off.reschedule(delay=3600)

    assert worker.run(1) == [kept.id]
    assert put_off.state == "scheduled"


def test_a_timer_that_falls_due_before_the_commit_comes_first(task, worker):
    timer = task.using(delay=0.2).enqueue()
    due = timer.info().due_at.timestamp()
    with transaction.atomic():
        job = task.enqueue()
        wait_for(lambda: time.time() > due + 0.01)

    assert worker.run(2) == ids([timer, job])


@pytest.mark.postgres
@pytest.mark.mysql
def test_new_jobs_stay_behind_when_the_outbox_reuses_its_ids(each_database, task, worker):
    database, task, jobs = connections[each_database], task.using(database=each_database), []
    for count in (4, 2, 6):
        jobs += [task.enqueue() for _ in range(count)]
        store_events()
        tables = [OutboxRow._meta.db_table]
        database.ops.execute_sql_flush(
            database.ops.sql_flush(no_style(), tables, reset_sequences=True)
        )

    assert worker.run(len(jobs)) == ids(jobs)


def test_a_job_that_inherits_an_earlier_due_time_overtakes_none_in_the_outbox(task, worker):
    keyed = task.using(key="a", max_wait=0.001)
    ceiling = keyed.enqueue().info().due_at.timestamp() + 0.001
    wait_for(lambda: time.time() > ceiling + 0.05)
    with unsent():
        first = task.enqueue()
    second = keyed.enqueue()

    assert worker.run(2) == ids([first, second])


def test_a_job_that_waited_in_the_outbox_stays_ahead_of_a_later_timer(task, worker):
    with unsent():
        early = task.enqueue()
    timer = task.using(delay=0.01).enqueue()
    wait_for(lambda: timer.state != "scheduled")
    late = task.enqueue()

    assert worker.run(3) == ids([early, timer, late])


def test_a_timer_that_arrives_overdue_waits_for_one_more_relay(task, worker):
    moment = datetime.fromtimestamp(time.time() + 0.05, UTC)
    with transaction.atomic():
        jobs = [task.using(at=moment).enqueue() for _ in range(2)]
        hooks = transaction.get_connection().run_on_commit
        del hooks[0]
        wait_for(lambda: datetime.now(UTC) > moment)
        # A relay that began after the due time, and could not see these rows yet.
        worker.claims.record_relay(began := worker.claims.redis_time())
        worker.barrier._order.relayed("default", worker.claims.permit.generation, began, [])

    assert worker.run(2) == ids(jobs)


def test_new_jobs_wait_while_the_outbox_cannot_be_read_and_retries_go_on(
    task, worker, monkeypatch, caplog
):
    retried = task.using(group="b").enqueue()
    worker.retry(*worker.claim())
    with unsent():
        first = task.enqueue()
    second = task.enqueue()
    monkeypatch.setattr(claim_barrier, "_WAIT_FOR_DATABASE", 0.01)

    with patch.object(table.OutboxTable, "changes", side_effect=OperationalError("down")):
        assert ids(worker.run_all()) == [retried.id]
        assert "an earlier job of its group may not be in Redis yet" in sentence_of(second)
        assert "New jobs of ordered tasks wait" in caplog.text

    assert worker.run(2) == ids([first, second])


def test_a_held_job_is_explained_by_the_head_of_its_group(task, worker):
    head, _, last = task.enqueue_many([()] * 3)
    [claimed] = worker.claim()
    assert f"job {head.id} (running) comes before it in its group “a”" in sentence_of(last)
    assert "concurrency" not in sentence_of(last)

    worker.retry(claimed, delay=3600)
    assert f"job {head.id} (scheduled) comes before it" in sentence_of(last)
    assert "comes before it" not in sentence_of(head)


def test_a_full_redis_drains_up_to_the_first_job_that_it_cannot_take(task, worker, redis, caplog):
    before = task.enqueue()
    wait_for(lambda: time.time() > before.info().due_at.timestamp() + 0.05)
    with unsent():
        refused = task.enqueue()
    after = task.enqueue()

    redis.fill_up()
    assert ids(worker.run_all()) == [before.id]
    assert "has not taken an ordered job of default" in caplog.text

    redis.come_back()
    assert worker.run(2) == ids([refused, after])


def test_after_a_flush_no_job_starts_before_the_earlier_ones_are_back(task, worker, redis, caplog):
    jobs = [task.using(priority=number % 3).enqueue() for number in range(5)]
    worker.retry(*worker.claim(), delay=0.01)
    store_events()
    jobs.append(task.enqueue())

    redis.flush()
    jobs.append(task.enqueue())
    assert worker.run_all() == []

    # The loss is listed, and only the later batch is back.
    store_events()
    worker.relay()
    assert len(list(restore._restore_batch("default", ids(jobs[3:5]), urgent=False))) == 2
    assert worker.run_all() == []
    assert "The ordered tasks of default wait until the jobs that Redis has lost" in caplog.text

    restore.restore_queue(EventStream(get_server(), "default"))
    assert worker.run(len(jobs)) == ids(jobs)


def test_lost_jobs_of_other_tasks_hold_no_ordered_job_back(task, worker, redis):
    declare_task("plain").using(delay=3600).enqueue()
    store_events()
    redis.flush()
    job = task.enqueue()
    store_events()

    assert worker.run(1) == [job.id]


def test_after_a_partial_loss_the_order_is_that_of_the_records(task, worker, redis):
    jobs = task.enqueue_many([()] * 3)
    store_events()
    go_back = redis.snapshot()
    worker.succeed(*worker.claim())
    worker.retry(*worker.claim(), delay=0.01)
    jobs.append(task.enqueue())
    store_events()
    jobs.append(task.enqueue())

    go_back()
    catch_up()

    assert worker.run(4) == ids(jobs[1:])


@pytest.mark.parametrize("key", ["jobs", "order", "meta", "line:0:limited a", "turns:0:limited"])
def test_the_order_survives_the_eviction_of_a_key(task, worker, redis, key):
    jobs = [task.enqueue(), task.using(priority=5).enqueue(), task.enqueue()]
    worker.retry(*worker.claim(), delay=3600)
    store_events()

    assert redis.client.delete(BASE + key)
    restore.restore_queue(EventStream(get_server(), "default"))
    jobs.append(task.using(priority=9).enqueue())
    relay_all()
    assert worker.run_all() == []

    get_store("default").apply(Reschedule(Target(jobs[0].id[-20:]), When()))
    assert worker.run(4) == ids(jobs)
