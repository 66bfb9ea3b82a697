"""A schedule that is a row commits with its caller, and makes one job of each tick."""

import asyncio
import math
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import Error, connections, transaction

from django_delayq import (
    ConfigurationError,
    DelayQError,
    InvalidOption,
    Retry,
    SerializationError,
    delayed_task,
    get_job,
)
from django_delayq.broker import EventStream, get_server
from django_delayq.broker.connection.clock import Clock as Estimate
from django_delayq.core import codec, fields, registry
from django_delayq.db import pairing, schedules, tables
from django_delayq.db.outbox.relay import relay
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.engine.schedules import firing, tick_jobs
from django_delayq.models import OutboxRow, Schedule
from django_delayq.worker.supervisor.row_scheduler import RowScheduler
from tests.broker.clock import Clock
from tests.db.helpers import with_databases
from tests.support.claiming import HandWorker, declare_task, store_events
from tests.support.waiting import wait_for

pytestmark = with_databases

HOUR = 3600


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.fixture(autouse=True)
def clock(redis, monkeypatch):
    """Stands at noon on a Monday, for Redis and for those who write schedules."""
    clock = Clock(redis.client, monkeypatch)
    clock.advance(utc(2040, 3, 19, 12).timestamp() - clock.millis / 1000)
    monkeypatch.setattr(Estimate, "not_before", lambda self, moment: clock.millis / 1000)
    monkeypatch.setattr(Estimate, "not_after", lambda self, moment: clock.millis * 1000)
    return clock


@pytest.fixture
def digest():
    return declare_task("digest")


def fire(clock, seconds=0, queue="default"):
    """Let time pass, and then do what a worker's scheduler does."""
    if seconds:
        clock.advance(seconds)
    known = pairing.require()
    installation = known.id if known else ""
    firing.take_up(installation, [""], [queue])
    while firing.fire_due(installation, queue, clock.millis):
        pass


def run(clock, seconds=0, queue="default"):
    fire(clock, seconds, queue)
    return HandWorker(queue, lease=0).run_all()


def ticks(jobs):
    return [datetime.fromtimestamp(job.get(fields.TICK) / 1000, UTC) for job in jobs]


@pytest.mark.usefixtures("records_on_each_database")
def test_each_tick_makes_one_job_with_the_schedules_arguments_and_options(clock, digest):
    user = User.objects.create(username="ada")
    options = {"priority": 7, "timeout": 5, "retry": Retry(9), "expires": 60, "about": user}
    schedule = digest.using(key=user.pk, cron="0 8 * * *", **options).repeat(Decimal("1.50"), "✓🙂")
    assert schedule.next_at == utc(2040, 3, 20, 8)
    assert run(clock, 20 * HOUR - 0.001) == []

    [job] = run(clock, 0.001)

    assert run(clock) == []
    assert ticks([job]) == [utc(2040, 3, 20, 8)]
    assert codec.decode_call(job.payload).args == [Decimal("1.50"), "✓🙂"]
    own = digest._options.for_payload(job.payload)
    assert (job.priority, own.timeout, own.retry) == (7, 5, Retry(9))
    assert job.get(fields.EXPIRES_AT) == job.due + 60_000
    assert (job.about, job.key) == (f"auth.user:{user.pk}", None)
    assert job.get(fields.SCHEDULE) == str(user.pk)
    assert digest.get_schedule(user.pk).next_at == utc(2040, 3, 21, 8)
    assert list(Schedule.objects.about(user)) == [schedule]


def test_it_ticks_in_its_own_zone_across_both_changes_of_the_clocks(clock, digest):
    digest.using(key=1, cron="30 2 25,26,28,29 3,10 *", timezone="Europe/Berlin").repeat()
    seen = []
    while len(seen) < 8:
        wait = digest.get_schedule(1).next_at.timestamp() - clock.millis / 1000
        seen += ticks(run(clock, wait))
    local = [f"{tick.astimezone(ZoneInfo('Europe/Berlin')):%d.%m. %H:%M%z}" for tick in seen]
    assert local[:2] == ["25.03. 03:00+0200", "26.03. 02:30+0200"]
    assert local[6:] == ["28.10. 02:30+0200", "29.10. 02:30+0100"]


