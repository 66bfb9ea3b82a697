"""A row is sent from memory only if it has committed, and nothing must go before it."""

import random
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_delayq.broker import get_server
from django_delayq.db.outbox import snapshots, table
from django_delayq.models import Checkpoint
from tests.db.helpers import catch_up, hour, relay_all, timers, unsent, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import store_events

pytestmark = with_databases

on_postgres = pytest.mark.parametrize("each_database", ["postgres"])


@pytest.fixture
def timer(only_database):
    """Enqueues as a process does that has never seen the key."""

    def enqueue(number, key=7, **options):
        snapshots.use_of.cache_clear()
        return echo.using(key=key, at=hour(number), database=only_database, **options).enqueue()

    enqueue(0, key="first").cancel(database=only_database)
    store_events()
    return enqueue


def test_a_checkout_reads_once_and_fetches_no_payload(only_database, timer):
    with (
        CaptureQueriesContext(connections[only_database]) as queries,
        transaction.atomic(only_database),
    ):
        job = timer(1)

    [read] = [query["sql"] for query in queries if query["sql"].startswith("SELECT")]
    assert "body" not in read
    assert timers() == {job.id: hour(1)}


def test_an_unsent_row_of_the_key_goes_first(only_database, timer):
    with unsent(only_database):
        first = timer(1)

    timer(2, on_conflict="keep")

    assert (timers(), relay_all()) == ({first.id: hour(1)}, 0)


def test_anothers_row_does_not_pass_for_one_that_was_rolled_back(only_database, timer):
    with unsent(only_database):
        first = timer(1)
    database = connections[only_database]

    with transaction.atomic(only_database):
        savepoint = database.savepoint()
        timer(2)
        database.savepoint_rollback(savepoint)

    assert timers() == {first.id: hour(1)}


@on_postgres
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_so_does_a_row_that_commits_while_the_callers_transaction_is_open(
    timer, other_postgres, isolation
):
    slow = unsent("postgres")
    with other_postgres():
        slow.__enter__()
        timer(1)

    with transaction.atomic("postgres"):
        connections["postgres"].cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        last = timer(2)
        with other_postgres():
            slow.__exit__(None, None, None)

    assert (timers(), relay_all()) == ({last.id: hour(2)}, 0)


@on_postgres
def test_a_row_that_has_yet_to_commit_holds_nothing_up(timer, other_postgres):
    slow = transaction.atomic("postgres")
    with other_postgres():
        slow.__enter__()
        last = timer(1)

    first = timer(2)
    assert timers() == {first.id: hour(2)}
    with other_postgres():
        slow.__exit__(None, None, None)

    assert (timers(), relay_all()) == ({last.id: hour(1)}, 0)


@on_postgres
def test_of_transactions_that_race_for_a_key_the_last_to_commit_wins(timer):
    keys = range(60)
    orders = Effect.objects.using("postgres")
    ids = [orders.create().pk for _ in keys]

    def race(seed):
        chance = random.Random(seed)
        for key in keys:
            with chance.choice([transaction.atomic, unsent])("postgres"):
                order = orders.select_for_update().get(pk=ids[key])
                order.label = timer(1, key=key).id
                order.save(using="postgres")
        connections.close_all()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(race, range(3)))
    relay_all()

    assert set(timers()) == set(orders.values_list("label", flat=True))


@pytest.mark.parametrize("is_noticed", [False, True])
def test_a_lost_job_is_restored_before_its_key_is_used(redis, timer, is_noticed):
    lost = timer(1)
    store_events()
    redis.flush()
    if is_noticed:
        catch_up()

    timer(2, on_conflict="keep")

    assert timers() == {lost.id: hour(1)}


@pytest.mark.parametrize("is_noticed", [False, True])
def test_after_a_partial_loss_the_row_waits(only_database, redis, timer, is_noticed):
    go_back = redis.snapshot()
    lost = timer(1)
    store_events()
    if is_noticed:
        Checkpoint.objects.update(is_mending=True)
    else:
        go_back()

    assert timer(2, key=8).state == "pending"
    assert set(timers()) <= {lost.id}


def test_a_caller_that_stalls_after_its_read_revives_no_cancelled_job(only_database, redis, timer):
    read = table.checkpoint_if_alone

    def read_and_stall(*arguments):
        checkpoint = read(*arguments)
        assert echo.by_key(7).cancel(database=only_database) == "applied"
        store_events()
        redis.flush()
        return checkpoint

    with patch.object(table, "checkpoint_if_alone", read_and_stall):
        job = timer(1)

    assert (job.state, timers()) == ("cancelled", {})


def test_a_job_that_is_forgotten_before_its_hook_runs_stays_erased(only_database, redis, timer):
    def forget():
        with redis.down():
            assert job.forget(database=only_database) == "pending"
        snapshots.use_of.cache_clear()

    with transaction.atomic(only_database):
        transaction.on_commit(forget, only_database)
        job = echo.using(key=7, database=only_database).enqueue("a secret")

    assert job.state == "cancelled"
    assert "a secret" not in str(redis.client.xrange(get_server().key("default", "events")))
