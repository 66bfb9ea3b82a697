"""Races between callers, and with a real worker, on each database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import connections, transaction

from django_delayq.broker import Reschedule, Target, get_store
from django_delayq.core.time_values import When
from django_delayq.db import tables
from django_delayq.db import workflows as stored
from tests.project.durable import receive_and_linger
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result, wait_for_state

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _no_other_tasks(redis_server, configure):
    """In place of the folder's fixture, whose test clock has no threads and no commits."""
    configure(IMPORTS=["tests.project.durable"])


@pytest.fixture
def alias(records_on_each_database):
    return tables.records_alias()


def race(alias, call, count):
    """What `call` returns to so many threads that start together, each in a transaction."""
    barrier = threading.Barrier(count)

    def enter(number):
        try:
            connections[alias].ensure_connection()
            barrier.wait(30)
            with transaction.atomic(alias):
                return call(number)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(enter, range(count)))


def test_two_racing_starts_get_one_run(alias):
    for key in range(5):
        start = receive_and_linger.using(key=key)

        first, second = race(alias, lambda _, start=start: start.enqueue(None), 2)

        assert first == second
    assert stored.runs().count() == 5


def test_a_start_that_rolls_back_leaves_the_key_free(alias):
    with transaction.atomic(alias):
        undone = receive_and_linger.using(key=1).enqueue(None)
        transaction.set_rollback(True, alias)

    assert not receive_and_linger.by_key(1).send("paid")
    assert receive_and_linger.using(key=1).enqueue(None) != undone


def test_racing_repeats_of_a_message_are_all_accepted_and_kept_once(alias):
    run = receive_and_linger.using(key=1).enqueue(None)

    assert race(alias, lambda _: run.send("paid", id="event"), 4) == [True] * 4
    assert stored.messages().count() == 1


def test_a_message_wins_if_its_transaction_is_still_open_at_the_timeout(alias, manage):
    run = receive_and_linger.enqueue(3600)
    manage("runqueue", "--queues", "default")
    wait_for_state(run, "waiting")
    stored.entries().update(deadline=1)

    with transaction.atomic(alias):
        assert run.send("paid")
        # Stands in for the timer. No outbox row is written, since SQLite is locked.
        wake = Reschedule(Target(run.id.rpartition(".")[2]), When())
        get_store("default").apply(wake)
        wait_for(lambda: run.attempts > 1, 30)

    assert run.send("end")
    assert wait_for_result(run) is True


def test_a_sender_that_races_the_timeout_is_told_who_won(alias, manage):
    manage("runqueue", "--queues", "default")
    runs, accepted = [], []
    for number in range(12):
        runs.append(run := receive_and_linger.enqueue(number * 0.004))
        wait_for(lambda run=run: run.attempts, 30)
        accepted.append(run.send("paid"))

    assert all(run.send("end") for run in runs)
    assert list(map(wait_for_result, runs)) == accepted


def test_a_sender_is_refused_once_the_timeout_has_won(alias, manage):
    run = receive_and_linger.enqueue(0)
    manage("runqueue", "--queues", "default")
    wait_for_state(run, "waiting")

    assert (run.send("paid"), run.send("end")) == (False, True)
    assert wait_for_result(run) is False


def test_repeated_starts_of_a_held_key_do_not_deadlock(alias):
    start = receive_and_linger.using(key=1)
    run = start.enqueue(None)

    for _ in range(8):
        assert race(alias, lambda _: start.enqueue(None), 3) == [run] * 3


def test_the_first_senders_to_a_run_do_not_deadlock(alias):
    for _ in range(8):
        run = receive_and_linger.enqueue(None)
        assert race(alias, partial(run.send, "paid"), 4) == [True] * 4