def test_an_interval_counts_from_the_call_and_does_not_drift(clock, digest):
    clock.advance(7)
    digest.using(key=1, every="10 min").repeat()
    assert ticks(run(clock, 650)) == [utc(2040, 3, 19, 12, 10, 7)]
    assert digest.get_schedule(1).next_at == utc(2040, 3, 19, 12, 20, 7)
    assert digest.using(key=1, every=600).repeat().next_at == utc(2040, 3, 19, 12, 20, 57)


def test_it_can_count_from_another_moment_and_fires_no_tick_again(clock, digest):
    schedule = digest.using(key=1, every=HOUR).repeat()
    assert schedule.count_from(utc(2040, 3, 20, 0, 10))
    assert schedule.next_at == utc(2040, 3, 20, 1, 10)

    for missed in ([utc(2040, 3, 19, 11, 20)], []):
        assert schedule.count_from(utc(2040, 3, 19, 9, 20))
        assert ticks(run(clock)) == missed

    with pytest.raises(InvalidOption, match="naive"):
        schedule.count_from(datetime(2040, 1, 1))
    schedule.pause()
    assert (schedule.count_from(utc(2040, 1, 1)), schedule.next_at) == (True, None)
    assert (schedule.cancel(), schedule.count_from(utc(2040, 1, 1))) == (True, False)


@pytest.mark.parametrize(("catch_up", "hours"), [(0, []), (1, [17]), (3, [15, 16, 17])])
def test_catch_up_says_how_many_missed_ticks_run(clock, digest, catch_up, hours):
    digest.using(key=1, cron="@hourly", catch_up=catch_up).repeat()
    assert [tick.hour for tick in ticks(run(clock, 5.5 * HOUR))] == hours
    assert [tick.hour for tick in ticks(run(clock, HOUR / 2))] == [18]


def test_no_tick_is_missed_in_the_second_that_workers_take_to_learn_of_a_schedule(clock, digest):
    digest.using(key=1, every=0.25).repeat()
    assert len(run(clock, 1)) == 4


def test_it_ends_with_the_tick_at_until_and_goes_on_if_that_is_put_off(clock, digest):
    schedule = digest.using(key=1, cron="@hourly", until=utc(2040, 3, 19, 14), catch_up=9).repeat()
    assert [tick.hour for tick in ticks(run(clock, 9 * HOUR))] == [13, 14]
    assert digest.get_schedule(1).next_at is None

    schedule.until = None
    schedule.save()

    assert schedule.next_at == utc(2040, 3, 19, 22)


def test_a_schedule_in_code_ends_at_until_too(clock):
    timing = declare_task(every=1, until=utc(2041, 1, 1))._options.schedule
    end = int(utc(2041, 1, 1).timestamp() * 1000)
    assert timing.due(0, end + 10**10) == [end]
    assert timing.between(end - 2000, end + 5000).number == 2
    assert timing.between(end, end + 5000) is None


@pytest.mark.parametrize(("overlap", "second"), [(False, 0), (True, 1)])
def test_a_tick_is_skipped_while_its_own_last_run_goes_on(clock, digest, overlap, second):
    digest.using(key=1, cron="@hourly", overlap=overlap).repeat()
    digest.using(key=2, cron="0 14 * * *").repeat("other")
    fire(clock, HOUR)
    worker = HandWorker(lease=10 * HOUR)
    [first] = worker.claim()

    assert len(run(clock, HOUR)) == second + 1
    assert digest.get_schedule(1).skipped == 1 - second
    worker.succeed(first)
    assert len(run(clock, HOUR)) == 1


