from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from django_delayq.core.job import EventKind, Settlement
from django_delayq.core.time_values import to_millis
from tests.broker.looking import drain, ids
from tests.project.tasks import echo
from tests.support.waiting import wait_for


def test_immediate_jobs_start_first_in_first_out(worker):
    jobs = [echo.enqueue(number) for number in range(150)] + echo.enqueue_many([()] * 450)

    assert ids(drain(worker)) == ids(jobs)


def test_jobs_due_in_the_same_millisecond_start_as_they_were_enqueued(worker, clock):
    jobs = [echo.using(delay=1).enqueue() for _ in range(50)]
    clock.advance(1)

    assert ids(drain(worker)) == ids(jobs)


def test_timers_and_immediate_jobs_start_in_the_order_they_became_due(worker, clock):
    third, first = echo.using(delay=3).enqueue(), echo.using(delay=1).enqueue()
    clock.advance(2)
    second = echo.enqueue()
    clock.advance(2)
    fourth = echo.enqueue()

    assert ids(drain(worker)) == ids([first, second, third, fourth])


@pytest.mark.parametrize("delay", [0, 5])
def test_a_higher_priority_starts_first(worker, clock, delay):
    priorities = [-100, "low", -9, "medium", 2, "high", 100]
    jobs = [echo.using(priority=priority, delay=delay).enqueue() for priority in priorities]
    clock.advance(delay)

    assert ids(drain(worker)) == ids(reversed(jobs))


def test_a_retried_job_keeps_its_priority(worker, clock):
    urgent, ordinary = echo.using(priority=1).enqueue(), echo.enqueue()
    worker.retry(*worker.claim(), delay=5)
    clock.advance(5)

    assert ids(drain(worker)) == ids([urgent, ordinary])


def test_an_urgent_job_that_is_not_due_holds_nothing_up(worker):
    echo.using(priority=100, delay=3600).enqueue()
    ordinary = echo.enqueue()

    assert ids(drain(worker)) == [ordinary.id]


def test_a_job_that_is_handed_back_keeps_its_place_and_its_attempts(worker):
    first, second = echo.enqueue(), echo.enqueue()
    worker.settle(Settlement(*worker.claim(), EventKind.RETURNED))

    assert first.attempts == 0
    assert ids(drain(worker)) == ids([first, second])


def test_a_timer_starts_on_its_millisecond_and_the_worker_is_told_when(worker, clock):
    job = echo.using(delay=60).enqueue()
    clock.advance(59.999)
    early = worker.claims.exchange(1)
    assert (early.jobs, early.wait, job.state) == ([], 0.001, "scheduled")

    clock.advance(0.001)
    assert job.state == "ready"
    assert ids(worker.claim()) == [job.id]


def test_no_job_starts_early_by_redis_own_clock(worker, client):
    for delay in (0.0004, 0.001, 0.0015, 0.003) * 10:
        seconds, micros = client.time()
        echo.using(delay=delay).enqueue()
        while not (exchanged := worker.claims.exchange(1)).jobs:
            assert exchanged.wait is not None

        assert round(exchanged.now * 1e6) >= seconds * 10**6 + micros + round(delay * 1e6)


@pytest.mark.parametrize("year", [2039, 2400, 9000])
def test_a_time_years_ahead_is_kept_to_the_millisecond(worker, client, year):
    moment = datetime(year, 12, 31, 23, 59, 59, 123000, tzinfo=UTC)
    job = echo.using(at=moment).enqueue()

    assert job.due_at == moment
    assert worker.claim() == []
    lasting = [key for key in client.scan_iter() if b":receipt:" not in key]
    assert {client.ttl(key) for key in lasting} == {-1}


@pytest.mark.parametrize("when", [{"delay": -5}, {"at": datetime.min.replace(tzinfo=UTC)}])
def test_a_time_in_the_past_means_now_and_jumps_no_queue(worker, when):
    jobs = [echo.enqueue(), echo.using(**when).enqueue()]

    assert ids(drain(worker)) == ids(jobs)


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("zone", ["Australia/Sydney", "America/New_York"])
@pytest.mark.parametrize("month", [1, 7])
def test_an_hours_delay_is_3600_seconds_everywhere(settings, clock, use_tz, zone, month):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, zone
    clock.advance(datetime(2040, month, 15, tzinfo=UTC).timestamp() - clock.millis / 1000)

    due_at = echo.using(delay=timedelta(hours=1)).enqueue().due_at

    assert timezone.is_aware(due_at) == use_tz
    assert to_millis(due_at, "due_at") - clock.millis == 3_600_000


def test_workers_are_woken_only_by_news(client):
    with client.pubsub() as subscription:
        subscription.subscribe("delayq:{default}:work")
        wait_for(subscription.get_message)

        def hints_from(**options):
            echo.using(**options).enqueue()
            subscription.ping()
            kinds = iter(lambda: wait_for(subscription.get_message)["type"], "pong")
            return len(list(kinds))

        assert [hints_from(delay=delay) for delay in (600, 900, 300, 0, 0)] == [1, 0, 1, 1, 0]
