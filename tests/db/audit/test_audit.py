from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.db import OperationalError, connections

from django_delayq import JobFailed, JobNotFound, delayed_task, get_job, get_queue
from django_delayq.broker import EventStream, StreamBusy, get_server, get_store
from django_delayq.core import codec
from django_delayq.db.audit import bulk_upsert, consumer, writer
from django_delayq.models import JobEvent, JobRecord
from tests.broker.looking import BASE, drain
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, first_events, store_events
from tests.support.waiting import wait_for

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("redis_server", "records_on_each_database"),
]


@pytest.fixture
def forgetful(scratch_registry):
    return delayed_task(name="forgetful", keep_result=0)(lambda: None)


def stream():
    return EventStream(get_server(), "default")


def record_of(job):
    return JobRecord.objects.get(pk=job.id)


def history(job):
    return list(record_of(job).events.values_list("kind", flat=True))


def all_rows():
    return list(JobRecord.objects.values()), list(JobEvent.objects.values())


def succeed_at_the_second_attempt(task, *args):
    job, worker = task.enqueue(*args), HandWorker()
    worker.retry(*worker.claim())
    worker.succeed(*worker.claim(), result=Decimal("9.90"))
    return job


def test_a_record_tells_the_whole_story_of_its_job(redis_server):
    job, worker = echo.using(key=7, priority=5).enqueue({1: "a\x00"}), HandWorker()
    worker.bury(*worker.claim(), KeyError("sku"))
    store_events()
    assert (record_of(job).state, record_of(job).error) == ("dead", "KeyError: 'sku'")

    job.replay()
    store_events()
    assert (record_of(job).state, record_of(job).finished_at) == ("ready", None)

    worker.succeed(*worker.claim())
    store_events()
    record = record_of(job)
    assert (record.task, record.queue, record.key, record.priority) == (
        echo.name,
        "default",
        "7",
        5,
    )
    assert (record.state, record.attempts) == ("succeeded", 2)
    assert record.enqueued_at <= record.due_at <= record.started_at <= record.finished_at
    assert codec.decode_call(record.payload.encode()).args == [{1: "a\x00"}]
    assert history(job) == ["enqueued", "started", "failed", "replayed", "started", "succeeded"]
    failed = record.events.get(kind="failed")
    assert (failed.attempt, failed.worker) == (1, worker.owner)
    assert "Traceback" in failed.traceback
    assert redis_server.client.xlen(BASE + "events") == 0


def test_storing_again_or_late_changes_nothing():
    succeed_at_the_second_attempt(echo)
    events = first_events()
    writer.store(events)
    stored = all_rows()

    for again in (events, events[:1], events[2:4]):
        writer.store(again)
        assert all_rows() == stored


def test_a_record_is_the_same_however_its_events_are_batched():
    succeed_at_the_second_attempt(echo, 1)
    events = first_events()
    writer.store(events)
    at_once = list(JobRecord.objects.values())
    JobRecord.objects.all().delete()

    for event in events:
        writer.store([event])

    assert list(JobRecord.objects.values()) == at_once


def test_a_batch_that_is_partly_stored_adds_the_rest():
    job = succeed_at_the_second_attempt(echo)
    events = first_events()
    writer.store(events[:2])

    writer.store(events)

    assert history(job) == ["enqueued", "started", "failed", "started", "succeeded"]
    assert record_of(job).state == "succeeded"


def test_a_later_failure_replaces_all_of_an_earlier_one():
    job, worker = dead_letter(echo, error=KeyError("sku")), HandWorker()
    store_events()
    job.replay()
    worker.retry(*worker.claim())

    store_events()

    record = record_of(job)
    assert (record.error_type, record.error) == ("ValueError", "ValueError: boom")
    assert record.traceback == ""


@pytest.mark.parametrize(
    "texts",
    [
        ["NULL", "null", "{a,b}", " padded ", "%s", "it's", "订单", "\U0001f4e6"],
        ['"', "\\", "\\n", "a\nb", "\t\x01", "NULL"],
    ],
)
def test_text_is_stored_as_it_is(texts):
    jobs = [dead_letter(echo, text, error=ValueError(text)) for text in texts]

    store_events()

    records = list(map(record_of, jobs))
    assert [record.error for record in records] == [f"ValueError: {text}" for text in texts]
    assert [codec.decode_call(record.payload.encode()).args[0] for record in records] == texts


def test_many_batches_are_stored_in_few_queries(django_assert_max_num_queries):
    echo.enqueue_many([()] * 1000)

    with django_assert_max_num_queries(40, using=JobRecord.objects.db):
        store_events()

    assert JobRecord.objects.count() == JobEvent.objects.count() == 1000


def test_a_bad_event_blocks_no_other(redis_server, caplog):
    jobs = [echo.enqueue()]
    for entry in (
        b"\xff nonsense",
        b"enqueued 1 - - - " + b"0" * 20 + b" re 1 999999999999999 0 0 0 - task\n\n\n[[]]",
        b"enqueued 1 - - - " + b"1" * 20 + b" re 1 1 0 -1 0 - task\n\n\n[[]]",
        b"enqueued 1 - - - " + b"2" * 20 + b' re 1 1 0 0 0 - task\n{"winner":{}}\n\n[[]]',
    ):
        redis_server.client.xadd(BASE + "events", {"e": entry})
    jobs.append(echo.enqueue())

    store_events()

    assert [record.pk for record in JobRecord.objects.order_by("pk")] == [job.id for job in jobs]
    assert "Skipped 1 unreadable events" in caplog.text
    assert f"Skipped the enqueued event of default.{'2' * 20}" in caplog.text
    assert stream().span() is None


