"""forget() deletes an object's schedules, and leaves nothing of them or of their ticks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import Group, User
from django.contrib.contenttypes.models import ContentType
from django.contrib.sessions.models import Session
from django.db import OperationalError, connections, transaction
from django.test import SimpleTestCase
from django.urls import reverse

from django_delayq import Outcome, forget, get_job
from django_delayq.core import fields
from django_delayq.db import schedules, tables
from django_delayq.engine import erasure
from django_delayq.engine.schedules import firing
from django_delayq.models import Schedule
from tests.db.helpers import delayq, rows, unsent, with_databases
from tests.engine.test_erasure import SECRET, STRANGER, USER, traces  # noqa: F401
from tests.engine.test_schedule_rows import HOUR, clock, digest, fire, run  # noqa: F401
from tests.formats import rows as migrations
from tests.support.claiming import HandWorker, store_events
from tests.support.dumps import keys_with
from tests.support.indexes import mismatches

# ruff: noqa: F811 - the fixtures are imported.

pytestmark = with_databases


def repeat(task, about=USER, key=SECRET):
    return task.using(key=key, cron="@hourly", about=about).repeat(key)


def keys():
    return list(Schedule.objects.values_list("key", flat=True))


def everywhere():
    return {"default", tables.schedules_alias()}


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.parametrize("audit", ["all", "off"])
def test_nothing_is_left_of_a_schedule_or_its_ticks(clock, digest, traces, configure, audit, redis):
    configure(AUDIT=audit)
    repeat(digest)
    [finished] = run(clock, HOUR)
    store_events()
    fire(clock, HOUR)
    repeat(digest, STRANGER, "other")
    assert traces(*everywhere())

    assert forget(about=USER) == Outcome.APPLIED

    assert traces(*everywhere()) == keys_with(str(finished.get(fields.LOCK)), redis.client) == []
    assert [job.get(fields.SCHEDULE) for job in run(clock, HOUR)] == ["other"]
    assert not mismatches(redis.client)


def test_the_next_schedule_with_that_key_gets_the_lock_of_a_forgotten_tick(clock, digest):
    repeat(digest)
    fire(clock, HOUR)
    [running] = (worker := HandWorker(lease=10 * HOUR)).claim()
    assert forget(about=USER) == Outcome.RUNNING
    repeat(digest)
    worker.succeed(running)
    erasure.finish("default")

    assert len(run(clock, HOUR)) == 1


def test_the_admin_log_loses_the_key_of_that_schedule_only(digest):
    schedule, user = repeat(digest), User.objects.create(username="staff")
    for model in (Schedule, Group):
        LogEntry.objects.create(
            user=user,
            content_type=ContentType.objects.get_for_model(model),
            object_id=schedule.pk,
            object_repr=str(schedule),
            action_flag=CHANGE,
        )

    assert forget(about=USER) == Outcome.APPLIED

    names = LogEntry.objects.order_by("pk").values_list("object_repr", flat=True)
    assert list(names) == [str(schedule.pk), str(schedule)]


@pytest.mark.parametrize("action", ["pause", "delete"])
def test_so_does_that_of_a_schedule_that_was_deleted_earlier(digest, admin_client, action):
    for key in ("ada", "Ada"):
        schedule = repeat(digest, Session(pk=key), key)
        url = reverse(f"admin:django_delayq_schedule_{action}", args=[schedule.pk])
        admin_client.post(url, {"post": "yes"})
        schedule.cancel()

    forget(about=Session(pk="Ada"))

    names = LogEntry.objects.order_by("pk").values_list("object_repr", flat=True)
    assert list(names) == ["[sessions.session:ada] digest ada", str(schedule.pk)]


@pytest.mark.usefixtures("records_on_each_database")
def test_keys_of_objects_that_differ_only_in_case_are_told_apart(digest):
    for key in ("ada", "Ada"):
        repeat(digest, Session(pk=key), key)
    forget(about=Session(pk="ada"))
    assert keys() == ["Ada"]


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.parametrize("outbox", [True, False])
def test_it_rolls_back_or_commits_with_the_caller(digest, configure, outbox):
    repeat(digest)
    configure(OUTBOX=outbox)
    with transaction.atomic():
        forget(about=USER)
        transaction.set_rollback(True)
    assert keys() == [SECRET]

    with transaction.atomic():
        forget(about=USER)
    assert keys() == []


@pytest.mark.usefixtures("records_on_each_database")
def test_a_schedule_that_is_made_after_the_call_stays(digest):
    repeat(digest)
    with transaction.atomic(), transaction.atomic(tables.schedules_alias()):
        forget(about=USER)
        repeat(digest)
    erasure.finish("default")
    assert keys() == [SECRET]


@pytest.mark.usefixtures("records_on_postgres")
def test_ticks_that_fire_until_a_worker_completes_the_erasure_are_erased(clock, digest, traces):
    repeat(digest)
    with unsent():
        forget(about=USER)
    goodbye = digest.using(about=USER, delay=9 * HOUR).enqueue()
    ticks = run(clock, HOUR) + run(clock, HOUR)

    erasure.finish("default")

    assert (len(ticks), keys(), traces(*everywhere(), texts=[SECRET])) == (2, [], [])
    assert goodbye.state == "scheduled"


@pytest.mark.usefixtures("records_on_postgres")
def test_it_waits_for_a_database_of_schedules_that_is_down(digest):
    def refuse(*arguments):
        raise OperationalError("down")

    repeat(digest)
    with connections["postgres"].execute_wrapper(refuse):
        assert forget(about=USER) == Outcome.PENDING
    erasure.finish("default")
    assert (keys(), rows()) == ([], 0)


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.parametrize("is_redis_down", [False, True])
def test_a_tick_that_is_firing_is_erased_too(
    clock, digest, traces, redis, monkeypatch, is_redis_down
):
    """Redis's clock is years ahead here, so the tick's id is later than the call's."""
    repeat(digest)
    alias, store_timers, calls = tables.schedules_alias(), schedules.store_timers, []

    def forget_and_close():
        with redis.down() if is_redis_down else nullcontext():
            forget(about=USER, database=alias)
        connections.close_all()

    def race(locked):
        if locked:
            calls.append(thread.submit(forget_and_close))
            with pytest.raises(TimeoutError):
                calls[0].result(0.3)
        store_timers(locked)

    monkeypatch.setattr(firing.schedules, "store_timers", race)
    with ThreadPoolExecutor(1) as thread:
        fire(clock, HOUR)
        calls[0].result()
    erasure.finish(alias)

    assert (run(clock), run(clock, HOUR), traces(*everywhere())) == ([], [], [])


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("is_lost_first", [False, True])
def test_no_restore_brings_a_forgotten_tick_back(
    clock, digest, traces, redis, is_recorded, is_lost_first
):
    repeat(digest)
    fire(clock, HOUR)
    if is_recorded:
        store_events()
    if is_lost_first:
        redis.flush()
        clock.advance(1)
    forget(about=USER)
    redis.flush()
    clock.advance(1)

    delayq("restore")

    assert (run(clock, HOUR), traces()) == ([], [])


def test_forgetting_one_ticks_job_keeps_the_schedule(clock, digest):
    repeat(digest)
    fire(clock, HOUR)
    get_job(digest.get_schedule(SECRET).last_job).forget()
    assert (run(clock), len(run(clock, HOUR))) == ([], 1)


@pytest.mark.parametrize("outbox", [True, False])
def test_it_works_before_the_table_of_schedules_exists(digest, configure, outbox):
    configure(OUTBOX=outbox)
    job = digest.using(about=USER).enqueue()
    with migrations.back_at("default", "0003_failure_indexes"), transaction.atomic():
        forget(about=USER)
    assert job.state == "cancelled"


@pytest.mark.parametrize("clock", [None])
def test_in_eager_mode_it_deletes_them_and_needs_no_database(digest, configure):
    class WithoutDatabase(SimpleTestCase):
        def runTest(self):
            assert forget(about=STRANGER) == Outcome.NOT_FOUND

    configure(EAGER=True)
    repeat(digest)
    assert (forget(about=USER), keys()) == (Outcome.APPLIED, [])

    WithoutDatabase.setUpClass()
    try:
        WithoutDatabase().runTest()
    finally:
        WithoutDatabase.doClassCleanups()
