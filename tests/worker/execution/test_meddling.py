import sys

import pytest

from django_delayq import JobFailed, get_queue
from django_delayq.models import JobRecord
from tests.project import meddling
from tests.project.tasks import echo, mark
from tests.support.waiting import wait_for
from tests.worker.helpers import history, wait_for_entries, wait_for_state


def test_a_timeout_leaves_no_logging_lock_behind(manage):
    job = meddling.keep_the_log_locked.using(timeout=0.1).enqueue()

    worker = manage("runqueue")

    worker.wait_for_output(f"{job.id}: attempt 1 failed")


def test_a_task_can_terminate_a_process_that_it_forked(burst):
    jobs = meddling.terminate_a_fork.enqueue_many([()] * 20)

    burst("--threads", "1")

    assert [job.result() for job in jobs] == [-15] * 20


def test_a_task_can_use_a_multiprocessing_pool(burst):
    jobs = meddling.use_a_pool.enqueue_many([(None,), ("fork",), ("spawn",), ("forkserver",)])

    burst("--threads", "1")

    assert [(job.result(), job.attempts) for job in jobs] == [([1, 2, 3], 1)] * 4


@pytest.mark.parametrize("task", [meddling.exit_in_a_fork, meddling.aexit_in_a_fork])
def test_a_fork_that_leaves_its_task_exits_and_runs_no_other_job(burst, journal, task):
    mark.enqueue_many((n,) for n in range(20))
    job = task.enqueue()
    mark.enqueue_many((n,) for n in range(20, 40))

    burst("--threads", "1")

    assert job.result() == 7
    assert sorted(journal.labels()) == list(range(40))


def test_a_blocked_loop_hands_back_new_async_jobs_and_claims_no_more(manage, journal):
    meddling.block_the_loop.enqueue()
    manage("runqueue")
    wait_for_entries(journal, "blocking", 1)

    [job, *_] = meddling.yield_once.enqueue_many([()] * 20)

    wait_for(lambda: JobRecord.objects.filter(pk=job.id, events__kind="returned").exists())
    assert get_queue().stats().ready == 20
    assert job.attempts == 0


def test_a_job_is_not_charged_for_another_that_blocks_the_loop(manage):
    innocent = meddling.yield_once.using(timeout=0.5).enqueue()
    blocker = meddling.block_the_loop.using(timeout=0.5).enqueue()

    worker = manage("runqueue")

    wait_for_state(blocker, "dead", 60)
    assert blocker.info().error.type.endswith("JobTimeout")
    innocent.result(30)
    assert worker.stop() == 0
    assert ("lost", 1) in history(JobRecord.objects.get(pk=innocent.id))


def test_a_task_that_cancels_all_others_strands_none_that_had_not_begun(burst):
    meddling.cancel_all_others.enqueue()
    others = meddling.yield_once.enqueue_many([()] * 3)

    burst()

    assert [(job.state, job.attempts) for job in others] == [("succeeded", 1)] * 3


@pytest.mark.skipif(sys.version_info < (3, 12), reason="asyncio has no eager tasks")
def test_a_task_that_changes_the_task_factory_does_not_affect_later_jobs(workers, journal):
    workers(1)
    meddling.start_tasks_eagerly.enqueue().result(30)

    meddling.never_yield.enqueue().result(10)

    assert len(journal.entries("ran")) == 1


def test_a_raw_begin_counts_as_a_transaction_left_open(burst, each_database):
    job = meddling.begin_by_hand.enqueue(each_database)

    burst()

    with pytest.raises(JobFailed, match="left a transaction open"):
        job.result()


def test_a_task_that_tangles_its_arguments_fails_like_any_other(burst):
    job, following = meddling.tangle_and_fail.enqueue({}), echo.enqueue()

    burst()

    assert (str(job.info().error), job.attempts) == ("ValueError: tangled", 1)
    assert following.attempts == 1
