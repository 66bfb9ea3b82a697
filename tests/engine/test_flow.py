"""Limits, dependencies, ticks and pauses through transactions, outages and lost data."""

import logging
import threading
from unittest.mock import Mock, patch

import pytest
from django.db import OperationalError, connections, transaction

from django_delayq import CurrentJob, JobNotFound, RetryAfter, get_queue
from django_delayq.broker import event_stream, get_store
from django_delayq.core.ids import new_token
from django_delayq.core.job import State
from django_delayq.db.tables import records_alias
from django_delayq.engine import pauses
from django_delayq.engine.dependencies import resolver
from django_delayq.exceptions import DelayQError
from django_delayq.models import JobRecord, Pause
from django_delayq.worker.runtime import deadline
from tests.broker.looking import depths, ids, lasting_keys
from tests.db.helpers import catch_up, delayq, hour, relay_all, unsent, with_databases
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, declare_task, do_chores, store_events
from tests.support.waiting import wait_for

pytestmark = with_databases


def do_chores_until(condition, *queues):
    """Returns the ids of the dead letters that they made."""
    deaths = []
    wait_for(lambda: deaths.extend(do_chores(*queues)) or condition())
    return deaths


@pytest.fixture(params=["everything", "the last writes"])
def lose(request, redis):
    """Redis loses what happens from here on, and it is put back."""
    echo.enqueue().cancel()
    store_events()
    go_back = redis.flush if request.param == "everything" else redis.snapshot()

    def lose():
        store_events()
        go_back()
        delayq("restore") if request.param == "everything" else catch_up()

    return lose


@pytest.mark.parametrize("audit", ["all", "off"])
def test_a_chain_made_in_one_transaction_runs_even_if_nothing_keeps_results(
    configure, each_database, audit
):
    configure(AUDIT=audit)
    task, worker = declare_task(keep_result=0).using(database=each_database), HandWorker()
    with transaction.atomic(each_database):
        first = task.enqueue()
        second = task.using(after=first).enqueue()
        assert second.state == "pending"

    worker.succeed(*worker.claim(5), "first")
    do_chores()

    [claimed] = worker.claim(5)
    assert (claimed.id, CurrentJob(claimed).results()) == (second.id, ["first"])


def test_a_dependent_that_is_rolled_back_leaves_nothing_for_good(redis):
    first, worker = echo.enqueue(), HandWorker()
    with transaction.atomic():
        echo.using(after=[first, echo.enqueue()]).enqueue()
        transaction.set_rollback(True)

    assert ids(worker.run_all()) == [first.id]
    do_chores()
    store_events()

    assert (depths(), lasting_keys(redis.client)) == ({}, set())


def test_a_prerequisite_that_was_rolled_back_is_an_error_that_spares_the_transaction(each_database):
    task = echo.using(database=each_database)
    with transaction.atomic(each_database):
        with transaction.atomic(each_database):
            gone = task.enqueue()
            transaction.set_rollback(True, each_database)
        with pytest.raises(JobNotFound, match="never committed"):
            task.using(after=gone).enqueue()
        kept = task.enqueue()

    assert (kept.state, depths()) == ("ready", {"ready": 1})


@pytest.mark.parametrize("recorded", [True, False])
def test_prerequisites_that_redis_has_forgotten_are_found_in_the_audit_trail(recorded):
    parts, worker = declare_task(keep_result=0).enqueue_many([()] * 600), HandWorker()
    for number in range(600):
        worker.succeed(*worker.claim(), number)
    if recorded:
        store_events()

    echo.using(after=parts).enqueue()
    do_chores()

    assert CurrentJob(*worker.claim()).results() == list(range(600))


def test_a_prerequisite_in_the_outbox_is_sent_although_its_queue_has_no_worker():
    with unsent():
        first = mark_mail.enqueue("x")
    dependent = echo.using(after=first).enqueue()

    do_chores()

    assert (first.state, dependent.state) == ("ready", "waiting")
    HandWorker("mail").run_all()
    do_chores("mail")
    assert dependent.state == "ready"


def test_an_id_that_could_not_be_checked_and_never_resolves_makes_a_dead_letter(configure, redis):
    configure(LEASE=0.5)
    missing = f"mail.{new_token()}"
    with redis.down():
        dependent = echo.using(after=missing).enqueue()
    relay_all()

    assert do_chores_until(lambda: dependent.state == "dead") == [dependent.id]

    error = dependent.info().error
    assert (error.type.rpartition(".")[2], missing in error.message) == (
        "UnknownPrerequisite",
        True,
    )
    assert (dependent.replay(), dependent.state) == ("applied", "waiting")


@pytest.mark.postgres
def test_a_prerequisite_may_commit_after_its_dependent():
    worker = HandWorker()
    with transaction.atomic("postgres"):
        first = echo.using(database="postgres").enqueue()
        dependent = echo.using(after=first).enqueue()
        elsewhere = threading.Thread(target=do_chores)
        elsewhere.start()
        elsewhere.join()

    assert ids(worker.run_all()) == [first.id]
    assert do_chores_until(lambda: dependent.state == "ready") == []


