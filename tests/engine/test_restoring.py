"""`delayq restore`, after Redis has lost all its data."""

import threading
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError
from django.db import connections, transaction

from django_delayq import Retry
from django_delayq.broker import EventStream, Target, get_server, get_store
from django_delayq.core import codec, fields
from django_delayq.db.audit import lost_jobs
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.models import JobEvent, JobRecord, LostJob
from tests.broker.looking import depths, drain, ids, listed
from tests.db.helpers import delayq, hour, rows, timers, unsent, with_databases
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, dead_letter, enqueue_from, store_events

pytestmark = with_databases

NOTHING = "Nothing to restore"


@pytest.fixture(params=["unnoticed", "noticed"])
def lose_all(request, redis):
    """Stores the events and flushes, which a worker has or has not seen by the next step."""

    def lose():
        store_events()
        redis.flush()
        if request.param == "noticed":
            store_events()

    return lose


def stored(job):
    return get_store("default").lookup(Target(job.id.partition(".")[2]))


def test_every_unfinished_job_and_dead_letter_comes_back_as_it_was(
    records_on_each_database, lose_all
):
    worker = HandWorker()
    dead = dead_letter(echo.using(key="dead"), 10**30, error=KeyError("sku"))
    retrying = echo.using(retry=Retry(5)).enqueue({1: "a\x00é"})
    worker.retry(*worker.claim(), delay=3600)
    done, running = echo.enqueue(), echo.using(key="running").enqueue()
    worker.succeed(worker.claim(2)[0])
    ready = echo.using(priority=10).enqueue(b"\xff")
    timer = echo.using(key=7, at=hour(1)).enqueue()
    cancelled = echo.enqueue()
    cancelled.cancel()
    same = [dead, retrying, ready, timer]
    before = [
        (job.info(), stored(job).payload, stored(job).number(fields.FAILURES)) for job in same
    ]
    lose_all()

    output = delayq("restore")

    assert "default: restored 4 unfinished jobs, 1 dead letter." in output
    assert [
        (j.info(), stored(j).payload, stored(j).number(fields.FAILURES)) for j in same
    ] == before
    assert (running.state, running.attempts, echo.by_key(7).due_at) == ("ready", 1, hour(1))
    assert (done.state, cancelled.state) == ("succeeded", "cancelled")
    assert ids(drain(worker)) == [ready.id, running.id]
    assert dead.replay() == "applied"
    assert list(JobEvent.objects.filter(record=timer.id).values_list("kind", flat=True)) == [
        "enqueued",
        "restored",
    ]
    assert not LostJob.objects.exists()


def test_a_dry_run_counts_and_changes_nothing(lose_all, redis):
    echo.enqueue_many([()] * 3), dead_letter(mark_mail, "a")
    store_events("mail")
    lose_all()
    with unsent():
        echo.enqueue()
    before = (
        redis.client.info("persistence")["rdb_changes_since_last_save"],
        LostJob.objects.count(),
    )

    output = delayq("restore", "--dry-run")

    assert output.splitlines() == [
        "default: would restore 3 unfinished jobs, 1 operation from the outbox.",
        "mail: would restore 1 dead letter.",
        "Nothing was changed.",
    ]
    changes = redis.client.info("persistence")["rdb_changes_since_last_save"]
    assert (changes, LostJob.objects.count()) == before
    assert delayq("restore").splitlines() == [
        line.replace("would restore", "restored") for line in output.splitlines()[:2]
    ]


def test_a_repeat_adds_nothing_even_while_the_records_are_behind(lose_all, redis):
    echo.enqueue_many([()] * 2)
    lose_all()
    delayq("restore")
    worker = HandWorker()
    worker.succeed(*worker.claim())
    redis.client.delete(*redis.client.scan_iter("*:finished:*"))

    assert NOTHING in delayq("restore", "--dry-run")
    assert NOTHING in delayq("restore")
    assert depths() == {"ready": 1}


