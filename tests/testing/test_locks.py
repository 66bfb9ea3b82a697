"""Locks under the test clock."""

from django_delayq import RetryAfter
from tests.support.claiming import enqueue_locked


def test_jobs_with_one_lock_run_in_order_and_a_postponed_one_holds_nothing(delayq, declare, log):
    def postpone_once():
        if len(log) == 1:
            raise RetryAfter(90)

    task = declare(then=postpone_once)
    for label in "abc":
        enqueue_locked(task, 7, label)

    delayq.advance(minutes=5)

    assert log == [("a", 0), ("b", 0), ("c", 0), ("a", 90)]