def test_text_that_no_database_takes_is_cleaned(redis_server):
    job = dead_letter(echo, error=ValueError("a\x00b\ud800" + "x" * 10_000_000))
    echo.enqueue()
    redis_server.client.lpush(BASE + "ready:0", b"\xff\x00")
    drain(HandWorker())

    store_events()

    assert record_of(job).error.startswith("ValueError: a\ufffdb\ufffdx")
    assert len(record_of(job).error + record_of(job).traceback) < 20_000
    assert JobRecord.objects.get(error_type="MalformedJob").payload == r"\xff\x00"


@pytest.mark.parametrize("records_on_each_database", ["mysql"], indirect=True)
def test_a_character_that_a_mysql_table_lacks_costs_no_record():
    alter = f"ALTER TABLE {JobRecord._meta.db_table} MODIFY payload LONGTEXT CHARSET %s NOT NULL"
    with connections["mysql"].cursor() as cursor:
        cursor.execute(alter % "utf8mb3")
        try:
            job = echo.enqueue("\U0001f4e6")
            store_events()
        finally:
            cursor.execute(alter % "utf8mb4")

    assert history(job) == ["enqueued"]


def test_events_outlast_a_database_outage(monkeypatch):
    job, reader = echo.enqueue(), stream()

    def down(*arguments, **options):
        raise OperationalError("the database is down")

    with monkeypatch.context() as patch:
        patch.setattr(bulk_upsert.BulkTable, "add", down)
        with pytest.raises(OperationalError):
            consumer.store_pending(reader)
    with pytest.raises(StreamBusy):
        store_events()

    assert consumer.store_pending(reader)
    assert history(job) == ["enqueued"]


def test_a_restore_under_traffic_holds_up_no_later_record(monkeypatch):
    echo.enqueue()
    reader, later = stream(), []
    until = reader.newest()

    def store_and_enqueue(*arguments):
        writer.store(*arguments)
        wait_for(lambda: get_store("default").now() > until)
        later.append(echo.enqueue())

    with monkeypatch.context() as patch:
        patch.setattr(consumer, "store", store_and_enqueue)
        consumer.store_so_far(reader, until)

    assert consumer.store_pending(stream())
    assert history(later[-1]) == ["enqueued"]


@pytest.mark.parametrize(("level", "count"), [("all", 2), ("failures", 1), ("off", 0)])
def test_the_audit_level_decides_which_jobs_get_a_record(configure, level, count):
    configure(AUDIT=level)
    troubled, worker = succeed_at_the_second_attempt(echo, 1), HandWorker()
    smooth = echo.enqueue(1)
    worker.succeed(*worker.claim())

    store_events()

    assert list(JobRecord.objects.order_by("pk").values_list("pk", "state", "payload")) == [
        (job.id, "succeeded", "[[1]]") for job in [troubled, smooth][:count]
    ]


def test_past_the_backlogs_cap_jobs_without_a_row_get_no_record(configure, redis_server):
    configure(AUDIT_BACKLOG=10, OUTBOX=False)
    jobs = [
        *echo.enqueue_many([()] * 10),
        *echo.enqueue_many([()] * 15),
        echo.using(key=1).enqueue(),
    ]
    jobs[0].cancel()

    store_events()

    assert get_queue().stats().dropped_events == 16
    assert 0 < redis_server.client.ttl("delayq:{default}:dropped") <= 7 * 24 * 3600
    assert (JobEvent.objects.count(), record_of(jobs[0]).state) == (11, "cancelled")


def test_without_use_tz_records_hold_local_time(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Australia/Sydney"
    job = echo.using(at=datetime(2040, 1, 15, 1, tzinfo=UTC)).enqueue()

    store_events()

    assert record_of(job).due_at == job.due_at == datetime(2040, 1, 15, 12)


def test_the_record_answers_once_redis_has_forgotten(redis_server):
    succeeded = succeed_at_the_second_attempt(echo)
    discarded = dead_letter(echo)
    discarded.discard()
    replaced, winner = (echo.using(key=7).enqueue() for _ in range(2))
    infos = [job.info() for job in (succeeded, discarded, replaced)]
    store_events()

    redis_server.client.delete(*redis_server.client.scan_iter(BASE + "finished:*"))

    assert [get_job(info.id).info() for info in infos] == infos
    assert (succeeded.result(), succeeded.cancel()) == (Decimal("9.90"), "not_found")
    with pytest.raises(JobFailed, match=f"job {winner.id} has its key"):
        replaced.result()


def test_a_job_that_keeps_no_result_is_known_before_and_after_its_events_are_stored(
    forgetful, redis_server
):
    job, worker = forgetful.enqueue(), HandWorker()
    store_events()
    worker.succeed(*worker.claim(), result=42)
    echo.enqueue_many([()] * 1000)
    assert list(redis_server.client.scan_iter(BASE + "finished:*")) == []

    assert (record_of(job).state, job.state, job.result()) == ("ready", "succeeded", 42)
    store_events()
    assert (record_of(job).state, job.state, job.result()) == ("succeeded", "succeeded", 42)


def test_a_discarded_job_that_keeps_no_result_still_shows_its_error(forgetful):
    job = dead_letter(forgetful)
    store_events()

    job.discard()

    assert (job.state, str(job.info().error)) == ("discarded", "ValueError: boom")


def test_with_no_result_and_no_record_a_finished_job_is_gone(forgetful, configure):
    configure(AUDIT="off")
    job = succeed_at_the_second_attempt(forgetful)

    with pytest.raises(JobNotFound, match="neither its result nor its record"):
        job.result()
