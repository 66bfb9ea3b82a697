"""The record list has one date control, and it refuses what it cannot read."""

from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from django_delayq.models import JobEvent, JobRecord
from tests.admin.browser import RECORDS
from tests.project.tasks import echo
from tests.support.claiming import dead_letter, store_events

pytestmark = pytest.mark.django_db(transaction=True)


def dead_at(*moments):
    """Jobs that were enqueued and failed at these times."""
    jobs = [dead_letter(echo) for _ in moments]
    store_events()
    for job, moment in zip(jobs, moments, strict=True):
        JobRecord.objects.filter(pk=job.id).update(enqueued_at=moment)
        JobEvent.objects.filter(record=job.id).update(at=moment)
    return jobs


def fields(page):
    return {a["name"]: a["value"] for _, a in page.tags if a.get("type") == "date"}


def test_today_replaces_from_and_to_and_shows_in_them(operator):
    jobs = old, new = dead_at("2020-01-02 12:00Z", timezone.now())
    page = operator.open(RECORDS, state="dead", **{"from": "2020-01-01", "to": "2020-01-03"})
    assert page.shows(jobs) == [old]
    assert "Jobs that were enqueued from 2020-01-01 through 2020-01-03 (UTC)." in page.text

    page = page.follow("Enqueued today")

    today = str(timezone.localdate())
    assert page.shows(jobs) == [new]
    assert fields(page) == {"from": today, "to": today}
    assert f"Jobs that were enqueued on {today} (UTC)." in page.text
    assert "state=dead" in page.url
    assert page.follow("All").shows(jobs) == [new, old]


@pytest.mark.parametrize("time", ["enqueued", "failed"])
@pytest.mark.parametrize(
    ("zone", "day", "start", "hours"),
    [
        ("Europe/Berlin", "2030-03-31", "2030-03-30 23:00Z", 23),
        ("Europe/Berlin", "2030-10-27", "2030-10-26 22:00Z", 25),
        # Midnight is skipped on the first of these days, and comes twice on the second.
        ("America/Havana", "2024-03-10", "2024-03-10 05:00Z", 23),
        ("America/Havana", "2024-11-03", "2024-11-03 04:00Z", 25),
    ],
)
def test_a_day_with_a_clock_change_has_its_true_length(operator, time, zone, day, start, hours):
    start, instant = datetime.fromisoformat(start), timedelta(milliseconds=1)
    end = start + timedelta(hours=hours)
    jobs = dead_at(start - instant, start, end - instant, end)

    with timezone.override(zone):
        page = operator.open(RECORDS, time=time, **{"from": day, "to": day})

    assert page.shows(jobs) == [jobs[2], jobs[1]]
    assert f"{time} on {day} ({zone})" in page.text


def test_days_are_local_without_time_zone_support(operator, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    midnight = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    jobs = dead_at(midnight - timedelta(minutes=1), midnight)

    page = operator.open(RECORDS).follow("Failed yesterday")

    assert page.shows(jobs) == jobs[:1]
    assert "(Asia/Tokyo)" in page.text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("from=2030-01-03&to=2030-01-02", "From (2030-01-03) is after To (2030-01-02)."),
        ("time=failed&from=yesterday", "From is “yesterday”, which is not a date"),
        ("to=01/02/2030", "To is “01/02/2030”, which is not a date"),
        ("to=2030-02-30", "To is “2030-02-30”, which is not a date"),
        ("from=0030-01-02", "Give the full year"),
        ("from=%00", "which is not a date"),
        ("from=2020-01-01&from=2020-01-02", "more than one value for From"),
        ("time=failed&time=enqueued", "more than one value for Time"),
        ("time=died", "There is no time called “died”."),
        ("enqueued_at__gte=2020-01-01+00:00Z&enqueued_at__lt=2020-01-02", "no longer exists"),
    ],
)
def test_an_unclear_period_is_refused_with_the_cause(operator, query, cause):
    jobs = dead_at(timezone.now())

    page = operator.open(f"{RECORDS}?{query}")

    assert (page.status, page.url) == (400, f"{RECORDS}?{query}")
    assert cause in page.text
    assert not page.shows(jobs)
    assert "No record was found" not in page.text
    assert page.follow("Failed today").shows(jobs) == jobs


def test_a_date_may_have_spaces_and_lack_zeros(operator):
    jobs = dead_at("2030-01-02 12:00Z", "2030-01-03 12:00Z")

    page = operator.open(RECORDS, **{"from": "", "to": " 2030-1-2 "})

    assert page.shows(jobs) == jobs[:1]
    assert fields(page) == {"from": "", "to": "2030-01-02"}
