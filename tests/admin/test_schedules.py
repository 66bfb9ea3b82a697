from datetime import UTC, datetime

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_delayq import get_queue
from django_delayq.broker import get_server
from django_delayq.engine.schedules.in_code import Ticker, restore_watermarks
from django_delayq.exceptions import BrokerUnavailable
from django_delayq.models import JobRecord
from tests.admin.browser import SCHEDULES, job_url
from tests.admin.scenery import heartbeat, tick_once
from tests.support.claiming import HandWorker, declare_task, store_events

NOON = datetime(2050, 1, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def hourly(scratch_registry, clock):
    """Declares an hourly task, whose tick at noon has fired and succeeded."""

    def declare(**options):
        clock.advance(NOON - 1 - clock.millis / 1000)
        task = declare_task("hourly", **{"cron": "@hourly"} | options)
        restore_watermarks("default", get_server())
        fire(task, clock)
        fire(task, clock, after=2)
        assert len(HandWorker().run_all()) == 1
        return task

    return declare


def fire(task, clock, after=0):
    clock.advance(after)
    Ticker(task._options).fire(clock.millis)


def is_green(page):
    return any("delayq-succeeded" in attrs.get("class", "") for _, attrs in page.tags)


def run_now(user):
    return user.open(SCHEDULES).follow("Run now").press("Yes, run it now")


def test_a_schedule_shows_its_last_and_its_next_run(operator, nightly, clock):
    clock.advance(NOON - clock.millis / 1000)
    declare_task("sweep", every=90)

    text = operator.open(SCHEDULES).text
    assert "nightly default · In code 30 2 * * * Asia/Shanghai Not yet" in text
    assert "sweep default · In code every 90 s" in text

    heartbeat()
    tick_once(nightly)
    [job] = HandWorker().run_all()
    page = operator.open(SCHEDULES)
    assert "Succeeded 18 h ago 2049-12-31 18:30:00" in page.text
    assert "in 6 h 30 min 2050-01-01 18:30:00" in page.text
    assert is_green(page)
    assert page.follow("Succeeded").url == job_url(job.id)


@pytest.mark.usefixtures("in_each_request_mode")
def test_run_now_makes_one_job_however_often_its_form_is_sent(operator, nightly):
    question = operator.open(SCHEDULES).follow("Run now")
    assert get_queue().stats().ready == 0

    page = question.press("Yes, run it now")
    [job] = HandWorker().run_all()
    assert page.url == job_url(job.id)
    assert job.task == "nightly"

    assert "had already been started" in question.press("Yes, run it now").text
    assert get_queue().stats().ready == 0
    operator.open(SCHEDULES).follow("Run now").press("Yes, run it now")
    assert get_queue().stats().ready == 1


def test_run_now_starts_nothing_but_a_schedule_that_the_page_offered(operator, nightly):
    question = operator.open(SCHEDULES).follow("Run now")

    assert "out of date" in question.press("Yes, run it now", ticket="nightly").text
    declare_task("nightly")
    assert question.press("Yes, run it now").status == 404
    assert get_queue().stats().ready == 0


def test_a_run_that_has_left_no_trace_is_not_started_or_logged_again(
    operator, configure, scratch_registry
):
    configure(AUDIT="off")
    declare_task("nightly", cron="30 2 * * *", keep_result=0)
    question = operator.open(SCHEDULES).follow("Run now")
    question.press("Yes, run it now")
    assert len(HandWorker().run_all()) == 1

    assert "had already been started" in question.press("Yes, run it now").text
    assert (get_queue().stats().ready, LogEntry.objects.count()) == (0, 1)


@pytest.mark.parametrize("audit", ["all", "failures", "off"])
def test_a_manual_run_is_the_last_run_until_the_next_tick(
    operator, configure, hourly, clock, audit
):
    configure(AUDIT=audit)
    task = hourly()
    clock.advance(60)

    assert "was enqueued at 2050-01-01 12:01:01" in run_now(operator).text
    [job] = HandWorker().run_all()
    page = operator.open(SCHEDULES)
    assert "Succeeded just now 2050-01-01 12:01:01 Manual, by ada" in page.text
    assert page.follow("Succeeded").url == job_url(job.id)

    fire(task, clock, after=3600)
    assert "Manual" not in operator.open(SCHEDULES).text


def test_a_job_that_code_has_enqueued_does_not_hide_the_last_tick(operator, hourly, clock):
    task = hourly()
    clock.advance(60)
    task.enqueue()
    store_events()

    assert "2050-01-01 12:00:00" in operator.open(SCHEDULES).text


@pytest.mark.parametrize(
    ("catch_up", "fate", "dropped"),
    [
        (0, "A tick that is a minute late is never run.", 3),
        (1, "A worker will run the latest 1 and drop the rest.", 2),
        (5, "A worker will catch up on all.", 0),
    ],
)
def test_missed_ticks_show_with_their_fate_and_dropped_ones_stay_shown(
    operator, hourly, clock, catch_up, fate, dropped
):
    task = hourly(catch_up=catch_up)
    clock.advance(3.5 * 3600)

    page = operator.open(SCHEDULES)
    assert f"3 missed Since 2050-01-01 13:00:00. {fate}" in page.text
    assert "No worker Would be 2050-01-01 16:00:00" in page.text
    assert "Succeeded" in page.text
    assert not is_green(page)

    fire(task, clock)
    HandWorker().run_all()
    fire(task, clock, after=1800)
    heartbeat()
    text = operator.open(SCHEDULES).text
    assert "missed" not in text
    assert (f"{dropped} dropped since 2050-01-01 13:00:00" in text) is bool(dropped)
    assert ("dropped" in text) is bool(dropped)


@pytest.mark.parametrize(
    ("schedule", "missed", "dropped"),
    [
        ({"cron": None, "every": 2}, "15,768,000 missed", "15,767,999 dropped"),
        ({"cron": "* * * * *"}, "Over 200 missed", "200+ dropped"),
    ],
)
def test_a_year_of_ticks_is_not_counted_one_by_one(
    operator, hourly, clock, schedule, missed, dropped
):
    task = hourly(**schedule)
    clock.advance(365 * 86_400)
    assert missed in operator.open(SCHEDULES).text

    fire(task, clock)
    assert dropped in operator.open(SCHEDULES).text


def test_a_changed_schedule_has_dropped_no_tick_from_before_the_change(operator, hourly, clock):
    hourly()
    clock.advance(1800)
    changed = declare_task("hourly", every=5)

    fire(changed, clock)
    assert "dropped" not in operator.open(SCHEDULES).text

    fire(changed, clock, after=15)
    assert "2 dropped since" in operator.open(SCHEDULES).text


def test_ticks_that_are_skipped_for_a_long_run_stay_shown(operator, hourly, clock):
    task, worker = hourly(), HandWorker()
    fire(task, clock, after=3600)
    [running] = worker.claim()
    fire(task, clock, after=3600)
    fire(task, clock, after=3600)
    heartbeat()
    assert "Skipped if the last tick's run is not over." in operator.open(SCHEDULES).text
    assert "one after the other" in operator.open(SCHEDULES).follow("Run now").text

    worker.succeed(running)
    fire(task, clock, after=3600)
    assert "2 skipped since 2050-01-01 14:00:00" in operator.open(SCHEDULES).text


@pytest.mark.parametrize(
    ("cause", "shown", "advice"),
    [
        ("none", "No worker", "Ask a developer or system administrator to start a worker"),
        ("stopping", "No worker", "to start a worker"),
        ("stalled", "Workers are held up", "See what the workers are doing"),
        (
            "paused",
            "Queue is paused",
            "Ask someone who may pause and resume queues to resume the queue",
        ),
        ("old code", "Not picked up", "to restart them"),
        ("changed", "Not picked up", "to restart them"),
    ],
)
def test_the_next_run_is_not_promised_while_something_prevents_it(
    staff, hourly, clock, cause, shown, advice
):
    hourly()
    clock.advance(1800)
    if cause != "none":
        stall = "It waits for the database." if cause == "stalled" else ""
        heartbeat(lease=86_400, is_stopping=cause == "stopping", stall=stall)
    if cause == "paused":
        get_queue().pause()
    elif cause == "old code":
        clock.advance(1900)
    elif cause == "changed":
        declare_task("hourly", cron="*/5 * * * *")
        clock.advance(900)

    page = staff("view_jobrecord").open(SCHEDULES)

    assert f"{shown} Would be" in page.text
    assert advice in page.text
    assert ("missed" in page.text) is (cause == "old code")
    assert not is_green(page)


def test_a_schedule_that_a_worker_has_only_seen_shows_no_run(operator, nightly, clock):
    clock.advance(NOON - clock.millis / 1000)
    restore_watermarks("default", get_server())

    assert "None since 2050-01-01 12:00:00" in operator.open(SCHEDULES).text


def test_a_run_that_is_no_longer_kept_still_shows_its_time(operator, configure, hourly):
    configure(AUDIT="off")
    hourly(keep_result=0)

    assert "12:00:00 Its outcome is no longer kept." in operator.open(SCHEDULES).text


@pytest.mark.parametrize(
    ("audit", "shown"),
    [
        ("all", "12:00:00 From the records, which may lack a later run. 2 missed"),
        ("off", "Unknown The schedule is new, or Redis has lost it. Unknown"),
    ],
)
def test_after_a_flush_the_last_run_is_from_the_records_or_unknown(
    operator, configure, hourly, clock, redis_server, audit, shown
):
    configure(AUDIT=audit)
    hourly()
    store_events()
    redis_server.client.flushall()
    clock.advance(7200)

    assert shown in operator.open(SCHEDULES).text


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("records_on_each_database")
def test_with_redis_down_the_schedules_are_listed_from_the_records(operator, nightly, monkeypatch):
    for number in range(60):
        declare_task(f"sweep{number}", every=60)
    operator.open(f"{SCHEDULES}run/", task="nightly").press("Yes, run it now")
    HandWorker().run_all()
    store_events()
    question = operator.open(SCHEDULES).follow("Run now")

    def refuse(*arguments, **options):
        raise BrokerUnavailable("Connection refused.")

    monkeypatch.setattr(type(get_server().breaker), "run", refuse)
    page = operator.open(SCHEDULES)

    assert "nightly default · In code 30 2 * * * Asia/Shanghai Succeeded" in page.text
    assert "Manual, by ada From the records" in page.text
    assert "Unknown without Redis" in page.text
    assert "Run now" not in page.labels
    assert "until Redis is back" in operator.open(question.url).text


def test_the_page_s_cost_does_not_grow_with_the_schedules(operator, nightly):
    def queries():
        with CaptureQueriesContext(connection) as made:
            operator.open(SCHEDULES)
        return len(made)

    run_now(operator)
    store_events()
    few = queries()
    for number in range(30):
        declare_task(f"sweep{number}", every=60)

    assert queries() == few


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("records_on_mysql", "nightly")
def test_the_last_run_is_found_without_reading_other_tasks_later_records(operator):
    JobRecord.objects.bulk_create(
        JobRecord(
            job_id=f"default.{number:020}",
            version=1,
            task="nightly" if number < 5000 else "busy",
            queue="default",
            state="succeeded",
            enqueued_at=datetime.fromtimestamp(NOON + number, UTC),
            due_at=datetime.fromtimestamp(NOON, UTC),
        )
        for number in range(20_000)
    )
    with connections["mysql"].cursor() as cursor:

        def rows_read():
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%%'")
            return sum(int(count) for _, count in cursor.fetchall())

        cursor.execute(f"ANALYZE TABLE {JobRecord._meta.db_table}")
        before = rows_read()
        assert "2050-01-01 13:23:19" in operator.open(SCHEDULES).text
        assert rows_read() - before < 200


def test_the_question_says_what_keeps_the_run_from_starting(operator, nightly):
    get_queue().pause()
    text = operator.open(SCHEDULES).follow("Run now").text
    assert "It will not start yet" in text
    assert "has no worker" in text
    assert "is paused, so none of its jobs starts. Resume the queue" in text

    get_queue().resume()
    heartbeat()
    assert "It starts as soon as" in operator.open(SCHEDULES).follow("Run now").text


def test_going_back_to_the_question_offers_no_second_run(operator, nightly):
    question = operator.open(SCHEDULES).follow("Run now")
    question.press("Yes, run it now")

    again = operator.open(question.url)

    assert "had already been started" in again.text
    assert "Yes, run it now" not in again.labels


def test_logging_in_again_during_the_question_leads_back_to_it(operator, nightly):
    question = operator.open(SCHEDULES).follow("Run now")
    Session.objects.all().delete()

    login = question.press("Yes, run it now")
    operator._client.force_login(operator.user)
    [back] = [attrs["value"] for _, attrs in login.tags if attrs.get("name") == "next"]
    again = operator.open(back)

    assert "because you had to log in" in again.text
    assert get_queue().stats().ready == 0
    again.press("Yes, run it now")
    assert get_queue().stats().ready == 1


def test_in_eager_mode_no_next_run_is_promised_and_run_now_runs(operator, configure, nightly):
    configure(EAGER=True)

    page = operator.open(SCHEDULES)
    assert "In eager mode, schedules do not fire." in page.text
    assert "It runs at once" in page.follow("Run now").text

    run_now(operator)
    assert "Succeeded just now" in operator.open(SCHEDULES).text


def test_without_time_zones_a_recorded_manual_run_keeps_its_time(
    operator, settings, nightly, clock, redis_server
):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    clock.advance(NOON - clock.millis / 1000)
    run_now(operator)
    store_events()
    redis_server.client.flushall()
    clock.advance(0)

    assert "2050-01-01 21:00:00 Manual, by ada From the records" in operator.open(SCHEDULES).text
