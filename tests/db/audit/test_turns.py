"""A turn of the audit writer, in which it reads the next batch while it stores the current one."""

import threading
from unittest.mock import patch

import pytest

from django_delayq.broker import EventStream, StreamBusy, get_server
from django_delayq.db import tables
from django_delayq.db.audit import consumer
from django_delayq.models import JobEvent, JobRecord
from tests.broker.looking import BASE
from tests.project.tasks import echo
from tests.support.claiming import HandWorker

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr(consumer, "BATCH_SIZE", 20)
    monkeypatch.setattr(consumer, "_SQLITE_BATCH_SIZE", 20)
    return EventStream(get_server(), "default")


def enqueue(count):
    return [echo.enqueue(number) for number in range(count)]


def store_one_and_preview(stream):
    checkpoint, batch = consumer._next_batch(stream)
    consumer._store_batch(checkpoint, batch)
    return stream.preview(batch, 20)


def recorded():
    return set(JobRecord.objects.values_list("pk", flat=True))


@pytest.mark.usefixtures("records_on_each_database")
def test_a_turn_stores_a_backlog_once_and_in_order(stream):
    jobs = enqueue(50)
    HandWorker().run_all()

    consumer.store_for_a_turn(stream, 60)

    events = list(JobEvent.objects.order_by("id").values_list("record", "kind"))
    for job in jobs:
        kinds = [kind for job_id, kind in events if job_id == job.id]
        assert kinds == ["enqueued", "started", "succeeded"]
    assert set(JobRecord.objects.values_list("state", flat=True)) == {"succeeded"}
    assert not tables.OutboxRow.objects.using("default").exists()
    assert consumer.store_for_a_turn(stream, 60)
    assert stream.span() is None


def test_a_turn_that_is_out_of_time_says_that_more_is_waiting(stream):
    enqueue(30)

    assert not consumer.store_for_a_turn(stream, 0)
    assert len(recorded()) == 10


def test_events_that_arrive_during_a_small_batch_wait_for_the_next_turn(stream, monkeypatch):
    first, store = echo.enqueue(), consumer.store
    monkeypatch.setattr(consumer, "store", lambda *given: (store(*given), echo.enqueue()))

    consumer.store_for_a_turn(stream, 60)

    assert recorded() == {first.id}


def test_another_reader_takes_over_from_a_long_pause_but_not_from_a_batch(stream, redis):
    enqueue(30)
    other = EventStream(get_server(), "default")
    consumer.store_for_a_turn(stream, 0)
    redis.client.pexpire(BASE + "auditor", 60_000)
    with pytest.raises(StreamBusy):
        consumer._next_batch(other)

    redis.client.pexpire(BASE + "auditor", 2_600)
    assert consumer._next_batch(other)[1]

    redis.client.pexpire(BASE + "auditor", 2_600)
    with pytest.raises(StreamBusy):
        consumer._next_batch(stream)


def test_a_preview_is_not_read_again_and_its_rows_receipts_expire(stream, redis):
    enqueue(20)
    preview = store_one_and_preview(stream)

    checkpoint, batch = consumer._next_batch(stream, preview)
    assert batch is preview.batch
    consumer._store_batch(checkpoint, batch)
    assert consumer.store_pending(stream)

    assert len(recorded()) == 20
    for name, _ in batch.deliveries:
        assert 0 < redis.client.ttl(f"{BASE}delivered:{name}") <= 60


@pytest.mark.parametrize("is_id_reused", [False, True])
def test_a_preview_of_events_that_redis_has_since_lost_is_not_stored(stream, redis, is_id_reused):
    kept = enqueue(10)
    checkpoint, batch = consumer._next_batch(stream)
    go_back = redis.snapshot()
    echo.enqueue()
    preview = stream.preview(batch)
    consumer._store_batch(checkpoint, batch)
    go_back()
    if is_id_reused:
        redis.client.xadd(BASE + "events", {"e": "other"}, preview.batch.last_id)
    kept.append(echo.enqueue())

    checkpoint, batch = consumer._next_batch(stream, preview)
    consumer._store_batch(checkpoint, batch)

    assert recorded() == {job.id for job in kept}


def test_a_preview_is_dropped_if_another_reader_has_gone_further(stream):
    jobs = enqueue(30)
    preview = store_one_and_preview(stream)
    stream.release()
    other = EventStream(get_server(), "default")
    consumer.store_for_a_turn(other, 0)
    other.release()

    _, batch = consumer._next_batch(stream, preview)

    assert [event.job.id for event in batch.events] == [job.id for job in jobs[20:]]


def test_a_preview_does_not_replace_a_batch_whose_transaction_failed(stream):
    enqueue(20)
    _, batch = consumer._next_batch(stream)

    assert consumer._next_batch(stream, stream.preview(batch))[1] == batch


@pytest.mark.usefixtures("records_on_postgres")
def test_a_failed_read_ahead_costs_no_event(stream, monkeypatch):
    enqueue(30)
    monkeypatch.setattr(stream, "preview", lambda *given: 1 / 0)

    consumer.store_for_a_turn(stream, 60)

    assert len(recorded()) == 30


@pytest.mark.usefixtures("records_on_postgres")
def test_a_backlog_is_stored_while_the_system_refuses_new_threads(stream):
    enqueue(30)

    with patch.object(
        threading.Thread, "start", side_effect=RuntimeError("can't start new thread")
    ):
        consumer.store_for_a_turn(stream, 60)

    assert len(recorded()) == 30