@pytest.mark.parametrize("is_noticed", [True, False])
@pytest.mark.parametrize("queue", ["default", "other"])
def test_a_tick_is_skipped_while_the_last_ones_job_awaits_its_restore(
    clock, configure, digest, redis, queue, is_noticed
):
    configure(AUTO_RESTORE=True)
    declare_task("elsewhere", queue="other")
    digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR), store_events()
    redis.flush()
    clock.advance(0)
    if is_noticed:
        store_events()
    # A lock holds within one queue, so in another only the skip keeps the two runs apart.
    digest.using(key=1, cron="@hourly", queue=queue).repeat()

    assert run(clock, HOUR, queue) == []

    restore_queue(EventStream(get_server(), "default"))
    assert ticks(run(clock, 60)) == [utc(2040, 3, 19, 13)]
    assert ticks(run(clock, HOUR, queue)) == [utc(2040, 3, 19, 15)]


def test_a_job_that_only_a_person_can_restore_holds_no_tick_back(clock, configure, digest, redis):
    configure(AUTO_RESTORE=False)
    digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR), store_events()
    redis.flush()
    clock.advance(0)
    assert ticks(run(clock, HOUR)) == [utc(2040, 3, 19, 14)]


def test_a_record_that_is_behind_its_finished_job_holds_no_tick_back(clock, configure):
    configure(AUTO_RESTORE=True)
    declare_task("digest", keep_result=0).using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR), store_events()
    assert len(run(clock)) == 1
    assert ticks(run(clock, HOUR)) == [utc(2040, 3, 19, 14)]


def test_a_retry_that_is_due_holds_no_tick_back_and_never_runs_beside_it(clock, digest):
    digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    worker = HandWorker()
    worker.retry(*worker.claim(), 5)
    fire(clock, HOUR)
    fire(clock, HOUR)
    assert digest.get_schedule(1).skipped == 1

    [retry] = worker.claim(5)
    assert worker.claim(5) == []
    worker.succeed(retry)
    assert ticks([retry, *run(clock)]) == [utc(2040, 3, 19, 13), utc(2040, 3, 19, 14)]


@pytest.mark.parametrize("end", ["retry", "death", "cancel"])
def test_whatever_becomes_of_a_ticks_job_the_next_tick_runs(clock, digest, end):
    digest.using(key=1, cron="@hourly").repeat()
    fire(clock, HOUR)
    if end == "cancel":
        get_job(digest.get_schedule(1).last_job).cancel()
    else:
        worker = HandWorker()
        [job] = worker.claim()
        worker.retry(job, 9 * HOUR) if end == "retry" else worker.bury(job)
    assert ticks(run(clock, HOUR)) == [utc(2040, 3, 19, 14)]


@pytest.mark.parametrize("change", ["repeat", "pause", "cancel", "save", "update", "delete"])
def test_a_change_rolls_back_with_its_transaction(clock, digest, change):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    schedule.cron = "@yearly"
    changes = {
        "repeat": digest.using(key=1, cron="@yearly").repeat,
        "update": lambda: Schedule.objects.update(cron="@yearly"),
    }
    make = changes.get(change) or getattr(schedule, change)
    pk = schedule.pk
    with transaction.atomic():
        make()
        digest.using(key=2, cron="@hourly").repeat()
        transaction.set_rollback(True)
    assert len(run(clock, HOUR)) == 1

    schedule.pk, schedule.cron = pk, "@yearly"
    clock.advance(HOUR)
    make()
    assert run(clock) == run(clock, HOUR) == []


def test_it_is_changed_while_redis_is_down_and_survives_a_flush(clock, digest, redis):
    old = digest.using(key="old", cron="@hourly").repeat("old")
    redis.go_down()
    digest.using(key="new", cron="@hourly").repeat("new")
    assert old.cancel()
    redis.come_back()
    fire(clock, HOUR)
    redis.flush()
    clock.advance(0)
    relay("default", "default", recheck_sent=True)

    first = run(clock)
    store_events()

    assert [codec.decode_call(job.payload).args for job in first] == [["new"]]
    assert ticks(first + run(clock, HOUR)) == [utc(2040, 3, 19, 13), utc(2040, 3, 19, 14)]


