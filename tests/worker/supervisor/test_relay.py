import signal
from contextlib import contextmanager
from datetime import timedelta

import psutil
import pytest
from django.db import connections, transaction
from django.utils import timezone

from django_delayq.db.outbox import aliases as aliases_module
from django_delayq.models import OutboxInUse
from tests.project.tasks import mark
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    DURABLE,
    wait_for_entries,
    wait_for_result,
    wait_until_drained,
    wait_until_serving,
)

UNCHECKED = "Claiming from default without a look at the outbox"


@contextmanager
def down(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextmanager
def frozen(server):
    parent = psutil.Process(server.process.pid)
    parent.suspend()
    # PostgreSQL has a process for each connection. The frozen parent collects none that ends.
    children = parent.children()
    try:
        for child in children:
            child.suspend()
        yield
    finally:
        for process in (*children, parent):
            process.resume()


def set_timers(due):
    keys = "cancelled", "moved", "replaced", "control"
    return {key: mark.using(key=key, at=due).enqueue(key) for key in keys}


def change_timers():
    """Returns the replacement."""
    assert mark.by_key("cancelled").cancel() == "pending"
    with transaction.atomic("postgres"):
        mark.by_key("moved").reschedule(delay=3600, database="postgres")
    return mark.using(key="replaced", delay=3600, database="mysql").enqueue("replacement")


def assert_only_the_control_ran(timers, replacement, journal):
    assert journal.labels() == ["control"]
    assert {key: timer.state for key, timer in timers.items()} == {
        "cancelled": "cancelled",
        "moved": "scheduled",
        "replaced": "cancelled",
        "control": "succeeded",
    }
    assert replacement.state == "scheduled"


@pytest.mark.quick
def test_a_worker_relays_the_jobs_of_a_producer_that_died_after_its_commit(manage, journal):
    manage("runqueue", "--queues", "default")
    wait_until_serving()

    assert manage("die_before_sending").wait() == -signal.SIGKILL

    wait_until_drained()
    assert sorted(journal.labels()) == sorted(connections)


@pytest.mark.postgres
@pytest.mark.mysql
@pytest.mark.parametrize("outage", [down, frozen])
def test_changes_made_in_an_outage_apply_before_a_worker_claims_overdue_timers(
    manage, own_redis, journal, outage
):
    server = own_redis(*DURABLE)
    manage("runqueue", "--queues", "default")
    wait_until_serving()
    due = timezone.now() + timedelta(seconds=2.5)
    timers = set_timers(due)

    with outage(server):
        replacement = change_timers()
        # Time for the worker to wake and ask, even on a busy machine.
        wait_for(lambda: timezone.now() > due + timedelta(seconds=1))

    timers["control"].result(30)
    wait_until_drained()
    assert_only_the_control_ran(timers, replacement, journal)


@pytest.mark.mysql
def test_a_worker_tells_of_an_outbox_that_its_caller_could_not_even_without_redis(
    manage, own_redis, monkeypatch
):
    server = own_redis(*DURABLE)
    manage("runqueue", "--queues", "default")
    wait_until_serving()
    monkeypatch.setattr(aliases_module, "_register", lambda *aliases: None)

    with down(server):
        mark.using(database="mysql").enqueue("job")

        wait_for(OutboxInUse.objects.filter(database="mysql").exists)


@pytest.mark.postgres
@pytest.mark.mysql
@pytest.mark.parametrize("outage", [down, frozen])
def test_changes_made_in_an_outage_apply_before_a_later_burst_claims(
    burst, own_redis, journal, outage
):
    server = own_redis(*DURABLE)
    timers = set_timers(timezone.now())
    with outage(server):
        replacement = change_timers()

    burst("--queues", "default")

    assert_only_the_control_ran(timers, replacement, journal)


def test_a_full_redis_is_drained_and_gets_the_outboxs_jobs_once_it_has_room(
    manage, own_redis, journal
):
    server = own_redis()
    backlog = mark.enqueue_many((n,) for n in range(100))
    server.client.config_set("maxmemory", 1)
    held = [mark.enqueue(100), mark.using(key="key").enqueue(101)]
    with transaction.atomic():
        held.append(mark.enqueue(102))

    manage("runqueue", "--queues", "default", "-v0")

    for job in backlog:
        wait_for_result(job)
    assert [job.state for job in held] == ["pending"] * 3
    server.client.config_set("maxmemory", 0)
    wait_until_drained()
    assert sorted(journal.labels()) == list(range(103))


@pytest.mark.parametrize("outage", [down, frozen])
def test_a_database_outage_holds_up_a_start_and_a_reconnect_only_for_a_while(
    manage, redis_server, postgres_server, records_on_postgres, journal, configure, outage
):
    # Or these enqueues would wait for the records too.
    configure(AUDIT="failures")
    connections["postgres"].close()
    with outage(postgres_server):
        mark.enqueue("at the start")
        worker = manage("runqueue", "--queues", "default")
        wait_for_entries(journal, "ran", 1)
        warnings = worker.output.count(UNCHECKED)
        assert warnings

        redis_server.client.client_kill_filter(_type="normal")
        mark.enqueue("after the reconnect")

        wait_for_entries(journal, "ran", 2)
        assert worker.output.count(UNCHECKED) > warnings
