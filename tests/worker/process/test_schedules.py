import json
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.db.models import F

from django_delayq.broker import get_store
from django_delayq.models import JobRecord, Watermark
from tests.project.tasks import echo
from tests.project.troubles import open_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_until_drained

SCHEDULES, TASK = "delayq:{default}:schedules", "tests.project.periodic.tick"
MONTH = 31 * 86_400_000


@pytest.fixture
def schedule(settings, configure, monkeypatch):
    """Gives the workers, and not this process, a periodic task."""

    def schedule(**options):
        monkeypatch.setenv("DELAYQ_TEST_SCHEDULE", json.dumps(options))
        configure(IMPORTS=[*settings.DELAYQ["IMPORTS"], "tests.project.periodic"])

    return schedule


@pytest.fixture
def miss_ticks(redis_server):
    def miss(millis):
        watermark, rest = redis_server.client.hget(SCHEDULES, TASK).decode().split(" ", 1)
        redis_server.client.hset(SCHEDULES, TASK, f"{int(watermark) - millis} {rest}")
        Watermark.objects.update(millis=F("millis") - millis)

    return miss


def test_five_workers_make_one_job_of_each_tick_without_drift(schedule, workers, journal):
    # Catching up keeps a machine that stalls from passing for a missed tick.
    schedule(every=0.25, overlap=True, catch_up=100)
    open_gate("tick")
    started = workers(5)
    wait_for_entries(journal, "tick", len(journal.entries("tick")) + 6)
    started[0].stop()
    wait_for_entries(journal, "tick", len(journal.entries("tick")) + 6)
    for worker in started[1:]:
        assert worker.stop() == 0

    entries = journal.entries("tick")
    ticks = sorted(entry["label"] for entry in entries)
    assert {later - tick for tick, later in pairwise(ticks)} == {250}
    assert ticks[0] % 250 == 0
    assert all(entry["time"] * 1000 >= entry["label"] for entry in entries)


def test_five_workers_catch_up_once_on_60_missed_ticks(
    schedule, burst, workers, miss_ticks, journal
):
    schedule(cron="@monthly")
    open_gate("tick")
    assert f"{TASK} (cron 0 0 1 * *)" in burst("-v2").output
    miss_ticks(60 * MONTH)

    for worker in workers(5):
        wait_for_entries(journal, "tick", 1)
        assert worker.stop() == 0

    [tick] = journal.labels("tick")
    assert 0 <= get_store("default").now() - tick < MONTH


@pytest.mark.parametrize(("time", "counts"), [("30 2", [1, 1]), ("0 *", [23, 25])])
def test_workers_fire_each_tick_once_on_the_days_of_both_clock_changes(
    schedule, workers, redis_server, journal, time, counts
):
    # Berlin's clocks change on the last Sundays of March and October. Last year's are caught up.
    zone = ZoneInfo("Europe/Berlin")
    schedule(cron=f"{time} * 3,10 0L", timezone=zone.key, catch_up=100, overlap=True)
    new_year = datetime(datetime.now(zone).year - 1, 1, 1, tzinfo=zone)
    redis_server.client.hset(SCHEDULES, TASK, f"{new_year.timestamp() * 1000:.0f} - -")
    open_gate("tick")

    workers(2)
    wait_for_entries(journal, "tick", sum(counts))
    wait_until_drained()

    ticks = [datetime.fromtimestamp(tick / 1000, zone) for tick in journal.labels("tick")]
    months = [tick.month for tick in ticks if tick.year == new_year.year]
    assert [months.count(3), months.count(10)] == counts


def test_a_slow_run_is_not_overlapped_and_leaves_no_pile_of_ticks(schedule, workers, journal):
    schedule(every=0.1)
    started = workers(3)
    wait_for(lambda: sum(worker.output.count("skipped a tick") for worker in started) >= 10, 30)
    assert len(journal.entries("tick")) == 1
    assert get_store("default").stats().waiting == 0

    open_gate("tick")

    first, second = (entry["label"] for entry in wait_for_entries(journal, "tick", 2)[:2])
    assert second - first > 1000
    assert second % 100 == 0


def test_a_burst_fires_the_due_ticks_and_ends(schedule, burst, journal):
    schedule(every=0.01, overlap=True, catch_up=3)
    open_gate("tick")
    burst()
    assert journal.entries() == []

    burst("--max-jobs", "2")

    assert len(journal.entries("tick")) == 3
    assert JobRecord.objects.filter(task=TASK, state="succeeded").count() == 3


def test_a_burst_fires_its_ticks_although_its_first_process_is_recycled_early(
    schedule, burst, journal
):
    schedule(every=0.01, queue="reports")
    open_gate("tick")
    burst()
    echo.enqueue_many([()] * 2)

    burst("--max-jobs", "1")

    assert len(journal.entries("tick")) == 1


def test_a_worker_catches_up_from_the_records_after_a_total_loss(
    schedule, burst, miss_ticks, redis_server, journal
):
    schedule(every=2)
    open_gate("tick")
    burst()
    miss_ticks(2000)
    burst()
    [last] = journal.labels("tick")
    redis_server.client.flushall()
    wait_for(lambda: get_store("default").now() > last + 2000)

    burst()

    assert [tick > last for tick in journal.labels("tick")] == [False, True]


def test_ticks_fire_while_every_thread_is_busy_and_after_a_flush(
    schedule, workers, redis_server, journal
):
    schedule(every=0.1, overlap=True)
    workers(1, "--threads", "1")
    wait_for_entries(journal, "tick", 1)

    for _ in range(2):
        wait_for(lambda: get_store("default").stats().ready >= 5)
        redis_server.client.flushall()

    assert len(journal.entries("tick")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 0 31 2 *"}, "periodic.tick: cron '0 0 31 2 *' is not valid"),
        ({"every": 60, "needs_arguments": True}, "periodic.report: a periodic task is called with"),
    ],
)
def test_a_schedule_that_cannot_work_stops_the_start(schedule, manage, options, message):
    schedule(**options)

    worker = manage("runqueue")

    assert worker.wait() == 1
    assert message in worker.output