def test_restores_at_the_same_time_bring_each_job_back_once(records_on_postgres, lose_all):
    jobs = echo.enqueue_many([()] * 500)
    lose_all()
    counts = []

    def restore():
        counts.append(restore_queue(EventStream(get_server(), "default")).jobs.total())
        connections.close_all()

    threads = [threading.Thread(target=restore) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]

    assert (len(counts), sum(counts), ids(drain(HandWorker()))) == (3, 500, ids(jobs))


def test_a_long_restore_shows_its_progress(lose_all):
    echo.enqueue_many([()] * 400)
    lose_all()

    assert "default: 100 of 400 jobs (25%)" in delayq("restore")


@pytest.mark.parametrize("flushes", [1, 2])
@pytest.mark.parametrize("sent", [True, False])
def test_what_happened_since_the_loss_is_honoured(lose_all, redis, sent, flushes):
    def timer(key, number, **options):
        return echo.using(key=key, at=hour(number), **options).enqueue()

    _, moved, replaced, kept, untouched = (timer(key, 1) for key in "abcde")
    by_id, moved_by_id = echo.using(at=hour(1)).enqueue_many([()] * 2)
    lose_all()

    with (transaction.atomic if sent else unsent)():
        echo.by_key("a").cancel(), by_id.cancel()
        echo.by_key("b").reschedule(at=hour(2)), moved_by_id.reschedule(at=hour(3))
        replacement, loser = timer("c", 4), timer("d", 5, on_conflict="keep")
    if flushes == 2:
        lose_all()
    delayq("restore")

    due = {moved: 2, moved_by_id: 3, replacement: 4, kept: 1, untouched: 1}
    assert timers() == {job.id: hour(number) for job, number in due.items()}
    assert (replaced.info().superseded_by, loser.info().superseded_by) == (replacement.id, kept.id)
    assert rows() == 0


def test_a_replacement_that_has_run_since_the_loss_keeps_the_old_timer_away(lose_all):
    echo.using(key=7, at=hour(1)).enqueue()
    lose_all()
    echo.using(key=7).enqueue()
    worker = HandWorker()
    worker.succeed(*worker.claim())

    assert (NOTHING in delayq("restore"), depths()) == (True, {})


def test_an_operation_on_a_lost_job_gets_its_real_outcome_and_brings_back_no_other(lose_all):
    echo.using(key="A").enqueue(), echo.using(key="a").enqueue()
    lose_all()

    assert (echo.by_key("a").cancel(), echo.by_key("b").cancel()) == ("applied", "not_found")
    assert depths() == {}


def test_a_cancel_or_move_of_a_job_that_was_running_is_told_that_it_is_late(lose_all):
    cancelled, moved, retried = (echo.using(key=key).enqueue() for key in "abc")
    worker = HandWorker()
    drain(worker)
    lose_all()

    assert cancelled.cancel() == moved.reschedule(at=hour(1)) == "running"

    delayq("restore")
    worker.retry(*worker.claim(3), delay=60)
    assert retried.cancel() == "applied"
    assert (cancelled.state, timers()) == ("cancelled", {moved.id: hour(1)})


def test_a_job_that_was_running_yields_to_its_keys_newer_job_and_to_a_cancel(lose_all):
    superseded, doomed = echo.using(key=7).enqueue(), echo.enqueue()
    drain(HandWorker())
    newer = echo.using(key=7, at=hour(1)).enqueue()
    assert doomed.cancel() == "running"
    lose_all()

    delayq("restore")

    assert (superseded.state, doomed.state) == ("cancelled", "cancelled")
    assert (timers(), depths()) == ({newer.id: hour(1)}, {"scheduled": 1})


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_job_comes_back_beside_the_successor_that_it_enqueued(lose_all, has_failed):
    first, worker = echo.using(key=7).enqueue(), HandWorker()
    [running] = worker.claim()
    successor = enqueue_from(running, echo.using(key=7, at=hour(1)))
    if has_failed:
        worker.retry(running)
    lose_all()

    delayq("restore")

    assert (first.state, timers()) == ("ready", {successor.id: hour(1)})
    assert (echo.by_key(7).cancel(), depths()) == ("applied", {})