def test_no_id_is_refused_while_too_many_events_await_storing_to_search_them(monkeypatch):
    first, worker = declare_task(keep_result=0).enqueue(), HandWorker()
    worker.run_all()
    echo.using(at=hour(1)).enqueue_many([()] * 1000)
    monkeypatch.setattr(event_stream, "_MAX_SEARCH_STEPS", 1)

    dependent = echo.using(after=first).enqueue()
    store_events()

    assert do_chores_until(lambda: dependent.state == "ready") == []


@pytest.mark.postgres
def test_an_outbox_that_cannot_be_read_is_no_proof_that_a_job_does_not_exist(configure):
    configure(LEASE=0.5)
    with unsent("postgres"):
        first = echo.using(database="postgres").enqueue()

    with connections["postgres"].execute_wrapper(Mock(side_effect=OperationalError("down"))):
        dependent = echo.using(after=first).enqueue()
        until = get_store("default").now() + 1200
        assert do_chores_until(lambda: get_store("default").now() > until) == []

    assert dependent.state == "waiting"


def test_a_database_that_hangs_holds_up_only_the_dependents_that_need_it(monkeypatch):
    forgotten, worker = declare_task(keep_result=0).enqueue(), HandWorker()
    worker.run_all()
    stuck = echo.using(after=forgotten).enqueue()
    free = echo.using(after=echo.enqueue()).enqueue()
    worker.run_all()
    monkeypatch.setattr(deadline, "_TIMEOUT", 0.01)
    answers = threading.Event()

    with (
        patch(
            "django_delayq.engine.dependencies.prerequisites.find_jobs",
            lambda *_: answers.wait(30),
        ),
        pytest.raises(DelayQError, match="does not answer"),
    ):
        resolver.do_chores("default", print, deadline.DeadlineCaller("test").call_with_deadline)
    answers.set()

    assert (stuck.state, free.state) == ("waiting", "ready")
    do_chores_until(lambda: stuck.state == "ready")


def test_the_reason_for_a_cancel_is_in_the_dependents_record_at_either_audit_level(configure):
    configure(AUDIT="failures")
    first = echo.enqueue()
    dependent = echo.using(after=first).enqueue("arguments")
    first.cancel()
    do_chores()
    store_events()

    record = JobRecord.objects.get()
    assert (record.pk, record.state) == (dependent.id, "cancelled")
    assert f"prerequisite {first.id} ended cancelled" in record.error
    assert "arguments" in record.payload


def test_a_job_with_every_option_is_the_same_after_an_outage_and_a_loss(redis, lose):
    task, worker = declare_task(rate_limit="1/h", concurrency=1), HandWorker(lease=0.001)
    options = {"key": "k", "group": "g", "priority": 7, "expires": 60, "max_wait": 10**10}
    with redis.down(), transaction.atomic():
        first = echo.enqueue()
        job = task.using(after=first, at=hour(1), **options).enqueue()
    relay_all()
    do_chores()
    [before] = get_store("default").jobs(State.WAITING)

    lose()

    [after] = get_store("default").jobs(State.WAITING)
    assert (after.due, after.priority, after.payload) == (before.due, 7, before.payload)
    assert after.extras == before.extras | {
        "waits": after.extras["waits"],
        "troubled": 1,
        "audit": 2,
    }
    worker.succeed(*worker.claim(5), "paid")
    do_chores()
    assert task.by_key("k").state == "scheduled"
    assert task.by_key("k").reschedule(delay=0) == "applied"
    task.enqueue()
    [claimed] = worker.claim(5)
    assert (claimed.id, CurrentJob(claimed).results()) == (job.id, ["paid"])


def test_dependents_go_on_from_any_point_after_a_loss(lose):
    worker = HandWorker()
    done, open_ = echo.enqueue(), echo.using(at=hour(1)).enqueue()
    half_way, unblocked = (
        echo.using(after=[done, open_]).enqueue(),
        echo.using(after=done).enqueue(),
    )
    worker.succeed(*worker.claim(), "done")
    do_chores()

    lose()

    do_chores()
    [claimed] = worker.claim(5)
    assert (claimed.id, CurrentJob(claimed).results()) == (unblocked.id, ["done"])
    open_.reschedule(delay=0)
    worker.succeed(*worker.claim(), "open")
    do_chores()
    [claimed] = worker.claim(5)
    assert (claimed.id, CurrentJob(claimed).results()) == (half_way.id, ["done", "open"])


