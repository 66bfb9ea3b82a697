"""Redis goes back in time, as in a failover, and is put right without a command."""

from unittest.mock import Mock, patch

import pytest
from django.db import transaction

from django_delayq.broker import EventStream, get_server
from django_delayq.broker.event_stream import BATCH_SIZE
from django_delayq.db.audit import consumer
from django_delayq.db.outbox import restore_steps
from django_delayq.db.outbox.relay import Relayed
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.models import Checkpoint, JobRecord, LostJob
from django_delayq.worker.process import claim_barrier
from tests.broker.looking import depths, drain, ids, listed
from tests.db.helpers import catch_up, delayq, hour, rows, timers, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = with_databases


def timer(key, number=1):
    return echo.using(key=key, at=hour(number)).enqueue()


@pytest.mark.parametrize("recorded", [True, False])
def test_lost_enqueues_cancels_and_moves_are_made_good(records_on_each_database, redis, recorded):
    _, moved, _, untouched = (timer(key) for key in "abcd")
    store_events()
    go_back = redis.snapshot()
    echo.by_key("a").cancel(), moved.reschedule(at=hour(2))
    replacement, new = timer("c", 3), timer("e", 4)
    with transaction.atomic():
        committed = echo.using(at=hour(5)).enqueue()
    if recorded:
        store_events()
    go_back()

    catch_up()

    due = {moved: 2, replacement: 3, untouched: 1, new: 4, committed: 5}
    assert timers() == {job.id: hour(number) for job, number in due.items()}
    store_events()
    assert (rows(), LostJob.objects.count()) == (0, 0)
    assert set(JobRecord.objects.filter(state="scheduled").values_list("pk", "due_at")) == set(
        timers().items()
    )


def test_jobs_whose_end_was_lost_do_not_run_again(redis, caplog):
    discarded, replayed = dead_letter(echo), dead_letter(echo)
    succeeded, dead = echo.enqueue(), echo.enqueue()
    store_events()
    go_back, worker = redis.snapshot(), HandWorker()
    first, second = worker.claim(2)
    worker.succeed(first, 42), worker.bury(second), discarded.discard(), replayed.replay()
    store_events()
    go_back()

    catch_up()

    assert (succeeded.result(0), listed("dead"), listed("ready")) == (42, [dead], [replayed])
    assert (str(dead.info().error), discarded.state) == ("ValueError: boom", "discarded")
    assert "lost its last writes to the queue default" in caplog.text


def test_callers_wait_in_the_outbox_rather_than_act_on_a_job_that_should_be_gone(redis):
    timer(7)
    store_events()
    go_back = redis.snapshot()
    echo.by_key(7).cancel()
    store_events()
    go_back()

    job = echo.using(key=7, at=hour(2), on_conflict="keep").enqueue()
    assert job.state == "pending"
    store_events()
    assert job.reschedule(at=hour(3)) == "pending"
    catch_up()

    assert timers() == {job.id: hour(3)}


def test_new_writes_do_not_hide_that_older_ones_are_lost(redis):
    store_events()
    go_back = redis.snapshot()
    job = timer(7)
    store_events()
    go_back()
    echo.enqueue_many([()] * 100)

    catch_up()

    assert timers() == {job.id: hour(1)}


def test_what_redis_has_beyond_the_records_is_not_undone(redis):
    moved, cancelled = timer("a"), timer("b")
    stream = EventStream(get_server(), "default")
    standing, batch = consumer._next_batch(stream)
    moved.reschedule(at=hour(2)), cancelled.cancel()
    # The events survive, while the note that they were handed out does not.
    redis.client.hdel("delayq:{default}:meta", "offered", "offered_names")
    redis.client.delete("delayq:{default}:auditor", *redis.client.scan_iter("*:finished:*"))
    consumer._store_batch(standing, batch)

    catch_up()

    assert timers() == {moved.id: hour(2)}


