from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_delayq.core.options import schedule as schedule_module

# Each with the days on which its clocks go forward and back in 2027.
CHANGES = {
    "Europe/Berlin": ("2027-03-28", "2027-10-31"),
    "America/New_York": ("2027-03-14", "2027-11-07"),
    "Australia/Sydney": ("2027-10-03", "2027-04-04"),
}


def millis(text, zone="UTC", days=0):
    moment = datetime.fromisoformat(text) + timedelta(days=days)
    return int(moment.replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000)


def fired_on(day, zone, **options):
    """What a worker fires that looks every ten minutes, and is a new one each time."""
    watermark, ticks = millis(day, zone) - 1, []
    for now in range(watermark + 1, millis(day, zone, days=1), 600_000):
        ticks += schedule_module.read_schedule({"timezone": zone, **options}).due(watermark, now)
        watermark = ticks[-1] if ticks else watermark
    return ticks


def wall_clock(ticks, zone):
    return [f"{datetime.fromtimestamp(tick / 1000, ZoneInfo(zone)):%H:%M}" for tick in ticks]


@pytest.mark.parametrize("zone", CHANGES)
def test_a_daily_time_fires_once_on_the_days_of_both_clock_changes(zone):
    forward, back = CHANGES[zone]

    assert wall_clock(fired_on(forward, zone, cron="30 2 * * *"), zone) == ["03:00"]
    assert wall_clock(fired_on(back, zone, cron="30 2 * * *"), zone) == ["02:30"]
    assert wall_clock(fired_on(back, zone, cron="30 1 * * *"), zone) == ["01:30"]


@pytest.mark.parametrize("options", [{"cron": "@hourly"}, {"every": timedelta(hours=1)}])
@pytest.mark.parametrize("zone", CHANGES)
def test_an_hourly_task_fires_23_and_25_times_an_hour_apart(zone, options):
    days = [fired_on(day, zone, **options) for day in CHANGES[zone]]

    assert [len(ticks) for ticks in days] == [23, 25]
    assert {b - a for ticks in days for a, b in pairwise(ticks)} == {3_600_000}


def test_a_tick_missed_in_the_repeated_hour_is_caught_up_in_its_second_pass():
    schedule = schedule_module.read_schedule({"cron": "30 2 * * *", "timezone": "Europe/Berlin"})

    due = schedule.due(millis("2027-10-30 00:30"), now=millis("2027-10-31 01:10"))

    assert due == [millis("2027-10-31 00:30")]


def test_the_time_zone_is_the_projects_unless_one_is_given(settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    start = millis("2027-01-04")

    for options, tick in [
        ({"cron": "@daily"}, "2027-01-04 18:30"),
        ({"every": timedelta(days=1)}, "2027-01-04 18:30"),
        ({"every": timedelta(weeks=1), "timezone": UTC}, "2027-01-11"),
        ({"cron": "0 9 * * mon-fri", "timezone": "America/New_York"}, "2027-01-04 14:00"),
    ]:
        assert next(schedule_module.read_schedule(options).ticks_after(start)) == millis(tick)


@given(
    options=st.sampled_from([{"cron": "*/20 * * * *"}, {"cron": "0,30 2 * * *"}, {"every": 777.7}]),
    downtime=st.integers(0, 4 * 86_400_000),
    catch_up=st.integers(1, 5),
    start=st.sampled_from(CHANGES["Europe/Berlin"]),
)
def test_catching_up_gives_the_latest_of_the_missed_ticks(options, downtime, catch_up, start):
    schedule = schedule_module.read_schedule(
        {**options, "timezone": "Europe/Berlin", "catch_up": catch_up}
    )
    watermark = millis(start, days=-2)
    now = watermark + downtime

    missed = list(takewhile(lambda tick: tick <= now, schedule.ticks_after(watermark)))

    assert schedule.due(watermark, now) == missed[-catch_up:]
    assert all(a < b for a, b in pairwise([watermark, *missed]))


def test_years_of_downtime_do_not_mean_going_through_every_tick(monkeypatch):
    seen, ticks_after = [], schedule_module.Cron.ticks_after
    monkeypatch.setattr(
        schedule_module.Cron,
        "ticks_after",
        lambda *arguments: (seen.append(tick) or tick for tick in ticks_after(*arguments)),
    )

    due = schedule_module.read_schedule({"cron": "* * * * *"}).due(1, millis("2027-06-01 12:00:30"))

    assert due == [millis("2027-06-01 12:00")]
    assert len(seen) < 20