@pytest.mark.parametrize("level", ["all", "failures", "off"])
def test_committed_jobs_that_no_worker_has_seen_come_back_at_any_level(configure, redis, level):
    configure(AUDIT=level)
    with transaction.atomic():
        committed = echo.enqueue()
    keyed = echo.using(key=7).enqueue()
    redis.flush()

    assert "2 operations from the outbox" in delayq("restore")
    assert listed("ready") == [committed, keyed]


def test_below_full_audit_the_command_says_what_it_cannot_restore(configure, lose_all):
    configure(AUDIT="failures")
    dead = dead_letter(echo)
    echo.using(key=7).enqueue()
    lose_all()

    assert 'Under AUDIT="failures"' in delayq("restore")
    assert (listed("dead"), depths()) == ([dead], {"dead": 1})


def test_a_full_audit_stream_drops_nothing_that_a_committed_job_needs(configure, lose_all):
    configure(AUDIT_BACKLOG=5)
    with transaction.atomic():
        jobs = [echo.using(at=hour(1)).enqueue(number) for number in range(20)]
    jobs.pop().cancel()
    echo.enqueue_many([()] * 50)
    lose_all()

    delayq("restore")

    assert timers() == dict.fromkeys(ids(jobs), hour(1))
    assert codec.decode_call(stored(jobs[3]).payload).args == [3]


def test_a_job_whose_record_lacks_its_arguments_ends_visibly(lose_all):
    job = echo.enqueue()
    lose_all()
    JobRecord.objects.update(payload="")

    delayq("restore")

    assert (job.state, job.info().error.type) == ("dead", "PayloadLost")


def test_without_use_tz_a_timer_in_the_repeated_hour_is_not_restored_early(settings, lose_all):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    job = echo.using(at=datetime(2040, 11, 4, 6, 30, tzinfo=UTC)).enqueue()
    due = stored(job).due
    lose_all()

    delayq("restore")

    assert stored(job).due == due


def test_noticing_a_loss_is_loud_and_restores_nothing(redis, caplog, configure):
    configure(AUTO_RESTORE=False)
    echo.enqueue_many([()] * 3)
    store_events()
    redis.flush()

    store_events(), store_events()

    [line] = caplog.records
    assert (line.levelname, depths(), lost_jobs.lost_records("default").count()) == (
        "CRITICAL",
        {},
        3,
    )
    assert "3 jobs will not run until you run `manage.py delayq restore`" in line.message
    assert "3 jobs of the queue default are missing" in delayq("stats")


def test_a_restore_into_a_full_redis_says_so_and_can_be_finished_later(lose_all, redis):
    job = echo.enqueue()
    lose_all()
    redis.fill_up()
    with pytest.raises(CommandError, match="is full"):
        delayq("restore")

    redis.come_back()
    delayq("restore")

    assert listed("ready") == [job]


def test_a_job_that_was_running_and_is_moved_by_id_still_yields_to_its_keys_newer_job(lose_all):
    older = echo.using(key=7).enqueue()
    drain(HandWorker())
    newer = echo.using(key=7, at=hour(1)).enqueue()
    lose_all()
    older.reschedule(at=hour(2))

    delayq("restore")

    assert timers() == {newer.id: hour(1)}


def test_of_two_running_jobs_with_one_key_the_later_comes_back(lose_all):
    for _ in range(2):
        later = echo.using(key=7).enqueue()
        drain(HandWorker())
    lose_all()

    delayq("restore")

    assert listed("ready") == [later]


def test_a_record_that_a_lower_audit_level_left_behind_revives_nothing(configure, lose_all):
    job = echo.using(key=7).enqueue()
    store_events()
    configure(AUDIT="failures")
    job.cancel()
    lose_all()

    assert (NOTHING in delayq("restore"), depths()) == (True, {})


def test_a_connection_to_the_records_that_was_dropped_voids_no_cancel(
    records_on_postgres, postgres_server, configure, lose_all
):
    configure(OUTBOX=["default"])
    echo.using(key=7).enqueue()
    lose_all()
    postgres_server.stop(), postgres_server.start()

    assert echo.by_key(7).cancel() == "applied"
