import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_delayq.broker import Leases, get_server
from django_delayq.worker.execution import outcomes
from tests.broker.looking import depths, drain, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter


@pytest.fixture(params=["timer", "due timer", "immediate", "retry", "replayed", "suspect"])
def unstarted(request, worker, clock):
    """A job with the key 7, in each of the places where one can wait."""
    keyed = echo.using(key=7)
    if request.param == "replayed":
        job = dead_letter(keyed)
        job.replay()
        return job
    job = keyed.using(delay=10 if "timer" in request.param else 0).enqueue()
    if request.param == "due timer":
        clock.advance(10)
    elif request.param == "retry":
        worker.retry(*worker.claim(), delay=10)
    elif request.param == "suspect":
        for _ in range(2):
            Leases(get_server(), "default").settle([outcomes.lost(*worker.claim(), "killed")])
    return job


@pytest.fixture(params=["by id", "by key"])
def handle(request, unstarted):
    return unstarted if request.param == "by id" else echo.by_key(7)


def everything_due():
    return ids(drain(HandWorker()) + drain(HandWorker(isolated=True)))


def test_a_cancelled_job_never_starts(unstarted, handle, clock):
    assert handle.cancel() == "applied"

    assert (unstarted.state, depths()) == ("cancelled", {})
    assert (handle.cancel(), handle.reschedule(delay=0)) == ("not_found", "not_found")
    clock.advance(3600)
    assert everything_due() == []


def test_a_job_moved_later_runs_once_at_the_new_time(unstarted, handle, clock):
    assert handle.reschedule(delay=60) == "applied"

    assert depths() == {"scheduled": 1}
    clock.advance(59.999)
    assert everything_due() == []
    clock.advance(0.001)
    assert everything_due() == [unstarted.id]


def test_a_job_moved_to_now_runs_once(unstarted, handle, clock):
    other = echo.enqueue()

    assert [handle.reschedule(delay=0) for _ in range(3)] == ["applied"] * 3

    assert depths() == {"ready": 2}
    clock.advance(3600)
    assert everything_due() == [other.id, unstarted.id]


def test_cancelling_in_the_middle_leaves_the_others_in_order(worker):
    jobs = echo.enqueue_many([()] * 9)

    for job in jobs[::2]:
        job.cancel()

    assert depths() == {"ready": 4}
    assert ids(drain(worker)) == ids(jobs[1::2])


@pytest.mark.parametrize(
    ("end", "state"), [("succeed", "succeeded"), ("retry", "cancelled"), ("bury", "cancelled")]
)
def test_a_running_job_finishes_its_attempt_and_does_not_come_back(worker, end, state):
    job = echo.enqueue()
    [running] = worker.claim()

    assert (job.reschedule(delay=60), job.cancel(), job.cancel()) == ("running",) * 3
    assert job.state == "running"

    assert getattr(worker, end)(running) == state
    assert depths() == {}


def test_a_dead_letter_is_neither_cancelled_nor_moved():
    job = dead_letter(echo)

    assert (job.cancel(), job.reschedule(delay=0), job.state) == ("not_found", "not_found", "dead")


def test_applied_always_means_that_the_job_never_starts(worker, in_process):
    start = threading.Barrier(2)

    def at_once(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(2) as pool:
        for turn in range(50 if in_process else 1000):
            job = echo.enqueue()
            # Swapping them gives each side the head start in half of the turns.
            step = 1 if turn % 2 else -1
            outcome, claimed = list(pool.map(at_once, [job.cancel, worker.claim][::step]))[::step]

            assert (outcome, ids(claimed)) in [("applied", []), ("running", [job.id])]

    assert worker.claim() == []