@pytest.mark.parametrize("loss", ["flush", "setback"])
def test_a_batch_that_is_stored_after_its_loss_undoes_no_later_cancel_or_move(redis, loss):
    store_events()
    cancelled, moved = echo.using(key="a").enqueue(), echo.using(key="b").enqueue()
    lose, worker = redis.flush if loss == "flush" else redis.snapshot(), HandWorker()
    for claimed in worker.claim(2):
        worker.retry(claimed, delay=60)
    standing, batch = consumer._next_batch(EventStream(get_server(), "default"))
    lose()
    assert cancelled.cancel() == moved.reschedule(at=hour(2)) == "applied"
    redis.client.delete(*redis.client.scan_iter("*:finished:*"))
    consumer._store_batch(standing, batch)

    delayq("restore")

    assert (timers(), cancelled.state) == ({moved.id: hour(2)}, "cancelled")


@pytest.mark.usefixtures("records_on_postgres")
def test_a_move_outranks_a_full_batch_of_its_own_jobs_lost_events(redis):
    job = echo.enqueue()
    store_events()
    go_back, worker = redis.snapshot(), HandWorker()
    for _ in range(BATCH_SIZE // 2):
        worker.retry(*worker.claim())
    standing, batch = consumer._next_batch(EventStream(get_server(), "default"))
    go_back()
    assert batch.is_full
    assert job.reschedule(at=hour(2)) == "applied"
    consumer._store_batch(standing, batch)

    catch_up()

    assert (worker.claim(), timers()) == ([], {job.id: hour(2)})


def test_a_setback_restores_nothing_that_an_earlier_flush_took(redis):
    flushed = timer("flushed")
    store_events()
    redis.flush()
    store_events()
    go_back = redis.snapshot()
    recent = timer("recent")
    store_events()
    go_back()

    catch_up()
    assert list(timers()) == [recent.id]

    delayq("restore")
    assert list(timers()) == [flushed.id, recent.id]


def test_a_backup_from_before_a_flush_brings_back_no_cancelled_job(redis):
    _, moved = timer("a"), timer("b")
    store_events()
    go_back = redis.snapshot()
    redis.flush()
    echo.by_key("a").cancel(), moved.reschedule(at=hour(2))
    store_events()
    go_back()

    catch_up()

    assert timers() == {moved.id: hour(2)}


def test_a_database_that_went_back_harms_no_job(redis, caplog):
    store_events()
    earlier = Checkpoint.objects.get()
    jobs = [echo.using(key=7).enqueue()]
    store_events()
    earlier.save()
    jobs.append(echo.using(key=8).enqueue())

    catch_up()

    assert ids(drain(HandWorker())) == ids(jobs)
    assert "gone back in time" in caplog.text
    assert depths() == {"running": 2}


def test_a_job_that_armed_its_key_again_while_running_keeps_its_successor(redis):
    first = echo.using(key=7).enqueue()
    store_events()
    go_back = redis.snapshot()
    drain(HandWorker())
    successor = timer(7)
    store_events()
    go_back()

    catch_up()

    assert (timers(), first.info().superseded_by) == ({successor.id: hour(1)}, successor.id)


def test_an_auditor_at_work_does_not_keep_a_large_setback_from_being_mended(redis):
    store_events()
    go_back = redis.snapshot()
    jobs = echo.enqueue_many([()] * 1500)
    store_events()
    go_back()
    stream, put_back = EventStream(get_server(), "default"), restore_steps.steps

    def audit_meanwhile(records):
        store_events()
        return put_back(records)

    with patch.object(restore_steps, "steps", audit_meanwhile):
        restore_queue(stream, urgent_only=True)

    assert ids(drain(HandWorker())) == ids(jobs)


def test_no_claim_is_cleared_while_an_auditor_stores_a_cancel_that_redis_has_lost(redis):
    job = echo.using(key=7).enqueue()
    store_events()
    go_back = redis.snapshot()
    job.cancel()
    standing, batch = consumer._next_batch(EventStream(get_server(), "default"))
    go_back()

    def store_late(*arguments, **options):
        consumer._store_batch(standing, batch)
        return Relayed()

    with patch.object(claim_barrier, "relay", store_late):
        assert not claim_barrier.ClaimBarrier(Mock(burst=False), get_server(), Mock())._catch_up(
            "default"
        )
