"""An operation is a row in the caller's own transaction, on any database."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, connections, transaction
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext
from django.urls import path

from django_delayq import DelayQError, InvalidOption, get_job, signals
from django_delayq.broker import Deliveries, get_server
from django_delayq.core import codec
from django_delayq.models import Checkpoint, OutboxRow
from tests.broker.looking import depths, drain, ids
from tests.db.helpers import delayq, hour, relay_all, rows, timers, unsent, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

pytestmark = with_databases


def every_route(alias, cancelled, moved):
    task = echo.using(database=alias, at=hour(1))
    jobs = [
        task.enqueue(),
        task.delay(),
        task.apply_async(),
        task.using(key="new").enqueue(),
        async_to_sync(task.aenqueue)(),
        *task.enqueue_many([(), ()]),
        *async_to_sync(task.aenqueue_many)([()]),
    ]
    outcomes = [
        cancelled.cancel(database=alias),
        async_to_sync(moved.areschedule)(at=hour(2), database=alias),
        async_to_sync(echo.by_key("cancelled").acancel)(database=alias),
        echo.by_key("moved").reschedule(at=hour(3), database=alias),
    ]
    assert outcomes == ["pending"] * 4
    assert {job.state for job in jobs} == {"pending"}
    return jobs


@pytest.mark.parametrize("commit", [transaction.atomic, unsent])
def test_every_route_follows_its_databases_commit_and_rollbacks(each_database, commit):
    alias, later = each_database, echo.using(at=hour(9))
    cancelled, moved = later.enqueue(), later.enqueue()
    _, moved_by_key = (later.using(key=key).enqueue() for key in ("cancelled", "moved"))
    before = timers()

    with transaction.atomic(alias):
        every_route(alias, cancelled, moved)
        transaction.set_rollback(True, alias)
    with transaction.atomic(alias), transaction.atomic(alias):
        every_route(alias, cancelled, moved)
        transaction.set_rollback(True, alias)
    assert (relay_all(), timers()) == (0, before)

    with commit(alias):
        jobs = every_route(alias, cancelled, moved)
        assert timers() == before
    assert relay_all() == (11 if commit is unsent else 0)

    moves = {moved.id: hour(2), moved_by_key.id: hour(3)}
    assert timers() == dict.fromkeys(ids(jobs), hour(1)) | moves


@pytest.mark.postgres
def test_an_operation_joins_only_the_transaction_of_its_database():
    with transaction.atomic("postgres"):
        joined = echo.using(database="postgres", key=7).enqueue()
        apart = echo.using(database="default", key=7).enqueue()
        assert apart.state == "ready"
        transaction.set_rollback(True, "postgres")

    assert ids(drain(HandWorker())) == [apart.id]
    assert joined.cancel() == "not_found"


def checkout(request):
    echo.using(key=7, delay=60).enqueue()
    if request.GET:
        raise ValueError("card declined")
    return HttpResponse()


urlpatterns = [path("", checkout)]


@pytest.mark.urls(__name__)
def test_a_request_that_fails_under_atomic_requests_leaves_no_timer(client):
    with patch.dict(connections["default"].settings_dict, ATOMIC_REQUESTS=True):
        with pytest.raises(ValueError, match="declined"):
            client.get("/?fail=1")
        assert (rows(), depths()) == (0, {})

        client.get("/")

    assert depths() == {"scheduled": 1}


def test_a_job_cancelled_in_its_own_transaction_is_never_there_to_claim():
    worker, claimed = HandWorker(), []
    with transaction.atomic():
        plain, keyed = echo.enqueue(), echo.using(key=7).enqueue()
        transaction.on_commit(lambda: claimed.extend(drain(worker)))
        plain.cancel(), echo.by_key(7).cancel()

    assert (claimed, plain.state, keyed.state) == ([], "cancelled", "cancelled")


@pytest.mark.parametrize("limit", ["a script", "a page"])
def test_nor_is_it_when_the_transaction_is_too_large_for_one_script(monkeypatch, limit):
    worker, deliver, claimed = HandWorker(), Deliveries.deliver, []
    # As a worker does that has last read the outbox before this commit.
    worker.claims.record_relay(get_server().run("read_clock", "default") - 1000)

    def deliver_and_claim(*arguments, **options):
        receipts = deliver(*arguments, **options)
        claimed.extend(job.id for job in worker.claim(100))
        return receipts

    monkeypatch.setattr(Deliveries, "deliver", deliver_and_claim)
    with transaction.atomic():
        if limit == "a script":
            jobs = echo.enqueue_many([()] * 100)
            wanted = {job.id for job in jobs[40:]}
            for job in jobs[:40]:
                job.cancel()
        else:
            wanted = {[echo.using(key=1).enqueue() for _ in range(150)][-1].id}

    worker.claims.record_relay(get_server().run("read_clock", "default"))
    assert {*claimed, *(job.id for job in worker.claim(100))} == wanted


@pytest.mark.parametrize("alias", ["postgres", "mysql"])
def test_a_call_joins_the_only_open_transaction_on_whichever_database(alias):
    timer = echo.using(key=1, at=hour(1)).enqueue()

    for rolls_back, left in [(True, [timer.id]), (False, [])]:
        with transaction.atomic(alias):
            assert echo.by_key(1).cancel() == "pending"
            transaction.set_rollback(rolls_back, alias)
        assert list(timers()) == left


@pytest.mark.postgres
@pytest.mark.mysql
def test_between_two_other_transactions_the_caller_must_choose():
    with transaction.atomic("postgres"), transaction.atomic("mysql"):
        with pytest.raises(DelayQError, match=r"'postgres' and 'mysql'\. Pass database="):
            echo.enqueue()
        with transaction.atomic():
            echo.enqueue()

    assert (rows(), rows("postgres"), rows("mysql")) == (1, 0, 0)


@pytest.mark.parametrize("alias", ["postgres", "mysql"])
def test_a_transaction_that_can_only_read_is_not_joined(alias):
    for mode, state in [("WRITE", "pending"), ("ONLY", "ready"), ("WRITE", "pending")]:
        with transaction.atomic(alias), connections[alias].cursor() as cursor:
            cursor.execute(f"SET TRANSACTION READ {mode}")

            assert echo.enqueue().state == state
            assert not Effect.objects.using(alias).exists()


def test_a_hook_that_raises_earlier_in_the_commit_loses_no_job():
    def commit():
        with transaction.atomic():
            transaction.on_commit(lambda: 1 / 0)
            echo.enqueue()

    with pytest.raises(ZeroDivisionError):
        commit()

    assert (relay_all(), depths()) == (1, {"ready": 1})


def test_a_keyed_enqueue_takes_one_insert_and_one_read(only_database):
    task = echo.using(database=only_database, key=7)
    task.enqueue()
    store_events()
    with CaptureQueriesContext(connections[only_database]) as queries:
        task.enqueue()

    assert [query["sql"].split()[0] for query in queries] == ["INSERT", "SELECT"]
    assert depths() == {"ready": 1}


def test_a_row_is_sent_even_if_the_checkpoint_beside_it_cannot_be_read(only_database, caplog):
    with patch.object(Checkpoint._meta, "db_table", "django_delayq_absent"):
        echo.using(database=only_database, key=7).enqueue()

    assert depths() == {"ready": 1}
    assert "Cannot read the records" in caplog.text


def test_a_payload_comes_through_the_outbox_unchanged(each_database):
    value = {1: "a\x00\ud800 😀 \\ '%s'", "big": 10**30, "long": "é" * 100_000}
    with unsent(each_database):
        echo.using(database=each_database, key="é😀 %s").enqueue(value)
    relay_all()

    [job] = drain(HandWorker())
    assert (codec.decode_call(job.payload).args, job.key) == ([value], "é😀 %s")


def test_a_delay_counts_from_the_call_however_late_the_row_is_sent(redis):
    def redis_time():
        seconds, micros = redis.client.time()
        return seconds + micros / 1e6

    before = redis_time()
    with unsent():
        job = echo.using(delay=0.05).enqueue()
    after, due = redis_time(), job.due_at
    time.sleep(0.1)
    relay_all()

    assert (job.state, job.due_at) == ("ready", due)
    assert before + 0.05 <= due.timestamp() <= after + (after - before) + 0.052


def test_a_committed_job_is_pending_for_any_process_until_it_is_sent():
    with unsent():
        job = echo.using(key=7, at=hour(1)).enqueue()

    assert (get_job(job.id).state, job.due_at, job.attempts) == ("pending", hour(1), 0)
    assert (echo.by_key(7).state, echo.by_key(7).info().id) == ("pending", job.id)
    with pytest.raises(TimeoutError):
        job.result(0)
    relay_all()
    assert (job.state, echo.by_key(7).state) == ("scheduled", "scheduled")


def test_a_key_shows_the_pending_job_only_if_that_will_get_it():
    holder = echo.using(key=7, delay=60).enqueue()
    with transaction.atomic():
        echo.using(key=7, on_conflict="keep").enqueue()
        assert echo.by_key(7).info().id == holder.id
        replacement = echo.using(key=7).enqueue()
        assert echo.by_key(7).info().id == replacement.id
        echo.using(key=8).enqueue().cancel()
        assert echo.by_key(8).state is None


@pytest.mark.parametrize("level", ["all", "off"])
def test_a_row_goes_once_its_events_are_stored_and_leaves_nothing_for_good(
    each_database, records_on_each_database, configure, redis, level
):
    configure(AUDIT=level)
    echo.using(key=7, database=each_database).enqueue()
    assert echo.by_key(8).cancel(database=each_database) == "not_found"
    receipts = list(redis.client.scan_iter("*:delivered:*"))
    assert (rows(each_database), [redis.client.ttl(key) for key in receipts]) == (2, [-1, -1])

    store_events()

    assert rows(each_database) == 0
    assert all(redis.client.ttl(key) > 0 for key in receipts)


@pytest.fixture
def heard():
    jobs = []

    def receiver(job, **details):
        jobs.append(job)

    signals.job_enqueued.connect(receiver)
    yield jobs
    signals.job_enqueued.disconnect(receiver)


def test_job_enqueued_is_sent_once_by_the_caller_even_if_redis_is_down(redis, heard):
    with redis.down(), transaction.atomic():
        job = echo.enqueue()
        assert heard == []
    assert "The outbox holds 1 operation for the queue default" in delayq("stats")
    relay_all()

    assert heard == [job]


def test_rows_from_before_the_outbox_was_turned_off_are_left_to_the_command(configure):
    with unsent():
        job = echo.enqueue()
    configure(OUTBOX=False)

    assert "which `manage.py delayq restore` will send" in delayq("stats")
    delayq("restore")
    assert job.state == "ready"


def test_a_plain_call_from_an_event_loop_still_goes_through_the_outbox():
    async def view():
        job = echo.using(key=7, delay=60).enqueue()
        return job.cancel(), job.state, echo.by_key(7).state

    assert asyncio.run(view()) == ("applied", "cancelled", None)
    assert rows() == 2


def test_another_prefix_has_an_outbox_of_its_own(configure):
    with unsent():
        echo.enqueue()
    configure(PREFIX="other")

    assert (relay_all(), depths()) == (0, {})


@pytest.mark.postgres
def test_a_replicas_copy_of_a_row_is_never_sent():
    with unsent():
        echo.enqueue()
    OutboxRow.objects.get().save(using="postgres", force_insert=True)
    OutboxRow.objects.all().delete()

    assert (relay_all(), depths()) == (0, {})


@pytest.mark.postgres
def test_an_unknown_database_is_refused_with_a_suggestion():
    for call in (echo.using, echo.enqueue().cancel, echo.by_key(7).cancel):
        with pytest.raises(InvalidOption, match="Did you mean 'postgres'"):
            call(database="postgre")


def test_a_database_that_was_not_migrated_says_so(each_database, monkeypatch):
    monkeypatch.setattr(OutboxRow._meta, "db_table", "django_delayq_absent")

    with pytest.raises(DatabaseError) as caught, transaction.atomic(each_database):
        echo.using(database=each_database).enqueue()

    assert "manage.py migrate" in caught.value.__notes__[0]


@pytest.mark.postgres
def test_a_database_left_out_of_the_setting_sends_on_commit_without_a_row(configure, caplog):
    configure(OUTBOX=["default"])

    with transaction.atomic("postgres"):
        Effect.objects.using("postgres").create()
        job = echo.using(database="postgres").enqueue()
        assert job.state == "pending"

    assert (job.state, rows("postgres")) == ("ready", 0)
    assert "'postgres' has no outbox" in caplog.text


def test_a_rollback_that_django_keeps_no_track_of_leaves_no_job(each_database, heard, caplog):
    task = echo.using(database=each_database)
    with transaction.atomic(each_database):
        savepoint = transaction.savepoint(each_database)
        task.enqueue(), task.using(key=7).enqueue()
        transaction.savepoint_rollback(savepoint, each_database)

    assert (depths(), heard, caplog.text) == ({}, [], "")


@pytest.mark.postgres
def test_a_commit_that_postgres_turns_into_a_rollback_leaves_no_job():
    with transaction.atomic("postgres"), connections["postgres"].cursor() as cursor:
        echo.using(database="postgres").enqueue()
        with suppress(DatabaseError):
            cursor.execute("SELECT 1 / 0")

    assert depths() == {}


@pytest.mark.postgres
def test_a_database_whose_outbox_is_unused_is_left_alone():
    with CaptureQueriesContext(connections["postgres"]) as queries:
        echo.using(key=7).enqueue().cancel()
        assert (echo.by_key(7).state, delayq("prune")) == (None, "Pruned 0 records.\n")

    assert len(queries) == 0


def test_a_lock_that_sqlite_will_not_wait_for_is_explained(monkeypatch):
    def write():
        Effect.objects.create()
        connections.close_all()

    def read_and_enqueue():
        with transaction.atomic(), ThreadPoolExecutor() as thread:
            Effect.objects.count()
            thread.submit(write).result()
            echo.enqueue()

    connections["default"].ensure_connection()
    monkeypatch.setattr(connections["default"], "transaction_mode", None)
    with pytest.raises(DatabaseError) as caught:
        read_and_enqueue()

    assert "IMMEDIATE" in caught.value.__notes__[0]
