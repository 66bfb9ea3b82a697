"""In eager mode repeat() stores its row, whose ticks fire only under the helpers."""

from datetime import UTC, datetime, timedelta

import freezegun
import pytest
from django.core.management import call_command

from django_delayq.models import JobRecord, OutboxRow

pytestmark = pytest.mark.django_db


def test_a_schedule_follows_freezegun_and_no_call_fires_it(note, log):
    with freezegun.freeze_time("2030-05-01 12:00") as clock:
        daily = note.using(key=1, cron="0 8 * * *", timezone="Asia/Tokyo").repeat("daily")
        hourly = note.using(key=2, every=3600).repeat("hourly")
        assert daily.next_at == datetime(2030, 5, 1, 23, tzinfo=UTC)
        assert hourly.next_at == datetime(2030, 5, 1, 13, tzinfo=UTC)

        assert daily.pause()
        clock.tick(timedelta(days=1))
        assert daily.resume()
        note.enqueue("job")
        call_command("runqueue", "--burst")

        assert note.get_schedule(1).next_at == datetime(2030, 5, 2, 23, tzinfo=UTC)
    assert log == ["job"]
    assert hourly.cancel()
    assert note.get_schedule(2) is None


def test_with_the_helpers_each_tick_runs_in_advance(delayq, note, log, django_assert_num_queries):
    note.using(key=1, every=60).repeat("tick")
    note.using(delay=90).enqueue("timer")
    assert log == []

    with django_assert_num_queries(0):
        delayq.advance(minutes=2)

    assert log == ["tick", "timer", "tick"]
    assert not JobRecord.objects.exists()
    assert not OutboxRow.objects.exists()