def test_a_dependent_whose_end_was_lost_leaves_nothing_behind(redis):
    echo.using(after=echo.enqueue()).enqueue()
    do_chores()
    store_events()
    go_back = redis.snapshot()
    for _ in range(2):
        assert len(HandWorker().run_all()) == 1
        do_chores()
    store_events()
    go_back()

    catch_up()
    do_chores()

    assert (depths(), lasting_keys(redis.client)) == ({}, set())


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("had_started", [True, False])
@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_dependent_waits_again_for_a_success_that_was_lost(
    redis, is_recorded, had_started, is_repeated
):
    dependent = echo.using(after=(first := mark_mail.enqueue("x"))).enqueue()
    if is_recorded:
        store_events("mail")
    HandWorker("mail").run_all()
    do_chores()
    if had_started:
        assert HandWorker().claim()
    store_events()
    redis.flush()
    delayq("restore")
    do_chores()
    assert (dependent.state, HandWorker().claim()) == ("waiting", [])

    if is_repeated:
        (mail := HandWorker("mail")).succeed(*mail.claim(), "again")
        do_chores("mail", "default")
        assert CurrentJob(*HandWorker().claim()).results() == ["again"]
    else:
        first.cancel()
        do_chores("mail", "default")
        assert dependent.state == "cancelled"


def test_reading_a_result_that_was_lost_postpones_the_job_until_it_is_made_again(redis):
    echo.using(after=mark_mail.enqueue("x")).enqueue()
    store_events("mail")
    HandWorker("mail").run_all()
    do_chores()
    job = CurrentJob(*HandWorker().claim())
    store_events()
    redis.flush()
    delayq("restore")

    with pytest.raises(RetryAfter):
        job.results()

    (mail := HandWorker("mail")).succeed(*mail.claim(), "again")
    assert job.results() == ["again"]


def test_a_new_dependent_of_a_lost_job_waits_for_the_restore(configure, redis):
    configure(LEASE=0.5)
    first = echo.enqueue()
    store_events()
    redis.flush()
    dependent = echo.using(after=first).enqueue()
    until = get_store("default").now() + 1200
    assert do_chores_until(lambda: get_store("default").now() > until) == []

    delayq("restore")
    HandWorker().run_all()

    do_chores_until(lambda: dependent.state == "ready")


def test_a_slot_that_was_held_at_a_loss_is_free_a_lease_after_it(lose):
    jobs, worker = declare_task(concurrency=1).using(group=1).enqueue_many([()] * 3), HandWorker()
    worker.claim()

    lose()

    assert HandWorker().claim() == []
    assert ids(wait_for(HandWorker(lease=0.001).run_all)) == ids(jobs)


def test_a_slot_whose_release_was_lost_is_released_again(redis):
    jobs, worker = declare_task(concurrency=1).enqueue_many([()] * 2), HandWorker()
    [claimed] = worker.claim(5)
    store_events()
    go_back = redis.snapshot()
    worker.succeed(claimed)
    store_events()
    go_back()

    catch_up()

    assert ids(wait_for(HandWorker(lease=0.001).claim)) == [jobs[1].id]


def test_an_expiry_that_was_lost_is_made_good(redis):
    job = echo.using(expires=0.001).enqueue()
    store_events()
    go_back = redis.snapshot()
    get_queue().pause()
    wait_for(lambda: HandWorker().claims.exchange(1).expired)
    store_events()
    go_back()

    catch_up()

    assert (depths(), job.state) == ({}, "expired")


def test_the_wait_of_a_debounce_counts_from_the_call_through_the_outbox(redis):
    debounced = echo.using(key="k", delay=3600, max_wait=60)
    with redis.down():
        debounced.enqueue()
        latest = get_store("default").now() + 60_000
    wait_for(lambda: get_store("default").now() > latest - 59_700)

    assert debounced.enqueue().due_at.timestamp() * 1000 < latest + 250


def test_time_in_the_outbox_counts_towards_an_expiry(redis):
    with redis.down():
        job = echo.using(expires=0.05).enqueue()
    over = get_store("default").now() + 300
    wait_for(lambda: get_store("default").now() > over)

    relay_all()

    assert (HandWorker().claim(), job.state) == ([], "expired")


@pytest.mark.parametrize("resumed", [False, True])
def test_the_last_word_on_a_pause_survives_a_loss(records_on_each_database, lose, resumed):
    get_queue().pause()
    if resumed:
        get_queue().resume()

    lose()

    assert get_queue().stats().paused is not resumed


def test_after_a_total_loss_only_a_restore_pauses_the_queue_again(redis):
    get_queue().pause()
    redis.flush()

    catch_up()
    assert "would restore its pause" in delayq("restore", "--dry-run")
    assert not get_queue().stats().paused
    assert "default: restored its pause" in delayq("restore")


def test_a_pause_outlives_its_transactions_rollback_and_then_a_flush(
    records_on_each_database, redis
):
    with transaction.atomic(records_alias()):
        get_queue().pause()
        transaction.set_rollback(True, records_alias())
    wait_for(Pause.objects.exists)
    redis.flush()

    delayq("restore")

    assert get_queue().stats().paused


def test_a_pause_holds_at_once_in_a_transaction_and_without_the_database(caplog):
    with transaction.atomic(), patch.object(pauses, "_store", side_effect=OperationalError("down")):
        get_queue().pause()
        assert get_queue().stats().paused
        wait_for(lambda: caplog.records)

    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "is paused, but the database has no note" in record.getMessage()


def test_an_older_note_does_not_undo_a_resume():
    get_queue().pause()
    with patch.object(pauses, "_store"):
        get_queue().resume()

    catch_up()

    assert not get_queue().stats().paused
