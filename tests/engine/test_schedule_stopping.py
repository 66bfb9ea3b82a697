"""Pausing or cancelling a schedule also cancels the jobs of its ticks that have yet to start."""

import pytest
from django.db import transaction

from django_delayq import BrokerUnavailable, State, get_job
from django_delayq.core import fields, registry
from django_delayq.db.outbox.relay import relay
from django_delayq.models import OutboxRow, Schedule
from tests.db.helpers import with_databases
from tests.engine.test_schedule_rows import HOUR, clock, digest, fire, run  # noqa: F401 - fixtures
from tests.support.claiming import HandWorker

# ruff: noqa: F811

pytestmark = with_databases

STOPS = {
    "cancel": Schedule.cancel,
    "pause": Schedule.pause,
    "delete": Schedule.delete,
    "update": lambda row: Schedule.objects.filter(key=row.key).update(is_paused=True),
    "bulk delete": lambda row: Schedule.objects.filter(key=row.key).delete(),
}


def keys(jobs):
    return [job.get(fields.SCHEDULE) for job in jobs]


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.usefixtures("records_on_each_database")
def test_the_waiting_job_is_cancelled_and_no_other_schedules(clock, digest, stop):
    outdated = digest.using(key=1, cron="@hourly").repeat()
    digest.using(key=2, cron="@hourly").repeat()
    fire(clock, HOUR)
    job = get_job(digest.get_schedule(1).last_job)

    STOPS[stop](outdated)

    assert (keys(run(clock)), job.state) == (["2"], State.CANCELLED)


@pytest.mark.parametrize("options", [{"catch_up": 3}, {"overlap": True}, {"delay": 9 * HOUR}])
@pytest.mark.parametrize("is_down", [False, True])
def test_so_are_the_jobs_of_several_ticks(clock, digest, redis, options, is_down):
    schedule = digest.using(key=1, cron="@hourly", **options).repeat()
    for hours in (3, 1, 1):
        fire(clock, hours * HOUR)
    assert OutboxRow.objects.count() == 3
    with pytest.MonkeyPatch.context() as patch:
        if is_down:
            patch.setattr("django_delayq.broker.Inspection.summaries", _unreachable)
            redis.go_down()
        schedule.cancel()
    redis.come_back()
    relay("default", "default", recheck_sent=True)
    assert run(clock, 24 * HOUR) == []


def _unreachable(*arguments):
    raise BrokerUnavailable("Redis does not answer.")


def test_so_is_a_job_that_has_not_reached_redis(clock, digest, redis):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    clock.advance(HOUR)
    redis.fill_up()
    fire(clock)
    schedule.cancel()
    redis.come_back()
    relay("default", "default", recheck_sent=True)
    assert run(clock) == []


def test_a_job_that_has_started_keeps_its_retries(clock, digest):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    worker = HandWorker()
    [job] = worker.claim()
    schedule.cancel()
    worker.retry(job, 5)
    assert keys(run(clock, 5)) == ["1"]


@pytest.mark.parametrize("has_failed", [False, True])
def test_so_does_one_that_starts_before_the_cancel_commits(clock, digest, has_failed):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    worker = HandWorker()
    with transaction.atomic():
        schedule.cancel()
        [job] = worker.claim()
        if has_failed:
            worker.retry(job, 5)
    if not has_failed:
        worker.retry(job, 5)
    assert keys(run(clock, 5)) == ["1"]


def test_so_does_one_that_runs_while_the_caller_cannot_reach_redis(clock, digest, redis):
    schedule = digest.using(key=1, cron="@hourly", overlap=True).repeat()
    fire(clock, HOUR)
    worker = HandWorker()
    [job] = worker.claim()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django_delayq.broker.Inspection.summaries", _unreachable)
        redis.go_down()
        schedule.pause()
    redis.come_back()
    relay("default", "default", recheck_sent=True)
    worker.retry(job, 5)
    assert keys(run(clock, 5)) == ["1"]


def test_a_cancel_that_rolls_back_spares_the_job(clock, digest):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    with transaction.atomic():
        schedule.cancel()
        transaction.set_rollback(True)
    assert keys(run(clock)) == ["1"]


def test_a_schedule_whose_task_is_gone_is_cancelled_with_its_job(clock, digest):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    del registry._by_name["digest"]
    assert schedule.cancel()
    assert run(clock) == []