def test_a_scheduler_that_dies_before_its_commit_leaves_the_tick_due(clock, digest, monkeypatch):
    digest.using(key=1, cron="@hourly").repeat()
    submit = tick_jobs.submit
    monkeypatch.setattr(tick_jobs, "submit", lambda *arguments: (submit(*arguments), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        fire(clock, HOUR)
    monkeypatch.setattr(tick_jobs, "submit", submit)
    assert not OutboxRow.objects.exists()
    assert ticks(run(clock)) == [utc(2040, 3, 19, 13)]


def test_the_ticks_of_a_pause_do_not_run(clock, digest):
    schedule = digest.using(key=1, every=HOUR, catch_up=5).repeat()
    assert schedule.pause()
    assert schedule.next_at is None
    assert run(clock, 3.5 * HOUR) == []
    assert schedule.resume()
    assert run(clock) == []
    assert schedule.next_at == utc(2040, 3, 19, 16)


def test_repeating_or_saving_the_same_timing_neither_drops_nor_doubles_a_tick(clock, digest):
    hourly = digest.using(key=1, cron="0 * * * *")
    outdated = hourly.repeat("old")
    clock.advance(HOUR + 5)
    hourly.repeat("new")
    [job] = run(clock)
    assert codec.decode_call(job.payload).args == ["new"]

    outdated.save()
    outdated.resume()
    clock.advance(-10)
    digest.using(key=1, cron="0 */1 * * *").repeat()

    assert run(clock, 20) == []
    assert Schedule.objects.get().next_at == utc(2040, 3, 19, 14)


def test_an_outdated_instance_does_not_bring_a_cancelled_schedule_back(digest):
    schedule = digest.using(key=1, cron="@hourly").repeat()
    assert digest.get_schedule(1).cancel()
    assert (schedule.resume(), schedule.pause(), schedule.cancel()) == (False, False, False)
    with pytest.raises(Schedule.DoesNotExist, match="has been cancelled"):
        schedule.save()
    assert digest.get_schedule(1) is None


def test_repeat_replaces_all_of_a_schedule_unless_told_to_keep_it(digest):
    digest.using(key=1, cron="@daily", timezone="Asia/Tokyo", priority=3).repeat("a").pause()
    kept = digest.using(key=1, every=5, on_conflict="keep").repeat("b")
    assert (kept.args, kept.is_paused) == (("a",), True)

    digest.using(key=" 1 ", every=5).repeat("c")

    row = Schedule.objects.get()
    assert (row.args, row.cron, row.timezone, row.options) == (("c",), "", "", {})
    assert row.next_at == utc(2040, 3, 19, 12, 0, 5)


@pytest.mark.usefixtures("records_on_each_database")
def test_keys_that_differ_only_in_case_or_accents_are_different_schedules(digest):
    for key in ("ada", "Ada", "adá"):
        digest.using(key=key, cron="@daily").repeat(key)
    assert [digest.get_schedule(key).args for key in ("Ada", "adá")] == [("Ada",), ("adá",)]


@pytest.mark.usefixtures("records_on_each_database")
def test_the_orm_has_the_same_effect_as_the_calls(clock, digest):
    Schedule.objects.create(task=digest, key=1, cron=" 0  13 * * * ", args=[1])
    Schedule.objects.bulk_create(
        Schedule(task="digest", key=key, every=timedelta(days=1), args=[key]) for key in range(2, 7)
    )
    Schedule.objects.filter(key=2).update(every=timedelta(hours=1))
    Schedule.objects.update_or_create(key=3, defaults={"every": "1h", "args": ["three"]})
    fourth = Schedule.objects.get(key=4)
    fourth.every, fourth.cron = None, "@hourly"
    Schedule.objects.bulk_update([fourth], ["every", "cron"])
    is_mysql = tables.schedules_alias() == "mysql"
    Schedule.objects.bulk_create(
        [Schedule(task="digest", key=5, every=HOUR)],
        update_conflicts=True,
        update_fields=["every"],
        unique_fields=None if is_mysql else ["key", "task"],
    )

    calls = [codec.decode_call(job.payload).args for job in run(clock, HOUR)]

    assert calls == [[1], [2], ["three"], [4], [5]]
    Schedule.objects.filter(key=1).delete()
    Schedule.objects.update(is_paused=True)
    assert run(clock, 48 * HOUR) == []


def test_a_row_from_a_data_migration_starts_when_a_worker_sees_it(clock, digest):
    schedules.rows().bulk_create([Schedule(task="digest", key="1", cron="@hourly")])
    assert run(clock) == []
    assert ticks(run(clock, HOUR)) == [utc(2040, 3, 19, 13)]


def test_a_schedule_that_cannot_fire_stops_no_other_and_goes_on_once_it_can(clock, digest, caplog):
    gone = declare_task("gone")
    for task, key in [(gone, 1), (digest, 2), (digest, 3)]:
        task.using(key=key, cron="@hourly").repeat(key)
    del registry._by_name["gone"]
    schedules.rows().filter(key=2).update(payload="{")

    assert [job.get(fields.SCHEDULE) for job in run(clock, HOUR)] == ["3"]
    assert "The schedule gone 1 cannot fire: no such task is declared" in caplog.text
    assert Schedule.objects.get(key=2).pause()

    declare_task("gone")
    assert [job.get(fields.SCHEDULE) for job in run(clock, 60)] == ["1"]


def test_it_follows_its_task_to_a_new_name_and_queue(clock, digest):
    registry.declare_queues(["own"])
    digest.using(key=1, cron="@hourly").repeat()
    digest.using(key=2, cron="@hourly", queue="own").repeat()
    moved = declare_task("weekly", queue="mail", aliases=["digest"])

    [job] = run(clock, HOUR, "mail")

    assert (job.task, job.get(fields.SCHEDULE)) == ("weekly", "1")
    assert [job.get(fields.SCHEDULE) for job in run(clock, 0, "own")] == ["2"]
    moved.using(key=1, cron="@hourly").repeat()
    assert sorted(Schedule.objects.values_list("task", "key")) == [("digest", "2"), ("weekly", "1")]


def typed_task():
    def typed(user_id): ...

    return delayed_task(typed, name="typed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "is not valid"),
        ({"cron": "0 0 30 2 *"}, "is not valid|never fire"),
        ({"cron": "@daily", "every": 5}, "both given"),
        ({"every": 0}, "more than 0"),
        ({"timezone": "Europe/Berlin"}, "needs to know when"),
        ({"every": 5, "timezone": "Europe/Berln"}, "such as 'Europe/Berlin'"),
        ({"every": 5, "timezone": timezone(timedelta(hours=2))}, "no name to store"),
        ({"every": 5, "catch_up": 101}, "from 0 to 100"),
        ({"every": 5, "until": datetime(2050, 1, 1)}, "naive"),
        ({"every": 5, "until": datetime(2050, 1, 1).date()}, "must be a datetime"),
        ({"every": 5, "at": utc(2050, 1, 1)}, "cannot have at"),
        ({"every": 5, "expires": utc(2050, 1, 1)}, "use until="),
        ({"every": 5, "after": []}, "cannot have after"),
        ({"every": 5, "max_wait": 5}, "cannot have max_wait"),
        ({"every": 5, "key": " "}, "1 to 200 characters"),
    ],
)
def test_a_bad_option_is_an_error_at_the_call_that_leaves_the_schedule_alone(options, message):
    task = typed_task()
    before = task.using(key=1, cron="@daily").repeat(1).next_at
    with pytest.raises(InvalidOption, match=f"^typed: .*({message})"):
        task.using(**{"key": 1} | options).repeat(1)
    assert task.get_schedule(1).next_at == before


def test_bad_use_is_an_error_that_names_the_fix():
    task = typed_task()
    with pytest.raises(InvalidOption, match="needs a key"):
        task.using(every=5).repeat(1)
    with pytest.raises(InvalidOption, match=r"Call repeat\(\) instead"):
        task.using(key=1, every=5).enqueue(1)
    with pytest.raises(TypeError, match=r"It takes \(user_id\)"):
        task.using(key=1, every=5).repeat()
    with pytest.raises(SerializationError, match="argument 'user_id'"):
        task.using(key=1, every=5).repeat(object())
    assert not Schedule.objects.exists()


@pytest.mark.parametrize(
    ("values", "field", "message"),
    [
        ({"task": "typd"}, "task", "typed"),
        ({"cron": "daily"}, "cron", "five fields"),
        ({"timezone": "Mars"}, "timezone", "not known"),
        ({"payload": "[[1, 2]]"}, "payload", "too many"),
        ({"options": {"priorty": 1}}, "options", "priority"),
        ({"options": {"retry": [1]}}, "options", "must be a count"),
        ({"queue": "nowhere"}, "queue", "not declared"),
    ],
)
def test_the_orm_refuses_what_the_call_would(values, field, message):
    typed_task().using(key=1, cron="@daily").repeat(1)
    row = Schedule(**{"task": "typed", "key": "2", "cron": "@daily", "payload": "[[1]]"} | values)
    with pytest.raises(ValidationError) as invalid:
        row.full_clean()
    assert message in invalid.value.message_dict[field][0]
    for write in (row.save, lambda: Schedule.objects.update(**values)):
        with pytest.raises((InvalidOption, TypeError), match=message):
            write()
    assert not Schedule.objects.filter(**values).exists()


@pytest.mark.usefixtures("records_on_postgres")
def test_a_change_that_could_not_commit_with_the_callers_transaction_is_refused(digest):
    schedule = digest.using(key=1, every=5).repeat()
    for change in (digest.using(key=2, every=5).repeat, schedule.pause, schedule.cancel):
        with transaction.atomic(), pytest.raises(DelayQError, match="cannot commit with 'default'"):
            change()
    with transaction.atomic(), transaction.atomic("postgres"):
        assert schedule.cancel()


def test_a_database_without_an_outbox_is_refused(digest, configure):
    configure(OUTBOX=False)
    with pytest.raises(ConfigurationError, match="go through the outbox"):
        digest.using(key=1, every=5).repeat()


def test_each_call_has_an_async_twin(digest):
    async def use():
        await digest.using(key=1, every=5).arepeat("a")
        schedule = await digest.aget_schedule(1)
        done = [await schedule.apause(), await schedule.aresume(), await schedule.acancel()]
        return schedule.args, done, await digest.aget_schedule(1)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(asyncio.run, use()).result() == (("a",), [True] * 3, None)


def in_threads(count, work):
    start = threading.Barrier(count)

    def work_and_close(number):
        start.wait()
        try:
            return work(number)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work_and_close, range(count)))


