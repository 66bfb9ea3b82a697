"""A schedule makes one job of each tick, through a loss of Redis's data and a change of queue."""

import time
from datetime import timedelta

import pytest

from django_delayq.broker import Watermarks, get_server
from django_delayq.core import registry
from django_delayq.db import pairing
from django_delayq.db.audit import fingerprints
from django_delayq.engine.schedules.in_code import Ticker, restore_watermarks
from django_delayq.models import JobRecord
from tests.broker.clock import Clock
from tests.db.helpers import delayq, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, declare_task, store_events

pytestmark = with_databases


@pytest.fixture
def clock(redis, monkeypatch):
    return Clock(redis.client, monkeypatch)


def start_worker(options, clock):
    """Returns its ticker, which has fired what was due."""
    restore_watermarks(options.queue, get_server())
    ticker = Ticker(options)
    ticker.fire(clock.millis)
    return ticker


def jobs_run(*queues):
    return sum(len(HandWorker(queue, lease=0).run_all()) for queue in queues or ["default"])


@pytest.mark.parametrize("loss", ["everything", "the last writes"])
def test_after_a_loss_no_recorded_tick_fires_again_and_a_missed_one_does(redis, clock, loss):
    options = declare_task(cron="@hourly")._options
    cut_off = Ticker(options)
    cut_off.fire(clock.millis)
    echo.enqueue().cancel()
    store_events()
    go_back = redis.flush if loss == "everything" else redis.snapshot()
    clock.advance(3600)
    assert Ticker(options).fire(clock.millis).ticks == len(HandWorker().run_all()) == 1
    store_events()

    for downtime, ticker, ticks in [(0, cut_off, 0), (7200, Ticker(options), 1)]:
        go_back()
        clock.advance(downtime)
        restore_watermarks("default", get_server())
        assert ticker.fire(clock.millis).ticks == ticks


@pytest.mark.usefixtures("records_on_each_database")
def test_a_first_tick_that_is_lost_before_it_has_a_record_fires_again(redis, clock):
    options = declare_task(cron="@hourly")._options
    ticker = start_worker(options, clock)
    clock.advance(3600)
    assert ticker.fire(clock.millis).ticks == 1
    redis.flush()
    clock.advance(0)

    restore_watermarks("default", get_server())
    ticker.fire(clock.millis)

    assert jobs_run() == 1


@pytest.mark.parametrize(("downtime", "jobs"), [(0, 0), (3600, 1), (500 * 3600, 1)])
def test_a_schedule_keeps_its_place_without_redis_and_without_its_old_records(
    redis, clock, monkeypatch, downtime, jobs
):
    options = declare_task(cron="@hourly")._options
    ticker = start_worker(options, clock)
    clock.advance(3600)
    assert ticker.fire(clock.millis).ticks == jobs_run() == 1
    store_events()
    JobRecord.objects.update(finished_at=JobRecord.objects.get().finished_at - timedelta(days=99))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=clock.millis: now / 1000)
        assert delayq("prune") == "Pruned 1 record.\n"
    redis.flush()
    clock.advance(downtime)

    start_worker(options, clock)

    assert jobs_run() == jobs


def test_a_changed_schedule_catches_up_on_nothing_old_after_a_loss(redis, clock):
    clock.advance(1800 - clock.millis / 1000 % 3600 + 3600)
    start_worker(declare_task(cron="@yearly")._options, clock)
    redis.flush()
    clock.advance(7200)

    start_worker(declare_task(cron="@hourly")._options, clock)

    assert jobs_run() == 0


def test_a_copy_of_the_database_fires_none_of_the_originals_ticks(
    redis, clock, monkeypatch, configure
):
    options = declare_task(cron="@hourly")._options
    pairing.require()
    ticker = start_worker(options, clock)
    clock.advance(3600)
    ticker.fire(clock.millis)
    store_events()
    redis.flush()
    clock.advance(0)
    monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
    configure()

    pairing.require()
    start_worker(options, clock)

    assert jobs_run() == 0


def declare_in(queue, *aliases):
    registry._by_name.pop("report", None)
    return declare_task("report", cron="@hourly", queue=queue, aliases=aliases)._options


@pytest.mark.parametrize("old_first", [True, False])
def test_a_task_that_changes_its_queue_fires_once_beside_old_workers(clock, old_first):
    old = start_worker(declare_in("default"), clock)
    new = start_worker(declare_in("reports", "default:report"), clock)

    for _ in range(2):
        clock.advance(3600)
        for ticker in (old, new) if old_first else (new, old):
            ticker.fire(clock.millis)
        assert jobs_run("default", "reports") == 1


def test_the_old_workers_tick_does_not_fire_again_after_a_flush(redis, clock):
    old = start_worker(declare_in("default"), clock)
    new = start_worker(options := declare_in("reports", "default:report"), clock)
    clock.advance(3600)
    old.fire(clock.millis), new.fire(clock.millis)
    store_events()
    redis.flush()
    clock.advance(0)

    start_worker(options, clock)

    assert jobs_run("reports") == 0


def test_it_also_catches_up_on_the_tick_that_fell_during_the_deploy(clock):
    start_worker(declare_in("default"), clock)
    clock.advance(3600)

    start_worker(declare_in("reports", "default:report"), clock)

    assert jobs_run("reports") == 1


def test_two_versions_that_name_each_others_queues_fire_one_job(clock, monkeypatch):
    old = start_worker(declare_in("default", "reports:report"), clock)
    new = start_worker(declare_in("reports", "default:report"), clock)
    clock.advance(3600)
    read, known = Watermarks.read, old._known

    # Each has read its watermark and taken the other's tick before either fires.
    for ticker in (old, new):
        assert list(ticker._own_among([ticker.next_tick]))
    monkeypatch.setattr(Watermarks, "read", lambda self, seen: min(read(self, seen), known))
    new.fire(clock.millis), old.fire(clock.millis)

    assert jobs_run("default", "reports") == 1
