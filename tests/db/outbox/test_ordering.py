"""Operations on one job or key apply once, and in the order of their commits."""

import pytest
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_delayq import delayed_task
from django_delayq.broker.connection import clock
from django_delayq.core import ids as job_ids
from django_delayq.core import registry
from django_delayq.db.outbox import aliases, relay, sender
from django_delayq.models import OutboxRow, SpentRow
from tests.broker.looking import depths, drain, ids
from tests.db.helpers import hour, relay_all, rows, timers, unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

pytestmark = with_databases


@pytest.mark.parametrize("by_key", [True, False])
def test_a_cancel_cannot_overtake_its_enqueue(each_database, by_key):
    with unsent(each_database):
        job = echo.using(key=7, database=each_database).enqueue()

    assert (echo.by_key(7) if by_key else job).cancel() == "applied"
    assert (relay_all(), job.state) == (0, "cancelled")


@pytest.mark.postgres
def test_another_process_knows_of_an_outbox_from_its_first_row(monkeypatch):
    with unsent("postgres"):
        job = echo.using(database="postgres").enqueue()
    monkeypatch.setattr(aliases.cache, "in_use", {"default"})

    assert job.cancel() == "applied"


@pytest.mark.postgres
def test_a_process_that_lacks_the_callers_atomic_task_knows_of_its_outbox(monkeypatch):
    delayed_task(name="next_release", atomic="postgres")(lambda: None)
    with unsent("postgres"):
        job = echo.using(database="postgres").enqueue()
    del registry._by_name["next_release"]
    monkeypatch.setattr(aliases.cache, "in_use", {"default"})

    assert job.cancel() == "applied"


def test_a_cancel_finds_one_job_among_many_that_are_unsent():
    with unsent():
        jobs = echo.enqueue_many([()] * 250)

    assert jobs.pop(150).cancel() == "applied"
    relay_all()

    assert sorted(ids(drain(HandWorker()))) == ids(jobs)


def test_a_cancel_by_id_frees_the_key_for_a_later_keep():
    first = echo.using(key=7, at=hour(1)).enqueue()
    with unsent():
        first.cancel()

    second = echo.using(key=7, at=hour(2), on_conflict="keep").enqueue()

    assert timers() == {second.id: hour(2)}


@pytest.mark.postgres
@pytest.mark.mysql
def test_operations_that_wait_in_several_databases_keep_their_order(redis):
    with redis.down():
        echo.using(key=7, at=hour(1), database="mysql").enqueue()
        echo.by_key(7).cancel()
        job = echo.using(key=7, at=hour(2), database="postgres", on_conflict="keep").enqueue()
        echo.by_key(7).reschedule(at=hour(3), database="mysql")
        job.reschedule(at=hour(4))

    assert (relay_all(), timers()) == (5, {job.id: hour(4)})


@pytest.mark.postgres
def test_a_row_that_commits_behind_a_higher_id_is_still_sent():
    other = connections.create_connection("postgres")
    with unsent("postgres"):
        slow = echo.using(database="postgres").enqueue()
        own, connections["postgres"] = connections["postgres"], other
        with unsent("postgres"):
            quick = echo.using(database="postgres").enqueue()
        assert relay_all() == 1
        store_events()
        connections["postgres"] = own
    other.close()

    assert relay_all() == 1
    assert ids(drain(HandWorker())) == [quick.id, slow.id]


def test_a_row_is_not_applied_again_after_its_job_has_ended(redis):
    with transaction.atomic():
        echo.enqueue()
    worker = HandWorker()
    worker.succeed(*worker.claim())
    redis.client.delete(*redis.client.scan_iter("*:finished:*"))

    assert (rows(), relay_all(), depths()) == (1, 0, {})


