"""Dates from freezegun, and time zones from pytz, its deprecation shim, dateutil or a project."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice
from zoneinfo import ZoneInfo

import dateutil.tz
import pytest
import pytz
import pytz_deprecation_shim
from django.utils import timezone
from freezegun import freeze_time

from django_delayq import InvalidOption
from django_delayq.core.hooks.locale import TimeZoneHook
from django_delayq.core.options.schedule import read_schedule
from tests.core.test_codec import carried, exactly, refusal_of
from tests.project.tasks import echo

pytestmark = pytest.mark.filterwarnings("error")

BERLIN = ZoneInfo("Europe/Berlin")


class Offset(tzinfo):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, moment):
        return timedelta(hours=self.hours)

    def dst(self, moment):
        return timedelta()


@pytest.fixture(
    params=[pytz.timezone, pytz_deprecation_shim.timezone, dateutil.tz.gettz],
    ids=["pytz", "shim", "dateutil"],
)
def berlin(request):
    return request.param("Europe/Berlin")


def test_frozen_dates_arrive_as_ordinary_ones():
    with freeze_time("2031-05-06 07:08:09"):
        frozen = [timezone.now(), timezone.localtime(timezone=BERLIN), date.today()]
        assert carried(frozen) == frozen

    assert exactly(carried(frozen)) == exactly(
        [
            datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC),
            datetime(2031, 5, 6, 9, 8, 9, tzinfo=BERLIN),
            date(2031, 5, 6),
        ]
    )


@pytest.mark.django_db(transaction=True)
def test_a_frozen_date_can_be_a_due_time(redis_server):
    with freeze_time("2131-05-06"):
        tomorrow = timezone.now() + timedelta(days=1)
        jobs = [
            echo.apply_async([tomorrow], eta=tomorrow),
            echo.using(at=tomorrow).enqueue(1),
            echo.using(delay=60).enqueue(1),
        ]
        jobs[-1].reschedule(at=tomorrow)

    assert {job.info().due_at for job in jobs} == {datetime(2131, 5, 7, tzinfo=UTC)}


def test_a_datetime_that_is_more_precise_than_pythons_is_refused():
    timestamp = type("Timestamp", (datetime,), {"nanosecond": 5})(2031, 5, 6)

    assert "Timestamp, which cannot be carried" in refusal_of(timestamp)


@pytest.mark.parametrize("hour", [0, 1, 12], ids=["first 2:30", "second 2:30", "noon"])
def test_an_argument_keeps_its_instant_and_its_zone(berlin, hour):
    instant = datetime(2026, 10, 25, hour, 30, tzinfo=UTC)

    assert exactly(carried(instant.astimezone(berlin))) == exactly(instant.astimezone(BERLIN))


def test_a_time_of_day_keeps_its_zone(berlin):
    assert exactly(carried(time(9, tzinfo=berlin))) == exactly(time(9, tzinfo=BERLIN))


@pytest.mark.parametrize(
    "zone", [pytz.timezone("Europe/Berlin"), pytz.utc, dateutil.tz.tzoffset("X", 60), Offset(3)]
)
def test_an_offset_that_no_named_zone_gives_is_kept(zone):
    moment = datetime(2026, 7, 1, tzinfo=zone)

    assert carried(moment).isoformat() == moment.isoformat()


def test_the_active_zone_goes_with_the_job_by_name(berlin):
    with timezone.override(berlin):
        assert TimeZoneHook().capture() == "Europe/Berlin"


@pytest.mark.parametrize("schedule", [{"cron": "30 2 * * *"}, {"every": timedelta(days=1)}])
def test_a_schedule_ticks_as_in_the_zone_of_that_name(berlin, schedule):
    def ticks(zone):
        found = read_schedule({**schedule, "timezone": zone})
        return list(islice(found.ticks_after(1_767_225_600_000), 365))

    assert ticks(berlin) == ticks(BERLIN)


def test_a_schedule_in_a_projects_own_zone_counts_as_changed_only_if_its_offset_is():
    before, restarted, moved = (
        read_schedule({"cron": "@daily", "timezone": Offset(hours)}) for hours in (3, 3, 4)
    )

    assert before.fingerprint == restarted.fingerprint != moved.fingerprint


def test_a_zone_that_cannot_tell_the_time_is_refused_at_once():
    with pytest.raises(InvalidOption, match="cannot convert from UTC"):
        read_schedule({"cron": "@daily", "timezone": tzinfo()})
