"""Jobs that wait in result() either get it, or fail at once with the cause."""

import pytest
from django.conf import settings

from django_delayq import JobFailed
from django_delayq.worker.process import deadlock_detector
from tests.broker.looking import BASE
from tests.project import waiters
from tests.project.troubles import await_gate, open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries

FULL = r"Deadlock: .* fill every worker of the queue '\w+'\. .* using\(after=job\)"


@pytest.fixture(autouse=True)
def _waiters_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.waiters"])


def outcomes(jobs):
    """Each job's result or error, once all have ended."""
    wait_for(lambda: all(job.state in ("succeeded", "dead") for job in jobs), 30)
    return [str(job.info().error or job.result()) for job in jobs]


def assert_deadlock_is_broken(jobs):
    """Those that fail first may make room for the others' jobs."""
    failed = [job for job, outcome in zip(jobs, outcomes(jobs), strict=True) if outcome != "echo"]
    assert failed
    for job in failed:
        with pytest.raises(JobFailed, match=FULL):
            job.result()


def wait_out_the_detector(client):
    """Wait for more checks than it takes to call a deadlock."""
    expiries = set()

    def has_checked_enough():
        expiries.update(client.zrange(BASE + "waiters", 0, -1, withscores=True))
        return len(expiries) > 2 * deadlock_detector._SIGHTINGS

    wait_for(has_checked_enough, 30)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        (waiters.wait_for_echo, []),
        (waiters.wait_for_echo, ["--processes", "2", "--threads", "4"]),
        (waiters.await_echo, ["--coroutines", "8"]),
    ],
)
def test_jobs_that_fill_their_worker_with_waits_fail_with_the_cause(manage, journal, task, flags):
    jobs = task.enqueue_many([()] * 8)

    manage("runqueue", *flags)

    assert_deadlock_is_broken(jobs)


def test_two_full_workers_that_wait_for_each_others_queue_fail_too(manage, journal):
    jobs = []
    for queue, other in ("default", "mail"), ("mail", "default"):
        jobs.append(waiters.wait_for_echo.using(queue=queue).enqueue(other, 600, "gate"))
        manage("runqueue", "--queues", queue, "--threads", "1")
    wait_for_entries(journal, "began", 2)

    open_gate("gate")

    assert_deadlock_is_broken(jobs)


@pytest.mark.postgres
def test_a_job_in_line_for_a_waiters_connection_frees_no_thread(manage, journal):
    jobs = [waiters.wait_for_echo.enqueue(alias="postgres") for _ in range(2)]
    pool = {"pool": {"min_size": 1, "max_size": 1}}
    postgres = {**settings.DATABASES["postgres"], "OPTIONS": pool}

    manage("runqueue", "--threads", "2", DATABASES={**settings.DATABASES, "postgres": postgres})

    assert_deadlock_is_broken(jobs)


def test_a_wait_that_no_free_thread_would_end_fails_with_its_own_cause(manage, journal):
    causes = {
        waiters.wait_for_itself.enqueue(): "it is the job that waits",
        waiters.wait_for_own_dependent.enqueue(): "it runs after job",
        waiters.wait_behind_own_limit.using(group="a").enqueue("a"): "all of its concurrency=1",
        waiters.wait_before_the_commit.enqueue(): "only once this transaction commits",
    }
    other_group = waiters.wait_behind_own_limit.using(group="b").enqueue("c")

    manage("runqueue")

    for outcome, cause in zip(outcomes(causes), causes.values(), strict=True):
        assert cause in outcome
        assert "using(after=job)" in outcome
    assert other_group.result(30) == "inner"


def test_a_blocking_wait_on_the_event_loop_for_an_async_job_fails(manage, journal):
    running = await_gate.enqueue("never opens")
    manage("runqueue")
    wait_for_entries(journal, "began", 1)

    [for_running] = outcomes([waiters.block_the_loop_for_a_result.enqueue(running.id)])

    assert "it waits for this job in turn" in for_running
    assert_deadlock_is_broken([waiters.block_the_loop_for_a_result.enqueue()])


def test_a_full_worker_waits_for_another_that_is_only_busy(manage, journal, redis_server):
    wait_at_gate.enqueue("gate")
    manage("runqueue", "--threads", "1")
    wait_for_entries(journal, "began", 1)
    job = waiters.wait_for_echo.enqueue()
    manage("runqueue", "--threads", "1")
    wait_out_the_detector(redis_server.client)

    open_gate("gate")

    assert job.result(30) == "echo"


@pytest.mark.parametrize(("timeout", "error"), [(2, r"TimeoutError: .* within 2 s"), (60, FULL)])
def test_a_wait_with_a_timeout_makes_room_for_one_with_none(manage, journal, timeout, error):
    timed, endless = waiters.wait_for_echo.enqueue(timeout=timeout), waiters.wait_for_echo.enqueue()

    manage("runqueue", "--threads", "2")

    assert endless.result(30) == "echo"
    with pytest.raises(JobFailed, match=error):
        timed.result(30)


@pytest.mark.parametrize(("threads", "outcome"), [("2", "inner"), ("1", "fill every worker")])
def test_a_wait_for_a_groups_rate_is_a_deadlock_only_without_a_thread(
    manage, journal, threads, outcome
):
    job = waiters.wait_behind_own_rate.using(group="a").enqueue("a")

    manage("runqueue", "--threads", threads)

    assert outcome in outcomes([job])[0]
