import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from django_delayq import InvalidOption
from django_delayq.core.time_values import When, from_millis, to_millis

NOON_IN_UTC = [
    ("Australia/Sydney", datetime(2031, 1, 15, 1, tzinfo=UTC)),
    ("Australia/Sydney", datetime(2031, 7, 15, 2, tzinfo=UTC)),
    ("America/New_York", datetime(2031, 1, 15, 17, tzinfo=UTC)),
    ("America/New_York", datetime(2031, 7, 15, 16, tzinfo=UTC)),
]


@pytest.mark.parametrize(("zone", "instant"), NOON_IN_UTC)
def test_without_use_tz_a_naive_time_is_read_and_shown_in_time_zone(settings, zone, instant):
    settings.USE_TZ, settings.TIME_ZONE = False, zone
    noon = datetime(2031, instant.month, 15, 12)

    with timezone.override("Asia/Tokyo"):
        assert to_millis(noon, "at") == instant.timestamp() * 1000
        assert from_millis(to_millis(noon, "at")) == noon


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(("zone", "instant"), NOON_IN_UTC)
def test_an_aware_time_is_the_same_instant_under_any_settings(settings, use_tz, zone, instant):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Paris"
    noon = datetime(2031, instant.month, 15, 12, tzinfo=ZoneInfo(zone))

    assert to_millis(noon, "at") == instant.timestamp() * 1000


def test_the_repeated_hour_in_autumn_has_two_instants():
    first = datetime(2031, 11, 2, 1, 30, tzinfo=ZoneInfo("America/New_York"))

    assert to_millis(first.replace(fold=1), "at") - to_millis(first, "at") == 3_600_000


def test_a_naive_time_under_use_tz_is_refused_with_the_fix():
    with pytest.raises(InvalidOption, match=r"naive datetime .* timezone\.now\(\)"):
        When.of(None, datetime(2031, 1, 1))


def test_a_moment_is_rounded_up_so_that_nothing_is_early():
    whole = datetime(2031, 1, 1, tzinfo=UTC)

    assert from_millis(to_millis(whole, "at")) == whole
    assert to_millis(whole.replace(microsecond=1), "at") == to_millis(whole, "at") + 1


@pytest.mark.parametrize("hour", [timedelta(hours=1), 3600, 3600.0, Decimal(3600)])
def test_a_duration_is_a_timedelta_or_seconds(hour):
    assert When.of(hour, None) == When(delay=3600)


@pytest.mark.parametrize(
    "delay",
    [math.nan, math.inf, -math.inf, Decimal("sNaN"), 10**400, timedelta.max, "five", True, [5]],
    ids=lambda delay: repr(delay)[:20],
)
def test_a_delay_that_is_no_finite_duration_is_refused(delay):
    with pytest.raises(InvalidOption, match=r"^delay must be"):
        When.of(delay, None)


@pytest.mark.parametrize(
    ("delay", "at", "complaint"),
    [
        (0, datetime(2031, 1, 1, tzinfo=UTC), "both"),
        (None, None, "no time"),
        (datetime(2031, 1, 1, tzinfo=UTC), None, "use at="),
        (None, timedelta(1), "use delay="),
        (None, date(2031, 1, 1), "must be a datetime"),
        (None, datetime.max.replace(tzinfo=UTC), "after the year"),
    ],
)
def test_a_mixed_up_time_is_refused_with_the_fix(delay, at, complaint):
    with pytest.raises(InvalidOption, match=complaint):
        When.of(delay, at)
