"""Jobs wait for a database connection, uncharged, and leave the site its share."""

import time
from contextlib import ExitStack, closing

import pytest
from django.db import OperationalError, connections

from django_delayq import JobFailed, get_queue
from django_delayq.broker import WorkerRegistry, get_server
from tests.project.querying import (
    ahold_connection,
    await_child,
    hold_connection,
    query_from_own_thread,
)
from tests.project.troubles import open_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_result, wait_until_serving

WAITING = "Jobs are waiting for a connection"


@pytest.fixture(autouse=True)
def _tasks_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.querying"])


def with_postgres(**changes):
    databases = {alias: connections[alias].settings_dict for alias in connections}
    return {**databases, "postgres": {**databases["postgres"], **changes}}


def connect(site, alias, count):
    for _ in range(count):
        site.enter_context(closing(connections.create_connection(alias))).ensure_connection()


def wait_until_all_succeed(jobs):
    wait_for(lambda: (stats := get_queue().stats()).ready + stats.running == 0, 90)
    assert {(job.state, job.attempts) for job in jobs} == {("succeeded", 1)}


@pytest.mark.whole_server
@pytest.mark.parametrize("alias", ["postgres", "mysql"])
def test_200_async_jobs_in_two_workers_leave_the_site_room(manage, journal, alias):
    jobs = [ahold_connection.enqueue(alias, "end") for _ in range(200)]
    workers = [manage("runqueue", "--coroutines=101") for _ in range(2)]
    wait_for_entries(journal, "began", 200)
    for worker in workers:
        worker.wait_for_output(WAITING)

    with ExitStack() as site:
        connect(site, alias, 25)
    assert len(journal.entries("connected")) > 20
    wait_until_serving()

    open_gate("end")
    wait_until_all_succeed(jobs)


@pytest.mark.postgres
def test_a_roles_own_limit_counts_too(manage, journal):
    with connections["postgres"].cursor() as cursor:
        cursor.execute("CREATE ROLE tenant LOGIN CONNECTION LIMIT 12 IN ROLE pg_read_all_data")
        try:
            jobs = [hold_connection.enqueue("postgres", "end") for _ in range(12)]
            worker = manage("runqueue", "--threads=12", DATABASES=with_postgres(USER="tenant"))
            worker.wait_for_output(WAITING)

            assert len(journal.entries("connected")) == 4

            open_gate("end")
            wait_until_all_succeed(jobs)
        finally:
            cursor.execute("DROP ROLE tenant")


def test_slow_jobs_wait_for_the_pool_and_leave_the_worker_its_own(
    manage, journal, records_on_postgres
):
    jobs = [hold_connection.enqueue("postgres", "end") for _ in range(8)]
    # As with "pool": True, but for its patience of 30 s.
    pooled = with_postgres(OPTIONS={"pool": {"timeout": 0.5}})
    worker = manage("runqueue", "--threads=9", DATABASES=pooled)
    worker.wait_for_output(WAITING)
    wait_for_entries(journal, "connected", 4)

    assert wait_for_result(query_from_own_thread.enqueue("postgres")) is None
    assert len(journal.entries("connected")) == 5

    open_gate("end")
    wait_until_all_succeed(jobs)


@pytest.mark.postgres
def test_jobs_that_hold_every_connection_get_the_results_that_they_wait_for(manage, journal):
    pooled = with_postgres(OPTIONS={"pool": {"min_size": 1, "max_size": 1}})
    jobs = []
    # Each worker has the children of the other's jobs.
    for queue, other in ("default", "mail"), ("mail", "default"):
        jobs += await_child.using(queue=queue).enqueue_many([("postgres", other, "end")] * 2)
        manage("runqueue", "--queues", queue, DATABASES=pooled)
    wait_for_entries(journal, "began", 4)
    roster = WorkerRegistry(get_server(), "default")
    wait_for(lambda: any("short of connections" in w.stall for w in roster.workers()), 30)

    open_gate("end")

    assert [wait_for_result(job) for job in jobs] == [None] * 4


@pytest.mark.postgres
@pytest.mark.whole_server
def test_a_full_server_costs_a_job_neither_a_retry_nor_its_timeout_and_delays_no_stop(
    manage, journal
):
    first = manage("runqueue", "--grace=0")
    wait_until_serving()
    with ExitStack() as site:
        with pytest.raises(OperationalError, match="too many clients"):
            connect(site, "postgres", 101)
        tasks = hold_connection, ahold_connection
        jobs = [task.using(timeout=2).enqueue("postgres") for task in tasks]
        wait_for_entries(journal, "began", 2)
        time.sleep(2.5)
        assert [job.state for job in jobs] == ["running", "running"]

        assert first.stop() == 0
        assert first.output.count("interrupted") == 2
        second = manage("runqueue")
        # The first worker has left the connections of its own threads free.
        with pytest.raises(OperationalError, match="too many clients"):
            connect(site, "postgres", 101)
        second.wait_for_output(WAITING)

    assert [wait_for_result(job) for job in jobs] == [None, None]


@pytest.mark.postgres
def test_the_timeout_runs_again_once_the_job_has_its_connection(manage):
    job = hold_connection.using(timeout=0.5).enqueue("postgres", "never")
    manage("runqueue", DATABASES=with_postgres(OPTIONS={"pool": True}))

    with pytest.raises(JobFailed, match="JobTimeout"):
        wait_for_result(job)