def test_a_sender_that_slept_past_its_rows_receipt_is_refused(redis, monkeypatch):
    not_after = clock.Clock.not_after

    def meanwhile():
        relay_all()
        worker = HandWorker()
        worker.succeed(*worker.claim())
        store_events()
        redis.client.delete(*redis.client.scan_iter("*:[df]*ed:*"))
        woke = clock.monotonic()
        monkeypatch.setattr(
            clock.Clock, "not_after", lambda own, at: not_after(own, at - 61 * (at < woke))
        )
        redis.client.hset("delayq:{default}:meta", "upset", 0)

    with transaction.atomic():
        transaction.on_commit(meanwhile)
        job = echo.enqueue()

    assert (job.state, depths()) == ("succeeded", {})


def test_a_sender_that_slept_through_a_flush_revives_no_cancelled_job(redis):
    echo.enqueue().cancel()

    def meanwhile():
        assert job.cancel() == "applied"
        store_events()
        redis.flush()

    with transaction.atomic():
        transaction.on_commit(meanwhile)
        job = echo.enqueue()

    assert (job.state, depths()) == ("cancelled", {})


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [('"format":1', '"format":2', "cannot be read"), ("600000", '"x"', "cannot be applied")],
)
def test_a_broken_row_holds_back_only_its_own_key(caplog, old, new, complaint):
    with unsent():
        echo.using(key="broken").enqueue()
        healthy = echo.using(key="healthy").enqueue()
    broken = OutboxRow.objects.filter(group=job_ids.partition_of_key("broken"))
    broken.update(body=broken.get().body.replace(old, new))

    assert echo.by_key("broken").cancel() == "pending"
    assert (relay_all(), healthy.state) == (1, "ready")
    assert complaint in caplog.text


def test_a_key_that_is_replaced_again_and_again_sends_few_rows_each_time(each_database, redis):
    task = echo.using(key=7, database=each_database)
    for number in range(60):
        task.using(at=hour(number)).enqueue()
    sent = redis.client.info("stats")["total_net_input_bytes"]

    job = task.using(at=hour(99)).enqueue()

    assert redis.client.info("stats")["total_net_input_bytes"] - sent < 1000
    assert timers() == {job.id: hour(99)}


@pytest.mark.parametrize("count", [30, sender._PAGE + 50])
def test_a_long_chain_keeps_its_order_through_an_outage_and_a_flush(redis, count):
    with redis.down():
        job = echo.using(key=7, at=hour(0)).enqueue()
        for number in range(count):
            job.reschedule(at=hour(number))
    assert (relay_all(), timers()) == (count + 1, {job.id: hour(count - 1)})

    redis.flush()

    assert job.reschedule(at=hour(999)) == "applied"
    assert (relay_all(), timers()) == (0, {job.id: hour(999)})


def test_rows_that_pile_up_are_looked_at_once_and_not_in_every_round(each_database, monkeypatch):
    monkeypatch.setattr(relay, "_PAGE", 5)
    for key in range(10):
        echo.using(key=key, database=each_database).enqueue()
    relay.relay(each_database, "default", recheck_sent=False)

    with CaptureQueriesContext(connections[each_database]) as queries:
        relay.relay(each_database, "default", recheck_sent=False)

    assert len(queries) == 1


@pytest.mark.postgres
def test_a_row_that_another_database_failed_to_delete_is_not_applied_again(redis, monkeypatch):
    assert echo.by_key(7).cancel(database="postgres") == "not_found"
    job = echo.using(key=7, at=hour(1)).enqueue()
    with monkeypatch.context() as patch:
        patch.setattr("django_delayq.db.audit.outbox_cleanup.sweep", lambda alias: None)
        store_events()
    redis.client.delete(*redis.client.scan_iter("*:delivered:*"))
    assert (rows("postgres"), SpentRow.objects.count()) == (1, 1)

    assert (relay_all(), timers(), rows("postgres")) == (0, {job.id: hour(1)}, 0)


def test_rows_go_on_being_deleted_after_their_database_has_dropped_the_connection(postgres_server):
    echo.using(key=7, database="postgres").enqueue()
    postgres_server.stop(), postgres_server.start()

    store_events()

    assert rows("postgres") == 0