@pytest.mark.usefixtures("records_on_each_database")
def test_racing_callers_make_one_schedule_and_racing_workers_one_job(clock, digest, monkeypatch):
    def repeat_all(number):
        for key in range(12):
            digest.using(key=key, cron="@hourly", overlap=True).repeat(number)

    in_threads(3, repeat_all)
    monkeypatch.setattr(firing, "BATCH", 2)
    clock.advance(HOUR)
    in_threads(3, lambda number: fire(clock))

    assert OutboxRow.objects.using(tables.schedules_alias()).count() == 12
    assert sorted(int(job.get(fields.SCHEDULE)) for job in run(clock)) == list(range(12))


@pytest.mark.parametrize("records_on_each_database", ["postgres", "mysql"], indirect=True)
@pytest.mark.parametrize("commits", [True, False])
def test_a_tick_waits_for_an_open_cancel(clock, digest, records_on_each_database, commits):
    for key in (1, 2):
        digest.using(key=key, cron="@hourly").repeat()
    with transaction.atomic(alias := tables.schedules_alias()):
        digest.get_schedule(1).cancel()
        [meanwhile] = in_threads(1, lambda number: run(clock, HOUR))
        transaction.set_rollback(not commits, alias)
    assert [job.get(fields.SCHEDULE) for job in meanwhile] == ["2"]
    assert len(run(clock)) == (0 if commits else 1)


