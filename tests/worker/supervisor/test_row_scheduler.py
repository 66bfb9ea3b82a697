"""Real workers fire the schedules that are rows."""

import time
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from django_delayq.db import schedules
from django_delayq.models import Schedule
from tests.project.tasks import note_tick
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_until_drained


def ticks(journal, key):
    return sorted(tick for its_key, tick in journal.labels("tick") if its_key == key)


@pytest.mark.usefixtures("records_on_each_database")
def test_two_workers_fire_each_tick_once_and_none_after_a_cancel(workers, journal):
    workers(2)
    options = {"every": 0.2, "catch_up": 100, "overlap": True}
    endless = note_tick.using(key="endless", **options).repeat("endless")
    until = timezone.now() + timedelta(seconds=1.1)
    ending = note_tick.using(key="ending", until=until, **options).repeat("ending")
    wait_for(lambda: len(ticks(journal, "endless")) >= 8)

    endless.cancel()
    cancelled = time.time() * 1000
    note_tick.using(key="witness", **options).repeat("witness")
    wait_for(lambda: len(ticks(journal, "witness")) >= 3)
    Schedule.objects.get(key="witness").cancel()
    wait_until_drained()

    fired = ticks(journal, "endless")
    assert fired == [endless.origin + 200 * n for n in range(1, len(fired) + 1)]
    assert fired[-1] <= cancelled + 1
    last = ending.timing().until
    assert ticks(journal, "ending") == list(range(ending.origin + 200, last + 1, 200))


def test_a_schedule_goes_on_after_a_flush(workers, journal, redis_server):
    workers(1)
    note_tick.using(key=1, every=0.2, overlap=True).repeat("a")
    wait_for_entries(journal, "tick", 1)
    redis_server.client.flushall()
    flushed = time.time() * 1000
    wait_for(lambda: sum(tick > flushed for tick in ticks(journal, "a")) >= 2)
    assert Schedule.objects.get().next_tick > flushed


def test_a_burst_runs_the_ticks_that_were_due_at_its_start(burst, journal):
    Schedule.objects.bulk_create(
        Schedule(task=note_tick, key=key, cron="@yearly", args=[key]) for key in range(601)
    )
    note_tick.using(key="fast", every=0.01).repeat("fast")
    yearly = schedules.rows().filter(cron="@yearly").exclude(key="600")
    yearly.update(next_tick=1)

    burst()

    runs = Counter(key for key, _ in journal.labels("tick"))
    assert runs.pop("fast") >= 1
    assert runs == dict.fromkeys(range(600), 1)
