"""Each warning of the overview appears with its fix, and goes when the fix is applied."""

import pytest
from django.db import connection
from django.db.models import F

from django_delayq import get_queue
from django_delayq.core import registry
from django_delayq.db.audit import fingerprints
from django_delayq.models import OutboxRow
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES
from tests.admin.scenery import heartbeat
from tests.db.helpers import delayq, relay_all, unsent
from tests.project.tasks import cancel_unpaid, echo, explode
from tests.support.claiming import dead_letter, declare_task, store_events

pytestmark = pytest.mark.django_db(transaction=True)

HEALTHY = "All queues are healthy."


@pytest.fixture
def overview(operator):
    return lambda: operator.open(QUEUES).text


def test_healthy_queues_say_so_and_point_to_their_dead_letters(overview):
    heartbeat()
    dead_letter(explode)
    echo.enqueue()

    assert f"{HEALTHY} 1 dead letter waits for a decision." in overview()


def test_a_queue_with_work_and_no_worker(overview, clock):
    echo.enqueue()
    cancel_unpaid.enqueue(1)
    due = "“default” has jobs that are due, and no worker. Start one: manage.py runqueue --queues d"
    assert due in overview()
    assert "“orders” has work coming, and no worker." in overview()
    assert "“mail”" not in overview()

    heartbeat(lease=15)
    assert HEALTHY in overview()

    clock.advance(15)
    assert due in overview()


def test_a_resting_worker_counts_until_it_sleeps_through_a_due_job(overview, clock):
    heartbeat(lease=15, rest=300_000)
    echo.using(delay=100).enqueue()

    clock.advance(110)
    assert HEALTHY in overview()

    clock.advance(10)
    assert "“default” has jobs that are due, and no worker has woken up." in overview()

    heartbeat("busy:2")
    assert HEALTHY in overview()


def test_a_queue_that_is_behind_or_paused(overview, clock):
    heartbeat()
    echo.enqueue()
    clock.advance(300)
    assert "“default” is behind: a due job has waited for 5 min." in overview()

    get_queue().pause()
    assert "“default” is paused" in overview()
    assert "behind" not in overview()


def test_an_outbox_backlog(overview):
    with unsent():
        echo.enqueue()
        echo.enqueue()
    assert "backlog" not in overview()

    OutboxRow.objects.update(called=F("called") - 600 * 10**6)
    assert "has a backlog of 2, of which the oldest has waited for 10 min. Start a" in overview()

    relay_all()
    assert "backlog" not in overview()


def test_a_stuck_row(overview):
    with unsent():
        echo.enqueue()
    OutboxRow.objects.update(body="from the future")

    assert "1 row in the outbox of “default” is stuck" in overview()
    assert OutboxRow._meta.db_table in overview()


def test_dropped_audit_events(overview, configure):
    configure(AUDIT_BACKLOG=2, OUTBOX=False)
    for number in range(5):
        echo.enqueue(number)

    assert "has dropped 3 audit events" in overview()
    assert "AUDIT_BACKLOG" in overview()


def test_a_redis_that_has_lost_its_data(overview, redis_server):
    job = echo.using(delay=600).enqueue()
    store_events()
    assert "lost" not in overview()

    redis_server.client.flushall()
    assert "“default” are missing from it. Rebuild them from the database: manage.py" in overview()

    delayq("restore")
    assert "lost" not in overview()
    assert job.state == "scheduled"


@pytest.mark.django_db(transaction=True)
def test_a_copy_of_the_database(overview, redis_server, monkeypatch, configure):
    echo.using(delay=600).enqueue()
    store_events()
    monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
    configure()
    assert "belong to another database, so Redis refuses this one" in overview()

    redis_server.client.flushall()
    configure()
    assert "the jobs it came with do not run" in overview()

    delayq("disown")
    assert "came with" not in overview()


@pytest.mark.parametrize(("policy", "loss"), [("allkeys-lru", "jobs"), ("volatile-ttl", "figures")])
def test_eviction(overview, own_redis, policy, loss):
    server = own_redis("--maxmemory-policy", policy)
    assert f"eviction on ({policy}): when full, it deletes {loss}" in overview()

    server.client.config_set("maxmemory-policy", "noeviction")
    assert "eviction" not in overview()


def test_stored_jobs_whose_task_no_longer_exists(overview, scratch_registry):
    declare_task("old.name", delay=600).enqueue_many([(1,), (2,)])
    del registry._by_name["old.name"]
    assert "holds 2 jobs of “old.name”, a task that no longer exists." in overview()
    assert 'aliases=["old.name"]' in overview()

    declare_task("new.name", aliases=["old.name"])
    assert "no longer exists" not in overview()


def test_a_database_that_is_not_migrated(overview):
    table = OutboxRow._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} RENAME COLUMN sent TO away")
        try:
            text = overview()
        finally:
            cursor.execute(f"ALTER TABLE {table} RENAME COLUMN away TO sent")

    assert "The records or the outbox cannot be read" in text
    assert "Dead letters 0" in text


def test_a_queue_that_is_no_longer_declared_is_shown_while_it_holds_jobs(
    operator, scratch_registry
):
    task = declare_task("send", queue="webhooks")
    dead, ready = dead_letter(task), task.enqueue()
    store_events("webhooks")
    del registry._by_name["send"]
    registry._queues.discard("webhooks")

    assert "“webhooks” holds jobs, but is no longer declared" in operator.open(QUEUES).text
    assert operator.open(DEAD_LETTERS, q=dead.id).shows([dead]) == [dead]
    assert operator.open(JOBS, state="ready").shows([ready]) == [ready]

    operator.open(DEAD_LETTERS).press("Discard all").press("Yes, discard")
    operator.open(JOBS, state="ready").follow("Cancel").press("Yes, cancel it")
    assert "webhooks" not in operator.open(QUEUES).text