@pytest.mark.usefixtures("records_on_mysql")
def test_a_repeat_that_waits_for_a_row_does_not_deadlock_with_its_cancel(digest):
    repeat = digest.using(key=1, cron="@hourly").repeat
    schedule = repeat("old")

    def is_waiting():
        with connections["mysql"].cursor() as cursor:
            cursor.execute("SHOW FULL PROCESSLIST")
            return "FOR UPDATE" in str(cursor.fetchall())

    with ThreadPoolExecutor(1) as thread, transaction.atomic("mysql"):
        schedule.pause()
        rival = thread.submit(in_threads, 1, lambda number: repeat("new"))
        wait_for(is_waiting)
        schedule.cancel()
    assert rival.result() == [digest.get_schedule(1)]


@pytest.mark.parametrize("records_on_each_database", ["postgres", "mysql"], indirect=True)
def test_a_frozen_worker_loses_its_locks(clock, digest, records_on_each_database, monkeypatch):
    repeat = digest.using(key=1, cron="@hourly").repeat
    repeat("old")
    with monkeypatch.context() as patch:
        patch.setattr(schedules, "_MAX_IDLE_SECONDS", 1)
        # The worker stands still with the row locked, until a site has changed that row.
        patch.setattr(tick_jobs, "going_among", lambda *_: in_threads(1, lambda _: repeat("new")))
        with pytest.raises(Error):
            fire(clock, HOUR)
    assert [codec.decode_call(job.payload).args for job in run(clock)] == [["new"]]


