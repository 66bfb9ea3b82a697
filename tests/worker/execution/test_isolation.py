import pytest
from django.contrib.auth.models import Group
from django.db import connections

from django_delayq import JobFailed
from tests.project import troubles
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_record, wait_for_result


def other_backends():
    with connections["postgres"].cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity "
            "WHERE datname = current_database() AND backend_type = 'client backend' "
            "AND pid <> pg_backend_pid()"
        )
        return [pid for (pid,) in cursor.fetchall()]


@pytest.mark.parametrize(
    ("litter", "look"),
    [(troubles.litter, troubles.look_around), (troubles.alitter, troubles.alook_around)],
)
def test_a_task_sees_no_language_time_zone_or_variable_of_the_one_before(burst, litter, look):
    first, second = litter.enqueue(), look.enqueue()

    burst("--threads", "1", "--coroutines", "1")

    assert first.info().error.message == "['de', 'Australia/Sydney', 'acme']"
    assert second.result() == ["en-us", "UTC", None]


def test_a_dropped_database_connection_fails_no_job_and_no_record(manage, records_on_postgres):
    manage("runqueue", "--threads", "1")
    first = troubles.backend_pid.enqueue()
    wait_for_record(first, "succeeded")
    dropped = other_backends()
    assert first.result() in dropped

    with connections["postgres"].cursor() as cursor:
        for pid in dropped:
            cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
    second = troubles.backend_pid.enqueue()

    assert second.result(30) not in dropped
    assert wait_for_record(second, "succeeded").attempts == 1


@pytest.mark.postgres
def test_a_connection_serves_back_to_back_jobs_and_is_closed_when_idle(manage):
    jobs = troubles.backend_pid.enqueue_many([()] * 5)
    manage("runqueue", "--threads", "1")

    [pid] = {wait_for_result(job) for job in jobs}

    wait_for(lambda: pid not in other_backends(), 30)


@pytest.mark.postgres
def test_an_async_task_leaves_no_connection_behind(manage):
    manage("runqueue")

    pids = {wait_for_result(job) for job in troubles.abackend_pid.enqueue_many([()] * 10)}

    wait_for(lambda: not pids.intersection(other_backends()))


def test_a_transaction_left_open_fails_its_job_and_not_the_next(burst):
    careless = troubles.create_group.enqueue("rolled back", leave_transaction_open=True)
    troubles.create_group.enqueue("committed")

    burst("--threads", "1")

    with pytest.raises(JobFailed, match="left a transaction open"):
        careless.result()
    assert [group.name for group in Group.objects.all()] == ["committed"]


def test_the_query_log_starts_empty_for_each_job(burst):
    jobs = troubles.count_logged_queries.enqueue_many([()] * 3)

    burst("--threads", "1", DEBUG=True)

    assert [job.result() for job in jobs] == [1, 1, 1]


def test_async_tasks_overlap_beyond_the_threads_up_to_their_own_limit(manage, journal):
    jobs = troubles.await_gate.enqueue_many(("gate", n) for n in range(30))
    manage("runqueue", "--threads", "2", "--coroutines", "20")

    wait_for_entries(journal, "began", 20)

    assert [job.state for job in jobs[20:]] == ["ready"] * 10
    troubles.open_gate("gate")
    assert [job.result(30) for job in jobs] == list(range(30))


def test_processes_times_threads_jobs_run_at_once(manage, journal):
    jobs = troubles.wait_at_gate.enqueue_many(("gate", n) for n in range(8))
    manage("runqueue", "--processes", "2", "--threads", "3")

    began = wait_for_entries(journal, "began", 6)

    assert len({entry["pid"] for entry in began}) == 2
    assert [job.state for job in jobs[6:]] == ["ready"] * 2


def test_an_async_function_under_a_plain_decorator_is_awaited(burst):
    job = troubles.async_in_disguise.enqueue("awaited")

    burst()

    assert job.result() == "awaited"
