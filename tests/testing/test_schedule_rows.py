"""Schedules that are rows fire under the test clock, wherever they come from."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine
from django.core import serializers
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_delayq import Retry, current_job, delayed_task, get_queue
from django_delayq.db import schedules
from django_delayq.models import JobRecord, Schedule
from django_delayq.testing import DelayQTestMixin
from tests.project.models import Effect

START = datetime(2020, 2, 29, 12, tzinfo=UTC)
HOUR = 3600


@delayed_task
def stamp(label):
    Effect.objects.create(label=f"{label} {timezone.now():%d %H:%M}")


def stamps():
    return list(Effect.objects.order_by("id").values_list("label", flat=True))


def test_a_schedule_that_counts_from_another_moment_keeps_its_timer(delayq):
    delayq.start_at(START)
    for label, hours in [("past", -2.5), ("future", 1.25)]:
        schedule = stamp.using(key=label, every=2 * HOUR).repeat(label)
        schedule.count_from(START + timedelta(hours=hours))

    delayq.run()
    delayq.advance(hours=3.25)

    assert stamps() == ["past 29 12:00", "past 29 13:30", "future 29 15:15"]


def test_ticks_run_in_order_with_timers_retries_and_schedules_in_code(delayq, declare, log):
    delayq.allow_failures(ZeroDivisionError)
    task = declare(queue="mail")
    delayq.advance(-timezone.now().timestamp() % 60)
    began = timezone.now()
    declare("in_code", cron="* * * * *")
    task.using(key=1, every=25).repeat("row")
    Schedule.objects.create(task=task, key="2", every=timedelta(seconds=40), args=["orm"])
    task.using(delay=30).enqueue("timer")
    declare("retry", lambda: 1 / 0, retry=Retry(1, backoff=45)).enqueue()

    ran = delayq.advance(70)

    assert [label for label, _ in log] == [
        "retry",
        "row",
        "timer",
        "orm",
        "retry",
        "row",
        "in_code",
    ]
    assert [seconds - log[0][1] for _, seconds in log] == [0, 25, 30, 40, 45, 50, 60]
    assert task.get_schedule(1).next_at == began + timedelta(seconds=75)
    assert JobRecord.objects.count() == len({job.id for job in ran}) == 6


def test_a_retry_that_falls_on_a_tick_does_what_it_does_in_code(delayq, declare, log):
    delayq.start_at(START)
    delayq.allow_failures(ZeroDivisionError)
    declare("in_code", lambda: 1 / 0, every=60)
    declare("row", lambda: 1 / 0).using(key=1, every=60).repeat()

    ran = delayq.advance(minutes=5)

    in_code, row = (
        [(j.due_at, j.attempts) for j in ran if j.task == t] for t in ("in_code", "row")
    )
    assert sorted(row) == sorted(in_code)
    assert {attempts for _, attempts in row} == {1, 2, 3}


def test_a_row_keeps_its_local_time_when_the_clocks_change_and_ends_at_until(delayq, declare):
    berlin = ZoneInfo("Europe/Berlin")
    delayq.start_at(datetime(2024, 3, 29, 12, tzinfo=berlin))
    end = datetime(2024, 4, 1, tzinfo=berlin)
    declare().using(key=1, cron="0 9 * * *", timezone=berlin, until=end).repeat()

    assert [job.due_at.hour for job in delayq.advance(days=3650)] == [8, 7]


def test_a_job_makes_and_cancels_schedules_on_the_way(delayq, declare, log):
    def stop_at_the_third():
        if len(log) == 4:
            ticking.get_schedule(1).cancel()

    ticking = declare("tick", stop_at_the_third)
    declare(
        "make", lambda: ticking.using(key=1, every=10).repeat().pk, atomic=True, delay=5
    ).enqueue()

    delayq.advance(hours=1)

    assert log == [("make", 5), ("tick", 15), ("tick", 25), ("tick", 35)]


def test_an_assertion_that_takes_a_schedule_for_a_job_says_so(delayq):
    stamp.using(key=1, every=HOUR).repeat("a")
    with pytest.raises(AssertionError, match=r"get_schedule\(key\).next_at"):
        delayq.assert_scheduled(stamp, key=1)


def test_a_paused_row_has_no_ticks(delayq, declare, log):
    schedule = declare().using(key=1, every=10).repeat()
    delayq.advance(15)
    schedule.pause()
    delayq.advance(20)
    schedule.resume()
    delayq.advance(5)

    assert [seconds for _, seconds in log] == [10, 40]


def test_only_the_chosen_tasks_rows_fire_and_the_others_catch_nothing_up(delayq, declare, log):
    chosen, other = declare("chosen"), declare("other")
    delayq.only_schedules(chosen)
    chosen.using(key=1, every=10).repeat()
    other.using(key=1, every=7).repeat()
    delayq.advance(25)
    delayq.only_schedules(other)
    delayq.advance(5)
    delayq.only_schedules()
    delayq.advance(days=3650)

    assert log == [("chosen", 10), ("chosen", 20), ("other", 28)]


def test_a_row_with_too_many_ticks_is_refused_before_anything_runs(delayq, declare, log):
    declare("poll").using(key="mine", every=1).repeat()

    with pytest.raises(AssertionError, match=r"poll mine \(every 1 s\) would run more than 2,000"):
        delayq.advance(days=365)
    assert log == []


def test_so_is_one_that_a_job_makes_even_if_its_ticks_never_run(delayq, declare):
    poll = declare("poll", queue="mail")
    get_queue("mail").pause()
    declare(then=lambda: poll.using(key=1, every=1).repeat().pk).enqueue()

    with pytest.raises(AssertionError, match=r"poll 1 \(every 1 s\) would run more than 2,000"):
        delayq.advance(days=365)


@pytest.mark.parametrize("damage", [{"task": "gone"}, {"cron": "never"}, {"queue": "gone"}])
def test_a_broken_row_stops_no_other(delayq, declare, log, damage):
    task = declare()
    task.using(key=1, every=10).repeat("broken")
    schedules.rows().update(**damage)
    task.using(key=2, every=20).repeat("sound")

    delayq.advance(30)
    delayq.advance(10)

    assert log == [("sound", 20), ("sound", 40)]


def load(tmp_path, text):
    (path := tmp_path / "schedules.json").write_text(text)
    call_command("loaddata", path, verbosity=0)


def dump_of_another_installation(year):
    with time_machine.travel(datetime(year, 1, 1, 0, 7, tzinfo=UTC).timestamp()):
        stamp.using(key=1, cron="0 8 * * *").repeat("cron")
        stamp.using(key=2, every=15 * HOUR).repeat("every")
        stamp.using(key=3, every=HOUR).repeat("paused").pause()
    schedules.rows().update(installation="0a1b2c3d")
    dump = serializers.serialize("json", Schedule.objects.all())
    Schedule.objects.all().delete()
    return dump


@pytest.mark.parametrize("year", [2001, 2090])
def test_a_fixtures_rows_start_with_the_test_whenever_they_were_dumped(delayq, tmp_path, year):
    delayq.start_at(START)
    fields = {"task": stamp.name, "key": "4", "cron": "0 9 * * *", "payload": '[["written"]]'}
    load(tmp_path, dump_of_another_installation(year))
    load(tmp_path, json.dumps([{"model": "django_delayq.schedule", "fields": fields}]))

    delayq.advance(days=1)

    assert stamps() == ["every 01 03:00", "cron 01 08:00", "written 01 09:00"]


def test_looking_for_rows_adds_no_query_to_a_tests_count(delayq, declare):
    delayq.run()
    with CaptureQueriesContext(connection) as queries:
        declare(delay=5).enqueue()
        delayq.advance(60)

    assert len(queries) > 0
    assert not [each for each in queries if "delayq_schedule" in each["sql"]]


def test_without_time_zones_ticks_are_local(delayq, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Shanghai"
    delayq.start_at(datetime(2030, 1, 1, 8))
    task = delayed_task(lambda: current_job().tick, name="clock")
    task.using(key=1, cron="30 8 * * *", until=datetime(2030, 1, 2)).repeat()

    assert [job.due_at for job in delayq.advance(days=3)] == [datetime(2030, 1, 1, 8, 30)]


@pytest.mark.django_db(databases="__all__")
@pytest.mark.usefixtures("records_on_each_database")
def test_rows_fire_in_the_database_that_the_routers_choose(delayq, declare, log):
    declare().using(key=1, every=10).repeat()

    delayq.advance(20)

    assert [seconds for _, seconds in log] == [10, 20]


@pytest.mark.django_db(databases="__all__")
@pytest.mark.usefixtures("records_on_postgres")
def test_firing_leaves_no_time_limit_on_the_tests_transaction(delayq, declare):
    declare().using(key=1, every=10).repeat()

    assert len(delayq.advance(10)) == 1

    with connections["postgres"].cursor() as cursor:
        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("0",)


class EitherKind(DelayQTestMixin):
    def test_a_row_fires_unless_its_block_rolls_back(self):
        self.delayq.start_at(START)
        with transaction.atomic():
            stamp.using(key=1, every=HOUR).repeat("kept")
        with transaction.atomic():
            stamp.using(key=2, every=HOUR).repeat("undone")
            transaction.set_rollback(True)

        self.delayq.advance(hours=2)

        assert stamps() == ["kept 29 13:00", "kept 29 14:00"]

    async def test_an_async_test_moves_the_clock_under_a_row(self):
        await stamp.using(key=1, every=HOUR).arepeat("a")
        self.delayq.start_at(START)

        assert [job.due_at.hour for job in await self.delayq.aadvance(hours=2)] == [13, 14]


class TestInATestCase(EitherKind, TestCase):
    pass


class TestInATransactionTestCase(EitherKind, TransactionTestCase):
    pass


class TestWithClassData(DelayQTestMixin, TestCase):
    @classmethod
    def setUpTestData(cls):
        stamp.using(key=1, cron="0 8 * * *").repeat("before")
        stamp.using(key=2, every=15 * HOUR).repeat("interval")
        cls.delayq.start_at(START)
        stamp.using(key=3, cron="0 9 * * *").repeat("after")

    def use_the_class_data(self):
        assert stamp.get_schedule(1).next_at == START + timedelta(hours=20)

        self.delayq.advance(days=1)

        assert stamps() == ["interval 01 03:00", "before 01 08:00", "after 01 09:00"]

    def test_one_test_finds_the_rows_at_the_time_of_the_class(self):
        self.use_the_class_data()

    def test_so_does_another(self):
        self.use_the_class_data()


@override_settings(
    DELAYQ={"URL": "unix:///nonexistent/redis.sock", "AUDIT": "off", "OUTBOX": False}
)
class TestWithoutADatabase(DelayQTestMixin, SimpleTestCase):
    def test_the_clock_moves_with_no_look_for_rows(self):
        self.delayq.start_at(START)
        job = delayed_task(lambda: "done", name="plain", delay=60).enqueue()

        self.delayq.advance(60)

        assert job.result() == "done"
