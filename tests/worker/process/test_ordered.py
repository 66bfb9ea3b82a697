"""Real workers keep each group's order through crashes, outages and losses."""

from itertools import groupby

import pytest
from django.db import connections

from django_delayq import JobFailed, Retry
from tests.db.helpers import Mishaps, unsent
from tests.project import troubles
from tests.project.in_order import deliver, wait_for_next
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_record,
    wait_for_result,
    wait_until_replicated,
    wait_until_serving,
)
from tests.worker.process.test_late_callers import NO_ROUNDS
from tests.worker.supervisor.test_relay import UNCHECKED, down

QUEUE = ("--queues", "default")
tenant = deliver.using(group="tenant")


@pytest.fixture(autouse=True)
def _tasks_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.in_order"], LEASE=2)


def order_of(journal):
    """The labels as they began, with the attempts of a job in a row counted once."""
    return [label for label, _ in groupby(journal.labels("entered"))]


def enqueue_with_rising_priority(labels):
    return [tenant.using(priority=label).enqueue(label) for label in labels]


def test_the_head_keeps_its_place_through_retries_crashes_and_isolation(workers, journal):
    workers(2, *QUEUE)
    tenant.enqueue(0, failures=2)
    tenant.using(priority=1).enqueue(1, crashes=2)
    dead = tenant.using(priority=2, retry=Retry(1, backoff=0.05)).enqueue(2, failures=9)

    wait_for_result(*enqueue_with_rising_priority([3]))

    assert journal.labels("entered") == [0, 0, 0, 1, 1, 1, 2, 2, 3]
    assert dead.state == "dead"


def test_the_head_keeps_its_place_when_its_whole_worker_is_killed(manage, journal):
    doomed = manage("runqueue", *QUEUE)
    tenant.enqueue(0, gate="gate")
    later = enqueue_with_rising_priority([1, 2])
    wait_for_entries(journal, "began", 1)
    manage("runqueue", *QUEUE)

    doomed.kill()
    troubles.open_gate("gate")

    wait_for_result(later[-1])
    assert journal.labels("entered") == [0, 0, 1, 2]


def test_jobs_whose_callers_died_or_met_an_outage_are_not_overtaken(manage, journal, redis_server):
    troubles.open_gate("jam")
    manage("runqueue", *QUEUE, environment=NO_ROUNDS)
    wait_until_serving()

    with unsent():
        tenant.enqueue(0)
    wait_for_result(tenant.using(key="keyed").enqueue(1))
    with Mishaps(redis_server.client).down():
        tenant.using(key="keyed").enqueue(2)
    wait_for_result(tenant.enqueue(3))

    assert order_of(journal) == [0, 1, 2, 3]


def test_a_job_waits_while_the_database_that_has_an_earlier_one_is_down(
    manage, journal, configure, postgres_server
):
    configure(OUTBOX=["postgres"], AUDIT="off")
    troubles.open_gate("jam")
    worker = manage("runqueue", *QUEUE, environment=NO_ROUNDS)
    task = tenant.using(database="postgres")
    wait_for_result(task.enqueue(0))
    with unsent("postgres"):
        task.enqueue(1)
    connections["postgres"].close()

    with down(postgres_server):
        last = task.enqueue(2)
        worker.wait_for_output(UNCHECKED)
        wait_for(lambda: last.state == "waiting")

    wait_for_result(last)
    assert order_of(journal) == [0, 1, 2]


def test_after_a_flush_new_jobs_wait_for_the_restore_however_late_it_is(
    manage, journal, configure, redis_server
):
    configure(AUTO_RESTORE=False)
    worker = manage("runqueue", *QUEUE)
    head = tenant.enqueue(0, gate="gate")
    enqueue_with_rising_priority([1, 2])
    wait_for_record(head, "running")

    redis_server.client.flushall()
    [last] = enqueue_with_rising_priority([3])
    troubles.open_gate("gate")
    worker.wait_for_output("Redis has lost all its data")
    wait_for(lambda: redis_server.client.hexists("delayq:{default}:meta", "unsynced"), 30)
    assert order_of(journal) == [0]

    assert manage("delayq", "restore").wait() == 0
    wait_for_result(last)
    assert order_of(journal) == [0, 1, 2, 3]


def test_the_order_survives_a_failover_that_loses_the_last_writes(
    manage, journal, configure, primary, replica
):
    with Proxy(primary.port) as proxy:
        configure(URL=f"{proxy.url}?socket_timeout=1")
        manage("runqueue", *QUEUE)
        tenant.enqueue(0, gate="first")
        wait_for_entries(journal, "began", 1)
        wait_until_replicated(primary, replica)
        replica.client.replicaof("no", "one")

        # The replica hears nothing of these jobs, nor of the end of the first.
        head = tenant.enqueue(1, gate="second")
        enqueue_with_rising_priority([2])
        troubles.open_gate("first")
        wait_for_record(head, "running")
        primary.kill()
        proxy.switch_to(replica.port)
        [last] = enqueue_with_rising_priority([3])
        troubles.open_gate("second")

        wait_for_record(last, "succeeded")
    assert order_of(journal) == [0, 1, 2, 3]


def test_a_burst_runs_a_group_to_its_end_or_to_a_distant_retry(burst, journal):
    with unsent():
        tenant.enqueue(0, failures=1)
    enqueue_with_rising_priority([1, 2])
    stuck = deliver.using(group="stuck")
    stuck.using(retry=Retry(1, backoff=3600)).enqueue("stuck", failures=1)
    held = stuck.enqueue("held")

    burst(*QUEUE)

    assert [label for label in journal.labels("entered") if label != "stuck"] == [0, 0, 1, 2]
    assert held.state == "waiting"


def test_waiting_for_a_later_job_of_the_same_group_is_a_deadlock(manage):
    manage("runqueue", *QUEUE)
    stuck = wait_for_next.using(group="a").enqueue("a")
    free = wait_for_next.using(group="b").enqueue("c")

    assert wait_for_result(free) == "inner"
    with pytest.raises(JobFailed, match=r"Deadlock.*it has ordered=True"):
        wait_for_result(stuck)
