"""Ordered tasks under the test clock and in eager mode."""

import pytest
from django.db import transaction

from django_delayq import RetryAfter, current_job, delayed_task


def test_a_postponed_job_holds_back_its_own_group_alone(delayq, declare, log):
    def postpone_once():
        if len(log) == 1:
            raise RetryAfter(90)

    task = declare(ordered=True, then=postpone_once)
    task.using(group="a", priority=5).enqueue("a1")
    task.using(group="a", priority=10).enqueue("a2")
    task.using(group="b").enqueue("b1")

    delayq.advance(minutes=5)

    assert log == [("a1", 0), ("b1", 0), ("a1", 90), ("a2", 90)]


@pytest.mark.django_db
def test_timers_and_transactions_take_their_places_on_a_stopped_clock(delayq, declare, log):
    task = declare(ordered=True, group_rate_limit="1/m")
    task.using(delay=30).enqueue("timer")
    with transaction.atomic():
        task.enqueue_many([("first",), ("second",)])
    delayq.advance(seconds=30)
    task.enqueue("last")

    delayq.advance(minutes=5)

    assert [label for label, _ in log] == ["first", "second", "timer", "last"]


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("overlap", "ticks"), [(True, ["tick", "last", "tick"]), (False, ["tick", "last"])]
)
def test_a_tick_takes_its_place_in_the_group(delayq, declare, log, overlap, ticks):
    def postpone_once():
        if len(log) == 1:
            raise RetryAfter(150)

    task = declare(ordered=True, then=postpone_once).using(group="a")
    task.enqueue("head")
    task.using(key="a", every=60, overlap=overlap, priority=10).repeat("tick")
    delayq.advance(seconds=90)
    task.enqueue("last")

    delayq.advance(seconds=70)

    assert [label for label, _ in log] == ["head", "head", *ticks]


def test_a_task_is_found_ordered_among_many_other_jobs(delayq, declare, log):
    declare("other").using(delay=3600).enqueue_many([()] * 700)
    declare(ordered=True).enqueue()

    delayq.advance(seconds=1)

    assert log == [("noted", 0)]


def test_in_eager_mode_a_job_waits_behind_a_retry(settings):
    settings.DELAYQ = {"EAGER": True}

    @delayed_task(name="webhook", ordered=True)
    def webhook(status):
        if status == 429 and current_job().attempt == 1:
            raise RetryAfter(3600)

    calls = [("a", 429), ("a", 200), ("b", 200)]
    jobs = [webhook.using(group=group).enqueue(status) for group, status in calls]
    assert [job.state for job in jobs] == ["scheduled", "waiting", "succeeded"]

    jobs[0].reschedule(delay=0)
    assert [job.state for job in jobs] == ["succeeded"] * 3
