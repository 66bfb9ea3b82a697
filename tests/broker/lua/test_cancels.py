"""What a cancel does to a job that has started, and to the successors that it enqueues."""

import pytest

from django_delayq.broker import Cancel, Target, get_store
from django_delayq.core.job import EventKind, Settlement
from tests.project.tasks import echo
from tests.support.claiming import enqueue_from

poll = echo.using(key="poll")


def cancels(worker):
    return get_store("default").cancels(worker.owner)


def test_the_owner_is_told_of_a_cancel_until_the_attempt_ends(worker):
    job = echo.enqueue()
    [claimed] = worker.claim()

    job.cancel()
    assert cancels(worker) == {claimed.claim_id: 1}
    job.cancel(interrupt=True)
    job.cancel()
    assert cancels(worker) == {claimed.claim_id: 2}

    assert worker.retry(claimed) == "cancelled"
    assert cancels(worker) == {}


def test_a_job_that_only_loses_its_key_is_not_told_to_stop(worker):
    job = poll.enqueue()
    [claimed] = worker.claim()

    get_store("default").apply(Cancel(Target(claimed.token), winner="other.job"))
    assert (cancels(worker), job.info().cancel_requested) == ({}, False)

    job.cancel()
    assert (cancels(worker), job.info().cancel_requested) == ({claimed.claim_id: 1}, True)


def test_a_task_can_end_its_own_job_as_cancelled(worker):
    echo.enqueue()

    assert worker.settle(Settlement(*worker.claim(), EventKind.CANCELLED)) == "cancelled"


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize("arrives", ["before the cancel", "after it", "after the job's end"])
def test_the_successor_of_a_cancelled_job_is_cancelled_too(worker, arrives, by_key):
    first = poll.enqueue()
    [claimed] = worker.claim()
    if arrives == "before the cancel":
        successor = enqueue_from(claimed, poll)

    (echo.by_key("poll") if by_key else first).cancel()

    if arrives == "after it":
        successor = enqueue_from(claimed, poll)
    worker.succeed(claimed)
    if arrives == "after the job's end":
        successor = enqueue_from(claimed, poll)
    assert (successor.state, worker.claim()) == ("cancelled", [])


def test_a_cancel_reaches_a_successor_that_is_running_already(worker):
    first = poll.enqueue()
    second = enqueue_from(*worker.claim(), poll)
    [claimed] = worker.claim()

    first.cancel()

    assert second.info().cancel_requested
    assert enqueue_from(claimed, poll).state == "cancelled"


def test_cancelling_a_retry_cancels_its_successor(worker):
    first = poll.enqueue()
    [claimed] = worker.claim()
    successor = enqueue_from(claimed, poll.using(delay=60))
    worker.retry(claimed, 30)

    assert first.cancel() == "applied"

    assert successor.state == "cancelled"


def test_a_cancel_spares_a_job_that_other_code_enqueues_with_the_key(worker):
    first = poll.enqueue()
    [claimed] = worker.claim()
    before = poll.enqueue()

    first.cancel()
    assert before.state == "ready"
    assert enqueue_from(claimed, poll).state == "cancelled"
    assert before.state == "ready"

    worker.succeed(claimed)
    assert enqueue_from(*worker.claim(), poll).state == "ready"