def test_ticks_do_not_pile_up_behind_a_job_that_a_full_redis_holds_back(clock, digest, redis):
    digest.using(key=1, cron="@hourly").repeat()
    for _ in range(3):
        redis.come_back()
        clock.advance(HOUR)
        redis.fill_up()
        fire(clock)
    redis.come_back()
    relay("default", "default", recheck_sent=True)
    assert ticks(run(clock)) == [utc(2040, 3, 19, 13)]


def test_many_missed_ticks_fit_the_limits_of_a_statement(clock, digest):
    Schedule.objects.bulk_create(
        Schedule(task=digest, key=key, every=60, catch_up=100) for key in range(15)
    )
    database = connections["default"].connection
    usual = database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 10_000)
    try:
        fire(clock, 2 * HOUR)
    finally:
        database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, usual)
    assert OutboxRow.objects.count() == 1500


def test_skipped_ticks_do_not_flood_the_log(clock, digest, caplog):
    caplog.set_level("INFO", "django_delayq")
    for key in range(3):
        digest.using(key=key, cron="@hourly").repeat()
    fire(clock, HOUR)
    fire(clock, HOUR)
    assert [row.skipped for row in Schedule.objects.all()] == [1, 1, 1]
    assert caplog.text.count("skipped a tick") == 1


@pytest.mark.usefixtures("records_on_each_database")
def test_schedules_go_on_after_a_clock_that_was_far_ahead_goes_back(clock, digest):
    config = SimpleNamespace(queues=["default"], ticks_until=math.inf)
    digest.using(key="hourly", cron="@hourly", overlap=True).repeat()
    digest.using(key="put off", every=HOUR).repeat().count_from(utc(2050, 1, 1))
    clock.advance(400 * 24 * HOUR)
    digest.using(key="new", every=HOUR).repeat()
    RowScheduler(config, get_server()).run_once()
    assert [tick.year for tick in ticks(run(clock))] == [2041]
    clock.advance(-400 * 24 * HOUR)

    RowScheduler(config, get_server()).run_once()

    assert digest.get_schedule("put off").next_at == utc(2050, 1, 1, 1)
    assert ticks(run(clock, HOUR)) == [utc(2040, 3, 19, 13)] * 2
