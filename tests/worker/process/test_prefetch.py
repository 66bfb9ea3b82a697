import math

import pytest

from django_delayq.core.job import State, StoredJob
from django_delayq.worker.execution.attempt import Attempt
from django_delayq.worker.execution.executor import Executor
from django_delayq.worker.process.prefetch import Prefetch, hand_back_at
from django_delayq.worker.runtime.config import MAX_PREFETCH
from tests.project.tasks import echo


class ByHand(Executor):
    """Begins an attempt when the test says so."""

    def __init__(self, size):
        super().__init__(size, None, None)

    def give(self, *jobs, claimed=0, queue="default"):
        """Each job is a token, or a token and a priority."""
        pairs = [job if isinstance(job, tuple) else (job, 0) for job in jobs]
        stored = [
            StoredJob(queue, token, State.RUNNING, 2, 0, priority, 1, "-", echo.name, {}, b"", b"")
            for token, priority in pairs
        ]
        self.submit([Attempt(job, echo._declaration, 0, claimed, 0) for job in stored])
        self.start_staged()

    def begin(self, at=0):
        attempt = self._take()
        attempt.began = at
        return attempt.job.token

    def waiting(self):
        return [attempt.job.token for attempt in self.take_back()]

    def _wake(self):
        pass


@pytest.mark.parametrize(
    ("duration", "count"), [(0.00001, MAX_PREFETCH), (0.002, 80), (0.006, 0), (60, 0)]
)
def test_only_short_jobs_are_prefetched(duration, count):
    prefetch = Prefetch(threads=8)
    assert prefetch.count == 0

    prefetch.observe(duration)
    assert prefetch.count == count

    prefetch.forget()
    assert prefetch.count == 0


def test_a_job_that_was_too_late_to_begin_does_not_pass_for_a_short_one():
    prefetch = Prefetch(threads=8)
    prefetch.observe(0.004)

    prefetch.observe(None)

    assert prefetch.count == 0


def test_jobs_go_back_soon_after_the_last_thread_is_taken():
    executor = ByHand(2)
    executor.give("a", "b", "c", claimed=100)
    executor.begin(at=100.001)
    executor.begin(at=100.004)

    assert hand_back_at(executor, now=100.005) == pytest.approx(100.014)


def test_jobs_that_wait_only_for_the_gil_are_kept_longer_but_not_for_ever():
    executor = ByHand(2)
    executor.give("a", "b", "c", claimed=100)
    executor.begin(at=100.001)

    assert hand_back_at(executor, now=100.05) > 100.05
    assert hand_back_at(executor, now=100.2) == pytest.approx(100.1)


def test_nothing_goes_back_once_all_have_begun():
    executor = ByHand(1)
    executor.give("a")
    executor.begin()

    assert hand_back_at(executor, now=100) == math.inf


def test_jobs_that_are_not_released_yet_can_be_taken_back():
    executor = ByHand(1)
    executor.give("a")
    executor.start_staged = lambda: None
    executor.give("b")

    assert (executor.waiting(), executor.load) == (["a", "b"], 0)


def test_no_thread_gets_a_staged_job_while_it_is_being_taken_back():
    executor = ByHand(1)
    executor.start_staged = lambda: None
    executor.give("a", "b")

    assert [executor._take() for _ in executor.take_back()] == [None, None]


def test_urgent_jobs_pass_those_that_were_prefetched():
    executor = ByHand(1)
    executor.give("a", "b", "c")
    assert executor.begin() == "a"

    executor.give(("first", 10), ("second", 5), "d")

    assert executor.waiting() == ["first", "second", "b", "c", "d"]


def test_an_urgent_job_stays_behind_an_earlier_one_of_its_priority():
    executor = ByHand(1)
    executor.give("a")
    executor.give(("first", 10))
    executor.give(("second", 10))

    assert executor.waiting() == ["first", "second", "a"]


def test_priorities_do_not_count_between_queues():
    executor = ByHand(1)
    executor.give("a")
    executor.give(("urgent", 10), queue="mail")

    assert executor.waiting() == ["a", "urgent"]
