import os
import signal
import time

import pytest
from django.db import connections, transaction

from django_delayq import JobFailed
from tests.project import atomics
from tests.project.atomics import ALIASES, KINDS, WRITERS
from tests.project.models import Effect
from tests.project.tasks import cancel_unpaid
from tests.project.troubles import open_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_result,
    wait_for_state,
    wait_until_drained,
    wait_until_serving,
)

pytestmark = [pytest.mark.postgres, pytest.mark.mysql]

INSERTS_IN_PROGRESS = {
    "postgres": "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'",
    "mysql": "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'INSERT%'",
}


@pytest.fixture(autouse=True)
def _atomics_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.atomics"])


@pytest.fixture
def start_worker(manage):
    return lambda: manage("runqueue", "--queues", "default")


def enqueue(ending="return", *, gate=None, aliases=ALIASES, kinds=KINDS, **options):
    writers = [WRITERS[alias, kind] for alias in aliases for kind in kinds]
    return [writer.using(**options).enqueue(ending, gate) for writer in writers]


def assert_committed_once(jobs, journal):
    """These jobs, and no others, have each left one row and one follow-up job that has run."""
    wait_until_drained()
    rows = [effect.label for alias in ALIASES for effect in Effect.objects.using(alias)]
    follow_ups = [label for label in journal.labels() if label]
    assert sorted(rows) == sorted(follow_ups) == sorted(job.id for job in jobs)


def assert_failed(jobs, reason):
    for job in jobs:
        with pytest.raises(JobFailed, match=reason):
            job.result(30)


def count_waiting_inserts(alias):
    with connections[alias].cursor() as cursor:
        cursor.execute(INSERTS_IN_PROGRESS[alias])
        return cursor.fetchone()[0]


def test_a_kill_after_the_commit_repeats_nothing_and_keeps_the_result(start_worker, journal):
    jobs = enqueue("hook waits")
    start_worker()
    child = wait_for_entries(journal, "began", len(jobs))[0]["pid"]

    os.kill(child, signal.SIGKILL)

    assert [(job.result(30), job.attempts) for job in jobs] == [(1, 2)] * len(jobs)
    assert_committed_once(jobs, journal)


# SQLite has room for one open transaction, so the kinds cannot share a kill.
@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_before_the_commit_leaves_only_the_writes_of_the_rerun(start_worker, journal, kind):
    jobs = enqueue(gate="gate", kinds=[kind])
    start_worker()
    child = wait_for_entries(journal, "wrote", len(jobs))[0]["pid"]

    os.kill(child, signal.SIGKILL)
    open_gate("gate")

    assert [job.result(30) for job in jobs] == [2] * len(jobs)
    assert_committed_once(jobs, journal)


@pytest.mark.whole_server
def test_two_overlapping_attempts_commit_once(start_worker, configure, journal):
    configure(LEASE=2)
    jobs = enqueue(gate="gate", aliases=INSERTS_IN_PROGRESS)
    frozen = start_worker()
    pids = frozen.pid, wait_for_entries(journal, "wrote", len(jobs))[0]["pid"]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        start_worker()
        wait_for(lambda: all(count_waiting_inserts(a) >= 2 for a in INSERTS_IN_PROGRESS), 30)
        # The supervisor stays frozen, or it might interrupt the first attempts before they commit.
        os.kill(pids[1], signal.SIGCONT)
        open_gate("gate")
        outcomes = [(job.result(30), job.attempts) for job in jobs]
    finally:
        # A frozen child would outlive the test, and its locks would block the clean-up.
        for pid in pids:
            os.kill(pid, signal.SIGCONT)

    assert outcomes == [(1, 2)] * len(jobs)
    assert_committed_once(jobs, journal)


def test_an_attempt_that_does_not_succeed_leaves_no_write_and_no_job(start_worker, journal):
    raised, postponed = enqueue("raise"), enqueue("postpone")
    swallowed = enqueue("swallow an ORM error")
    # Only PostgreSQL gives up a whole transaction for an error that Django does not see.
    aborted = enqueue("swallow a raw error", aliases=["postgres"])
    sound = enqueue()

    start_worker()

    wait_for_entries(journal, "wrote", len(raised + postponed + swallowed + aborted + sound))
    assert_failed(raised, "boom")
    assert_failed(swallowed, "transaction rolled back")
    assert_failed(aborted, "transaction is aborted")
    for job in postponed:
        wait_for_state(job, "scheduled")
    assert_committed_once(sound, journal)


@pytest.mark.parametrize("kind", KINDS)
def test_a_timeout_leaves_no_write_and_no_job(start_worker, journal, kind):
    jobs = enqueue(gate="never", kinds=[kind], timeout=2)

    worker = start_worker()

    assert_failed(jobs, "JobTimeout")
    assert len(journal.entries("wrote")) == len(jobs)
    assert_committed_once(enqueue(kinds=[kind]), journal)
    assert "is replaced" not in worker.output


def test_a_timeout_while_waiting_for_the_database_keeps_the_task_from_committing(
    start_worker, records_on_postgres, journal
):
    start_worker()
    wait_until_serving()

    with transaction.atomic():
        jobs = enqueue(aliases=["default"], timeout=0.1, database="postgres")
        for job in jobs:
            wait_for_state(job, "running")
        # Nothing shows that a timeout has passed while its task waits for SQLite's lock.
        time.sleep(1)

    assert_failed(jobs, "JobTimeout")
    assert_committed_once([], journal)


def test_an_on_commit_hook_that_raises_or_times_out_does_not_undo_the_success(
    start_worker, journal
):
    jobs = enqueue("hook raises") + enqueue("hook dawdles", aliases=["postgres"], timeout=2)

    worker = start_worker()

    assert [wait_for_result(job) for job in jobs] == [1] * len(jobs)
    worker.wait_for_output("an on_commit hook raised ValueError", 6)
    assert_committed_once(jobs, journal)


def test_a_plain_enqueue_in_an_async_task_is_refused_with_the_remedy(burst, journal):
    job = atomics.enqueue_without_awaiting.enqueue()

    burst("--queues", "default")

    assert_failed([job], r"such as aenqueue\(\)")
    assert journal.labels() == []


def test_a_tasks_operations_join_its_own_database_unless_they_name_another(burst, journal):
    timer = cancel_unpaid.using(key=7).enqueue(7)
    job = atomics.operate_and_fail.enqueue(7)

    burst("--queues", "default,orders")

    assert_failed([job], "boom")
    assert journal.labels() == ["on another database"]
    assert timer.state == "scheduled"


def test_a_stopped_database_costs_its_jobs_no_retry_and_stops_no_other(
    start_worker, postgres_server, journal
):
    worker = start_worker()
    wait_until_serving()
    connections["postgres"].close()
    postgres_server.stop()
    try:
        held_up = enqueue(aliases=["postgres"])
        for job in held_up:
            worker.wait_for_output(f"{job.id} cannot begin its transaction")
        others = enqueue(aliases=["default", "mysql"])
        assert [job.result(30) for job in others] == [1] * len(others)
    finally:
        postgres_server.start()

    for job in held_up:
        job.result(60)
    assert_committed_once(held_up + others, journal)
