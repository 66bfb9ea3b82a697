"""Periodic tasks, on a stopped clock. Each Ticker stands for a worker process."""

from datetime import UTC, datetime

import pytest

from django_delayq import CurrentJob, get_queue
from django_delayq.engine.schedules.in_code import Ticker
from django_delayq.worker.process.scheduler import Scheduler
from django_delayq.worker.runtime.config import WorkerConfig
from tests.broker.looking import depths, listed
from tests.project.tasks import echo


@pytest.fixture(autouse=True)
def _on_the_hour(clock):
    clock.advance(3600 - clock.millis // 1000 % 3600)


@pytest.fixture
def ticker(declare, clock):
    """Starts a worker with this schedule."""

    def start(**options):
        ticker = Ticker(declare(**options)._options)
        ticker.fire(clock.millis)
        return ticker

    return start


def seconds_ago(clock, jobs):
    return [(clock.millis - job.due) / 1000 for job in jobs]


def test_a_new_schedule_waits_for_its_first_tick(ticker, clock):
    clock.advance(1)

    assert ticker(cron="@hourly").next_tick == clock.millis + 3599_000
    assert depths() == {}


def test_each_tick_makes_one_job_however_many_workers_fire_it_and_however_late(
    ticker, worker, clock
):
    tickers, began, dues = [ticker(every=10, keep_result=0) for _ in range(5)], clock.millis, []
    for _ in range(45):
        clock.advance(1.3)
        for each in tickers:
            each.fire(clock.millis)
            dues += [job.due - began for job in worker.run_all()]

    assert dues == [10_000, 20_000, 30_000, 40_000, 50_000]


def test_no_tick_fires_early_for_a_caller_whose_clock_is_ahead(ticker, clock):
    ticker(every=10).fire(clock.millis + 60_000)

    assert depths() == {}


@pytest.mark.parametrize(
    ("options", "ages"),
    [({}, [300]), ({"catch_up": 0}, []), ({"catch_up": 3}, [7500, 3900, 300])],
)
def test_after_60_missed_ticks_the_latest_are_caught_up(ticker, worker, clock, options, ages):
    ticker(cron="0 * * * *", **options)
    clock.advance(60 * 3600 + 300)

    for _ in range(2):
        ticker(cron="0 * * * *", **options)

    assert seconds_ago(clock, worker.run_all()) == ages


def test_a_tick_that_is_only_a_little_late_runs_without_catching_up(ticker, worker, clock):
    running = ticker(cron="@hourly", catch_up=0)
    clock.advance(3605)
    running.fire(clock.millis)

    assert seconds_ago(clock, worker.run_all()) == [5]


@pytest.mark.parametrize(("overlap", "running"), [(False, 1), (True, 3)])
def test_ticks_are_skipped_while_the_last_run_goes_on(ticker, worker, clock, overlap, running):
    each, claimed = ticker(every=10, overlap=overlap), []
    for _ in range(3):
        clock.advance(10)
        each.fire(clock.millis)
        claimed += worker.claim(5)
    assert depths() == {"running": running}

    for job in claimed:
        worker.succeed(job)
    clock.advance(9)
    assert each.fire(clock.millis).ticks == 0
    clock.advance(1)
    each.fire(clock.millis)
    assert seconds_ago(clock, worker.claim(5)) == [0]


def test_a_retry_holds_no_tick_back_and_never_runs_beside_one(ticker, worker, clock):
    each = ticker(every=10)
    clock.advance(10)
    each.fire(clock.millis)
    worker.retry(*worker.claim(), delay=15)
    clock.advance(10)
    each.fire(clock.millis)
    [second] = worker.claim(5)

    clock.advance(5)
    assert worker.claim(5) == []
    worker.succeed(second)
    assert [job.attempts for job in worker.claim(5)] == [2]


def test_a_retry_that_is_due_holds_no_tick_back_but_the_new_job_does(ticker, worker, clock):
    each = ticker(every=10)
    clock.advance(10)
    each.fire(clock.millis)
    worker.retry(*worker.claim(), delay=5)
    skipped = []
    for _ in range(2):
        clock.advance(10)
        skipped.append(each.fire(clock.millis).skipped)
    assert skipped == [0, 1]

    [retry] = worker.claim(5)
    worker.succeed(retry)
    assert [job.attempts for job in (retry, *worker.claim(5))] == [2, 1]


def test_a_changed_schedule_catches_up_on_nothing_that_it_never_had(ticker, worker, clock):
    old = ticker(cron="@hourly")
    clock.advance(1800)

    new = ticker(cron="10 * * * *")
    assert depths() == {}

    for step, each in [(1800, old), (600, new)]:
        clock.advance(step)
        each.fire(clock.millis)
        assert seconds_ago(clock, worker.run_all()) == [0]


def test_old_and_new_code_share_a_renamed_tasks_ticks(ticker, clock):
    tickers = [ticker(name="old", every=10, overlap=True)]
    tickers.append(ticker(name="new", aliases=["old"], every=10, overlap=True))
    for _ in range(2):
        clock.advance(10)
        tickers.reverse()
        for each in tickers:
            each.fire(clock.millis)

    assert depths() == {"ready": 2}


def test_a_running_worker_repeats_no_tick_after_redis_is_emptied(ticker, worker, clock, client):
    each = ticker(every=10)
    clock.advance(10)
    each.fire(clock.millis)
    client.flushall()

    clock.advance(5)
    assert each.fire(clock.millis).ticks == 0
    clock.advance(5)
    assert each.fire(clock.millis).ticks == 1


def test_a_ticks_job_has_its_tasks_delay_priority_and_expiry(ticker, worker, clock):
    each = ticker(every=60, delay=5, priority=3, expires=10)
    clock.advance(60)
    each.fire(clock.millis)

    [job] = listed("scheduled")
    due = datetime.fromtimestamp(clock.millis / 1000 + 5, UTC)
    assert (job.due_at, job.info().priority) == (due, 3)
    clock.advance(16)
    assert (worker.claim(), job.state) == ([], "expired")


def test_a_tick_that_falls_during_the_deploy_of_a_change_is_not_lost(ticker, worker, clock):
    ticker(cron="0 * * * *")
    clock.advance(3620)

    ticker(cron="0,30 * * * *")

    assert seconds_ago(clock, worker.run_all()) == [20]


def test_a_clock_that_was_a_day_ahead_does_not_stop_the_schedule(declare, worker, clock):
    declare(every=60)
    timetable = Scheduler(
        "default", WorkerConfig(("default",), 1, 1, 1, 1, burst=False, verbosity=0)
    )
    for step in (0, 86_400, -86_400 + 30, 30):
        clock.advance(step)
        timetable.fire_due(clock.millis / 1000, 0)
        started = worker.run_all()

    assert seconds_ago(clock, started) == [0]


def test_a_job_knows_its_tick_through_retries_and_replays(ticker, worker, clock):
    each = ticker(every=60)
    clock.advance(60)
    each.fire(tick := clock.millis)
    worker.retry(*worker.claim(), delay=5)
    clock.advance(5)
    worker.bury(*worker.claim())
    get_queue().replay()
    echo.enqueue()

    by_task = {job.task: CurrentJob(job).tick for job in worker.claim(2)}

    assert by_task == {"limited": datetime.fromtimestamp(tick / 1000, UTC), echo.name: None}
