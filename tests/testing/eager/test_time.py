"""A timer never runs early: it waits for the clock, and then for a call."""

from contextlib import contextmanager
from datetime import UTC, datetime

import freezegun
import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.db import transaction

from django_delayq import delayed_task, get_queue
from django_delayq.exceptions import DelayQError
from django_delayq.models import JobRecord


@contextmanager
def with_freezegun(moment, tick):
    with freezegun.freeze_time(moment, tick=tick) as clock:
        yield clock.tick


@contextmanager
def with_time_machine(moment, tick):
    with time_machine.travel(moment.timestamp(), tick=tick) as clock:
        yield clock.shift


@pytest.fixture(params=[with_freezegun, with_time_machine])
def travel(request):
    return lambda year, tick=False: request.param(datetime(year, 1, 1, tzinfo=UTC), tick)


@pytest.mark.parametrize("tick", [False, True])
@pytest.mark.parametrize("year", [2001, 2090])
def test_a_timer_runs_in_the_first_call_after_its_time(travel, year, tick, note, log):
    note.enqueue("before")
    with travel(year, tick) as shift:
        timer = note.using(delay=1800).enqueue("timer")
        assert timer.due_at.year == year
        shift(1700)
        note.enqueue("early")
        shift(101)
        assert timer.state == "ready"
        note.enqueue("late")
    note.enqueue("after")

    assert log == ["before", "early", "timer", "late", "after"]


@pytest.mark.django_db
def test_a_transactions_job_is_due_at_a_frozen_fraction_of_a_millisecond(note, log):
    with freezegun.freeze_time("2030-01-01 00:00:00.000500"), transaction.atomic():
        note.using(key=1).enqueue("a")

    assert log == ["a"]


def test_result_runs_a_timer_that_has_become_due(travel, note):
    with travel(2030) as shift:
        done, timer = note.enqueue("done"), note.using(delay=60).enqueue("timer")
        shift(60)
        assert timer.result() == "timer"
        shift(90 * 86400)
        assert done.result() == "done"


@pytest.mark.parametrize(("timeout", "error"), [(None, DelayQError), (3600, TimeoutError)])
def test_result_does_not_wait_for_a_frozen_clock(travel, note, timeout, error):
    with travel(2030):
        timer = note.using(delay=1).enqueue("timer")
        for result in (timer.result, async_to_sync(timer.aresult)):
            with pytest.raises(error, match="Move the clock first"):
                result(timeout)


def test_result_waits_only_for_a_timer_that_is_soon_due(note):
    assert note.using(delay=0.05).enqueue("soon").result() == "soon"
    with pytest.raises(DelayQError, match="never starts early"):
        note.using(delay=1800).enqueue("far").result()
    with pytest.raises(TimeoutError):
        note.using(delay=1800).enqueue("far").result(timeout=1000)


def test_a_timers_error_is_raised_once_and_its_retries_errors_are_logged(
    travel, note, fail, log, caplog
):
    with travel(2030) as shift:
        timer = fail.using(delay=60, retry=1).enqueue()
        shift(60)
        with pytest.raises(ValueError, match=f"This is from the job {timer.id}"):
            note.enqueue("first")
        shift(60)
        note.enqueue("second")

    assert log == ["fail", "first", "fail", "second"]
    assert f"{timer.id}: attempt 2 failed, and the job is now dead" in caplog.text


def test_a_rate_limit_holds_a_job_back(travel, log):
    task = delayed_task(lambda label: log.append(label), name="limited", rate_limit="1/m")
    with travel(2030) as shift:
        _, second = task.enqueue("a"), task.enqueue("b")
        assert log == ["a"]
        shift(61)
        second.result()

    assert log == ["a", "b"]


def test_with_the_helpers_due_jobs_run_at_once_and_timers_wait_for_advance(delayq, note, log):
    @delayed_task(delay=60)
    def timer():
        log.append(note.enqueue("nested").result())

    note.enqueue("now")
    timer.enqueue()
    delayq.assert_scheduled(timer, delay=60)
    assert log == ["now"]
    delayq.advance(60)

    assert log == ["now", "nested", "nested"]
    assert not JobRecord.objects.exists()


def test_with_the_helpers_a_failure_can_be_allowed(delayq, fail):
    delayq.allow_failures(ValueError)
    job = fail.enqueue()
    delayq.advance(hours=1)

    assert (job.state, job.attempts) == ("dead", 4)


def test_the_helpers_outlast_a_change_of_the_setting(delayq, settings, note, log):
    settings.DELAYQ = {"URL": "unix:///nonexistent/redis.sock"}
    with transaction.atomic():
        note.enqueue("queued")
    assert (log, get_queue().stats().ready) == ([], 1)

    settings.DELAYQ = {"EAGER": True}
    note.enqueue("eager")
    assert log == ["queued", "eager"]
