import asyncio
from contextlib import contextmanager

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import TestCase

from django_delayq import BrokerUnavailable, DelayQError, JobNotFound, get_job, get_queue
from django_delayq.broker import Enqueue, get_store
from django_delayq.core import codec
from tests.broker.looking import depths, drain, ids
from tests.project.tasks import cancel_unpaid, echo
from tests.support.claiming import HandWorker, dead_letter

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("redis_server")]

BEFORE = {"scheduled": 1, "dead": 1}
ENQUEUED = {"scheduled": 1, "ready": 1, "dead": 1}
OPERATIONS = {
    "enqueue": (lambda timer, dead: echo.enqueue(), ENQUEUED),
    "aenqueue": (lambda timer, dead: async_to_sync(echo.aenqueue)(), ENQUEUED),
    "enqueue_many": (lambda timer, dead: echo.enqueue_many([()]), ENQUEUED),
    "apply_async": (lambda timer, dead: echo.apply_async(), ENQUEUED),
    "replace": (lambda timer, dead: echo.using(key=7).enqueue(), {"ready": 1, "dead": 1}),
    "cancel": (lambda timer, dead: timer.cancel(), {"dead": 1}),
    "acancel": (lambda timer, dead: async_to_sync(timer.acancel)(), {"dead": 1}),
    "cancel key": (lambda timer, dead: echo.by_key(7).cancel(), {"dead": 1}),
    "reschedule": (lambda timer, dead: timer.reschedule(delay=0), {"ready": 1, "dead": 1}),
    "reschedule key": (
        lambda timer, dead: echo.by_key(7).reschedule(delay=0),
        {"ready": 1, "dead": 1},
    ),
    "replay": (lambda timer, dead: dead.replay(), {"scheduled": 1, "ready": 1}),
    "replay all": (lambda timer, dead: get_queue().replay(), {"scheduled": 1, "ready": 1}),
    "discard": (lambda timer, dead: dead.discard(), {"scheduled": 1}),
    "discard all": (lambda timer, dead: get_queue().discard(), {"scheduled": 1}),
}


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.mark.parametrize(("operation", "after"), OPERATIONS.values(), ids=OPERATIONS)
def test_an_operation_takes_effect_on_commit_and_on_no_kind_of_rollback(operation, after):
    jobs = echo.using(key=7, delay=60).enqueue(), dead_letter(echo)

    with rolled_back(), transaction.atomic():
        operation(*jobs)
    with transaction.atomic(), rolled_back():
        operation(*jobs)
    assert depths() == BEFORE

    with transaction.atomic():
        with transaction.atomic():
            assert operation(*jobs)
        assert depths() == BEFORE
    assert depths() == after


def test_operations_apply_in_the_order_of_their_calls():
    with transaction.atomic():
        first = echo.using(key=7).enqueue()
        assert echo.by_key(7).cancel() == "pending"
        second = echo.using(key=7, on_conflict="keep").enqueue()
        assert second.reschedule(delay=60) == "pending"

    assert (first.state, second.state) == ("cancelled", "scheduled")


def test_a_job_is_pending_under_its_final_id_until_the_commit():
    with transaction.atomic():
        job = cancel_unpaid.using(key=7).enqueue(7)
        info = get_job(job.id).info()

    assert (info.state, info.attempts, info.key) == ("pending", 0, "7")
    assert (job.state, cancel_unpaid.by_key(7).info().id) == ("scheduled", info.id)


def test_a_job_of_a_rolled_back_savepoint_does_not_exist():
    with transaction.atomic():
        kept = echo.enqueue()
        with rolled_back():
            dropped = echo.enqueue()
        with pytest.raises(JobNotFound, match="never committed"):
            get_job(dropped.id)

    assert dropped.cancel() == "not_found"
    assert ids(drain(HandWorker())) == [kept.id]


def test_result_inside_the_enqueueing_transaction_raises_at_once():
    with transaction.atomic():
        job = echo.enqueue()
        for wait in (job.result, async_to_sync(job.aresult)):
            with pytest.raises(DelayQError, match="would never return"):
                wait()


def test_arguments_changed_after_the_call_do_not_change_the_job():
    basket = ["tea"]
    with transaction.atomic():
        echo.enqueue(basket)
        echo.enqueue_many(call for call in [(basket,)])
        basket.append("cake")

    assert [codec.decode_call(job.payload).args for job in drain(HandWorker())] == [[["tea"]]] * 2


def test_one_bad_call_among_many_sends_none_of_them():
    with transaction.atomic(), pytest.raises(TypeError):
        echo.enqueue_many([()] * 500 + [(1, 2)])

    assert depths() == {}


def test_a_replay_whose_key_is_taken_after_the_call_does_not_fail_the_commit(caplog):
    dead = dead_letter(echo.using(key=7))

    with transaction.atomic():
        dead.replay()
        # As another process would, before this transaction commits.
        rival = Enqueue.of(echo.using(key=7)._options, [("0" * 20, b"[[]]")])
        get_store("default").apply(rival)

    assert dead.state == "dead"
    assert "cannot be replayed" in caplog.text


def test_without_the_outbox_a_redis_that_is_down_at_the_commit_is_an_error(configure, tmp_path):
    configure(URL=f"unix://{tmp_path}/none.sock", OUTBOX=False)

    with pytest.raises(BrokerUnavailable), transaction.atomic():
        echo.enqueue()


def test_with_autocommit_off_a_call_is_refused_rather_than_sent_early():
    transaction.set_autocommit(False)
    try:
        with pytest.raises(DelayQError, match=r"transaction\.atomic"):
            echo.enqueue()
    finally:
        transaction.set_autocommit(True)


def test_another_threads_transaction_holds_nothing_back():
    with transaction.atomic():
        job = asyncio.run(asyncio.to_thread(echo.enqueue))

        assert job.state == "ready"


def test_a_job_stops_being_pending_when_a_users_test_runs_the_commit_hooks():
    with transaction.atomic():
        with TestCase.captureOnCommitCallbacks(execute=True):
            job = echo.enqueue()

        assert job.state == "ready"
        transaction.set_rollback(True)
