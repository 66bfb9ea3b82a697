"""What runs when."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone

from django_delayq import (
    DelayQError,
    InvalidOption,
    RetryAfter,
    current_job,
    delayed_task,
    get_queue,
)
from django_delayq.core import ids
from django_delayq.models import JobRecord


def test_timers_run_in_order_each_at_its_own_moment(delayq, declare, log):
    first, second = declare("first"), declare("second", queue="mail")
    began = timezone.now()
    first.using(delay=1800, key=1).enqueue("c")
    second.using(delay=60.001).enqueue("b")
    first.using(delay=1800.001).enqueue("too late")
    first.enqueue("a")

    ran = delayq.advance(minutes=30)

    assert log == [("a", 0), ("b", 60.001), ("c", 1800)]
    assert [(*job.args, job.state) for job in ran] == [(label, "succeeded") for label in "abc"]
    assert timezone.now() == began + timedelta(minutes=30)


def test_advancing_by_a_delay_reaches_its_job_from_any_millisecond(delayq, declare):
    task = declare()
    for step in range(1, 13):
        delay = step * 1.0137
        with transaction.atomic():
            task.using(delay=delay).enqueue()
        task.using(delay=delay).enqueue()
        delayq.assert_scheduled(task, delay=delay)

        assert {job.due_at for job in delayq.advance(delay)} == {timezone.now()}
        assert delayq.jobs() == []


def test_at_one_moment_priority_and_order_count_and_queues_take_turns(delayq, declare, log):
    mail, task = declare("mail", queue="mail"), declare()
    mail.enqueue_many([("m1",), ("m2",)])
    task.enqueue_many([("d2",), ("d3",)])
    task.using(priority="high").enqueue("d1")

    delayq.run()

    assert [label for label, _ in log] == ["d1", "m1", "d2", "m2", "d3"]


def test_a_job_that_a_task_enqueues_counts_from_that_tasks_moment(delayq, declare, log):
    child = declare("child", delay=10)
    declare("parent", child.enqueue, queue="mail", delay=5).enqueue()

    delayq.advance(days=3650)

    assert log == [("parent", 5), ("child", 15)]


def test_a_postponed_job_is_no_failure(delayq, declare, log):
    def not_yet():
        if current_job().attempt < 3:
            raise RetryAfter(7)

    declare(then=not_yet).enqueue()

    assert [job.state for job in delayq.advance(60)] == ["scheduled", "scheduled", "succeeded"]
    assert [seconds for _, seconds in log] == [0, 7, 14]


def test_a_rate_limit_spreads_jobs_and_what_waits_too_long_expires(delayq, declare, log):
    jobs = declare(rate_limit="1/m", expires=150).enqueue_many([()] * 4)

    delayq.advance(hours=1)

    assert [round(seconds / 60) for _, seconds in log] == [0, 1, 2]
    assert log[1][1] >= 60
    assert [job.state for job in jobs] == [*["succeeded"] * 3, "expired"]


def test_a_job_still_starts_in_its_last_millisecond(delayq, declare):
    job = declare(expires=5).enqueue()
    get_queue().pause()
    assert delayq.advance(seconds=5) == []
    get_queue().resume()

    assert [(ran.id, ran.state) for ran in delayq.run()] == [(job.id, "succeeded")]


def test_limited_groups_take_turns(delayq, declare, log):
    task = declare(concurrency=1)
    task.using(group="big").enqueue_many([("big",)] * 3)
    task.using(group="small").enqueue("small")

    delayq.run()

    assert sorted(log[:2]) == [("big", 0), ("small", 0)]
    assert log[2:] == [("big", 0)] * 2


def test_a_dependent_in_another_queue_follows_at_once_with_the_results(delayq, declare, log):
    first = declare("first", lambda: 1, queue="mail", keep_result=0).using(delay=5).enqueue()
    second = declare("second", lambda: 2).using(delay=7200).enqueue()
    last = declare("last", lambda: current_job().results()).using(after=[first, second]).enqueue()

    delayq.advance(days=1)

    assert log == [("first", 5), ("second", 7200), ("last", 7200)]
    assert last.result() == [1, 2]


def test_cron_ticks_keep_their_local_time_when_the_clocks_change(delayq, declare):
    berlin = ZoneInfo("Europe/Berlin")
    delayq.start_at(datetime(2024, 3, 29, 12, tzinfo=berlin))
    declare(cron="0 9 * * *", timezone=berlin)

    ran = delayq.advance_to(datetime(2024, 3, 31, 9, tzinfo=berlin))

    assert [job.due_at.hour for job in ran] == [8, 7]
    assert time.tzname[0] == "UTC"


def test_only_the_chosen_schedules_fire(delayq, declare):
    delayq.start_at(datetime(2024, 1, 1, tzinfo=UTC))
    hourly, _ = declare("hourly", every=3600), declare("daily", cron="@daily")
    assert len(delayq.advance(days=1)) == 25

    delayq.only_schedules(hourly)
    assert [job.task for job in delayq.advance(days=1)] == ["hourly"] * 24
    delayq.only_schedules()
    assert delayq.advance(days=1) == []
    with pytest.raises(InvalidOption, match="neither a task nor the name of one"):
        delayq.only_schedules("huorly")


def test_a_schedule_with_too_many_ticks_is_refused_before_anything_runs(delayq, declare, log):
    declare("poll", every=1)

    with pytest.raises(AssertionError, match=r"poll \(every 1 s\) would run more than 2,000"):
        delayq.advance(days=365)
    assert log == []


def test_a_task_that_enqueues_itself_is_stopped_and_nothing_is_lost(delayq, declare, log):
    endless = declare("endless", lambda: endless.enqueue().id)
    endless.enqueue()
    delayq.max_attempts = 5

    with pytest.raises(AssertionError, match="after 5 attempts, 5 of them of endless"):
        delayq.run()
    assert (len(log), delayq.assert_scheduled(endless).state) == (5, "ready")


def test_records_and_ids_bear_the_tests_time(delayq, declare):
    start = datetime(2001, 2, 3, 4, 5, 6, 7000, tzinfo=UTC)
    delayq.start_at(start)
    job = declare(delay=90).enqueue()

    delayq.advance(minutes=2)

    record, due = JobRecord.objects.get(), start + timedelta(seconds=90)
    assert (record.enqueued_at, record.started_at, record.finished_at) == (start, due, due)
    assert ids.created_millis(ids.split(job.id)[1]) == round(start.timestamp() * 1000)


def test_without_time_zones_moments_are_local(delayq, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Shanghai"
    delayq.start_at(datetime(2030, 1, 1, 8))
    task = delayed_task(lambda: timezone.now(), name="clock", cron="30 8 * * *")
    job = task.using(at=datetime(2030, 1, 1, 8, 15)).enqueue()

    assert [ran.due_at.minute for ran in delayq.advance(hours=1)] == [15, 30]
    assert job.result() == datetime(2030, 1, 1, 8, 15)


def test_what_cannot_move_the_clock_is_refused(delayq, declare):
    now = timezone.now()
    job = declare().enqueue()
    for call, error, complaint in [
        (delayq.advance, TypeError, "either a duration or keywords"),
        (lambda: delayq.advance(5, minutes=1), TypeError, "either a duration or keywords"),
        (lambda: delayq.advance(months=1), TypeError, "months"),
        (lambda: delayq.advance(seconds=-1), InvalidOption, "0 or more seconds"),
        (lambda: delayq.advance(now), InvalidOption, "use advance_to"),
        (lambda: delayq.advance_to(now - timedelta(1)), InvalidOption, "use start_at"),
        (lambda: delayq.advance_to(datetime(2100, 1, 1)), InvalidOption, "naive"),
        (lambda: delayq.start_at(now), DelayQError, "before the first job"),
        (time_machine.travel(0)(delayq.run), DelayQError, "taken over the clock"),
        (transaction.atomic(delayq.run), DelayQError, "Run them after the block"),
    ]:
        with pytest.raises(error, match=complaint):
            call()

    assert (timezone.now(), job.state) == (now, "ready")


def test_a_task_cannot_move_the_clock(delayq, declare):
    declare(then=lambda: delayq.advance(1)).enqueue()

    with pytest.raises(DelayQError, match="A task cannot"):
        delayq.run()
