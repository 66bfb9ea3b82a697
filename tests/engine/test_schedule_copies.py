"""What becomes of schedules' rows when the database or Redis is swapped, and who is told."""

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse

from django_delayq.broker import Deliveries, get_server
from django_delayq.core import fields, registry
from django_delayq.db import pairing, schedules
from django_delayq.db.audit import installations
from django_delayq.engine.schedules import firing
from django_delayq.metrics import Collector
from django_delayq.models import Installation, Schedule
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.runtime.logs import log_executor
from django_delayq.worker.supervisor.outbox_relay import OutboxRelay
from django_delayq.worker.supervisor.row_scheduler import RowScheduler
from tests.broker.clock import Clock
from tests.db.helpers import delayq, rows, unsent, with_databases
from tests.engine.test_pairing import back_up, relocate, restart  # noqa: F401
from tests.engine.test_schedule_rows import HOUR, clock, digest, fire  # noqa: F401
from tests.formats import rows as migrations
from tests.support.claiming import HandWorker, store_events

# ruff: noqa: F811 - the fixtures are imported.

pytestmark = with_databases


def scheduler():
    return RowScheduler(WorkerConfig(("default",), 1, 1, 1, 0, False, 1), get_server())


def work(clock, seconds=0):
    """Let time pass, start a worker, and return the keys of the schedules that it runs."""
    clock.advance(seconds)
    pairing.require(may_move=True)
    service = scheduler()
    while service.run_once() <= 0:
        pass
    jobs = HandWorker(lease=0).run_all()
    store_events()
    log_executor().flush(10)
    return sorted(job.get(fields.SCHEDULE) for job in jobs)


def hourly(task, key):
    return task.using(key=key, cron="@hourly").repeat()


def metrics():
    found = (sample for metric in Collector().collect() for sample in metric.samples)
    found = (sample for sample in found if sample.labels.get("queue", "default") == "default")
    return {sample.name: sample.value for sample in found if "schedule" in sample.name}


@pytest.fixture(params=["same prefix", "new prefix"])
def copy(request, clock, digest, redis, relocate, configure):
    """Inherits two schedules and no job. It has made one more before its first worker starts."""
    pairing.require()
    hourly(digest, "original")
    schedules.rows().bulk_create([Schedule(task="digest", key="migrated", cron="@hourly")])
    redis.flush()
    clock.advance(0)
    relocate()
    if request.param == "new prefix":
        configure(PREFIX="staging")
    hourly(digest, "own")


@pytest.mark.usefixtures("copy")
def test_a_copy_fires_only_its_own_and_reminds_of_the_rest(clock, admin_client, caplog):
    assert work(clock) + work(clock, HOUR) == ["own"]

    assert "has inherited 2 schedules, which" in delayq("stats")
    assert "delayq adopt" not in delayq("stats") + caplog.text
    page = admin_client.get(reverse("admin:django_delayq_queuelist_changelist"))
    assert "delayq disown" in page.text
    assert "Would adopt 2 inherited schedules" in delayq("restore", "--dry-run")
    assert "Would delete 2 inherited schedules" in delayq("disown", "--dry-run")
    assert (work(clock, HOUR), Schedule.objects.count()) == (["own"], 3)


@pytest.mark.usefixtures("copy")
def test_restore_adopts_them(clock):
    assert "Adopting 2 inherited schedules" in delayq("restore")
    assert work(clock) + work(clock, HOUR) == ["migrated", "original", "own"]
    assert "inherited" not in delayq("stats")


@pytest.mark.usefixtures("copy")
def test_disown_deletes_them(clock):
    assert "Deleted 2 inherited schedules" in delayq("disown")
    assert [row.key for row in Schedule.objects.all()] == work(clock, HOUR) == ["own"]
    assert "Nothing to disown" in delayq("disown")


@pytest.mark.usefixtures("copy")
def test_a_copy_of_the_copy_inherits_them_all(clock, redis, relocate):
    work(clock)
    redis.flush()
    clock.advance(0)
    relocate("a third place")
    assert work(clock, HOUR) == []
    assert "has inherited 3 schedules" in delayq("stats")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_no_restore_brings_a_disowned_tick_back(clock, digest, redis, relocate, is_recorded):
    hourly(digest, "a")
    fire(clock, HOUR)
    if is_recorded:
        store_events()
    redis.flush()
    clock.advance(0)
    relocate()

    assert "Cancelled 1 inherited job" in delayq("disown")
    delayq("restore")

    assert work(clock, HOUR) == []


def test_a_database_that_has_moved_with_its_redis_goes_on(clock, digest, relocate):
    hourly(digest, "before")
    assert work(clock, HOUR) == ["before"]
    relocate()
    hourly(digest, "meanwhile")
    assert work(clock, HOUR) == ["before", "meanwhile"]


def test_two_prefixes_keep_their_own_even_through_a_move(clock, digest, configure, redis, relocate):
    for prefix in ("a", "b"):
        configure(PREFIX=prefix)
        hourly(digest, prefix)
    for prefix, seconds in [("a", HOUR), ("b", 0)]:
        configure(PREFIX=prefix)
        assert work(clock, seconds) == [prefix]
    assert "installation" not in delayq("stats")

    redis.flush()
    clock.advance(0)
    relocate()
    for prefix, seconds in [("a", HOUR), ("b", 0)]:
        configure(PREFIX=prefix)
        assert "Adopting 1 inherited schedule." in delayq("restore")
        assert work(clock, seconds) == [prefix]


@pytest.mark.parametrize("cause", ["prefix", "fixture"])
def test_stranded_schedules_are_reported_and_can_be_adopted(
    clock, digest, configure, caplog, tmp_path, cause
):
    former = pairing.require().id
    hourly(digest, "stranded")
    if cause == "fixture":
        call_command("dumpdata", "django_delayq.Schedule", output=tmp_path / "a.json", verbosity=0)
        Schedule.objects.all().delete()
        Installation.objects.all().delete()
        call_command("loaddata", tmp_path / "a.json", verbosity=0)
    configure(PREFIX="new")

    assert work(clock, 1.5 * HOUR) == []
    for text in (caplog.text, delayq("stats")):
        assert f"No worker fires 1 schedule of the installation {former}" in text
    assert metrics()["delayq_schedules_stalled"] == 1
    with pytest.raises(CommandError, match=f"Did you mean '{former}'"):
        delayq("adopt", former[:-1])

    assert "Adopted 1 schedule." in delayq("adopt", former)
    assert work(clock) == ["stranded"]
    assert metrics()["delayq_schedules_stalled"] == 0


def test_an_empty_redis_at_a_new_address_gets_ticks_only_after_a_restore(
    clock, digest, own_redis, restart, caplog, monkeypatch
):
    hourly(digest, "a")
    assert work(clock, HOUR) == ["a"]
    clock = Clock(own_redis().client, monkeypatch)
    schedules.rows().update(next_tick=1)

    for _ in range(2):
        assert work(clock) == []
        digest.enqueue().cancel()
        restart()
    assert "run `manage.py delayq restore`" in caplog.text
    assert "run `manage.py delayq restore`" in delayq("stats")

    assert "The schedules now fire into this Redis" in delayq("restore")
    assert work(clock) == ["a"]


def test_that_is_said_before_a_tick_is_missed(
    clock, digest, own_redis, admin_client, caplog, monkeypatch
):
    hourly(digest, "a")
    work(clock, HOUR)

    work(Clock(own_redis().client, monkeypatch))

    pages = [reverse(f"admin:django_delayq_{of}_changelist") for of in ("queuelist", "schedule")]
    for text in [caplog.text, delayq("stats"), *(admin_client.get(page).text for page in pages)]:
        assert "do not fire, since this Redis" in text
        assert "manage.py delayq restore" in text


def test_a_first_worker_fires_into_any_redis(clock, digest, own_redis, monkeypatch, admin_client):
    pairing.require()
    hourly(digest, "a")
    clock = Clock(own_redis().client, monkeypatch)
    schedules.rows().update(next_tick=1)

    page = admin_client.get(reverse("admin:django_delayq_queuelist_changelist"))
    assert "delayq restore" not in page.text
    assert work(clock) == ["a"]


def test_a_redis_that_has_moved_with_its_data_needs_no_command(
    clock, digest, configure, redis_server
):
    hourly(digest, "a")
    work(clock, HOUR)
    configure(URL=redis_server.url.replace("127.0.0.1", "localhost"))
    assert not installations.has_worked_with_redis()
    assert work(clock, HOUR) == ["a"]


def date_events(clock, redis):
    """A stream's ids follow the real clock, unless the last one is later."""
    redis.client.execute_command("XSETID", get_server().key("default", "events"), clock.millis)


def test_after_a_backup_is_restored_only_the_ticks_that_were_missed_fire(
    clock, digest, redis, caplog
):
    digest.using(key="fired", cron="0 13 * * *").repeat()
    digest.using(key="missed", cron="0 15 * * *").repeat()
    digest.enqueue().cancel()
    work(clock)
    go_back = back_up()
    clock.advance(HOUR)
    date_events(clock, redis)
    assert work(clock) == ["fired"]
    for key in redis.client.scan_iter():
        if redis.client.ttl(key) > 0:
            redis.client.delete(key)
    go_back()

    assert work(clock, 3 * HOUR) == ["missed"]
    assert "gone back in time" in caplog.text
    assert work(clock, 24 * HOUR) == ["fired", "missed"]


@pytest.mark.parametrize("late", [5, HOUR / 2])
def test_a_failover_of_the_database_among_many_ticks_doubles_and_drops_none(
    clock, digest, redis, monkeypatch, late
):
    for key in "ab":
        hourly(digest, key)
    digest.enqueue().cancel()
    work(clock)
    go_back = back_up()
    clock.advance(HOUR + late)
    date_events(clock, redis)
    monkeypatch.setattr(firing, "BATCH", 1)
    scheduler().run_once()
    [first] = HandWorker(lease=0).run_all()
    store_events()
    go_back()

    assert sorted([first.get(fields.SCHEDULE), *work(clock)]) == ["a", "b"]


@pytest.mark.parametrize("is_full", [False, True])
def test_a_failover_that_loses_a_ticks_unsent_job_fires_the_tick_again(
    clock, digest, monkeypatch, is_full
):
    hourly(digest, "a")
    digest.enqueue().cancel()
    work(clock)
    go_back = back_up()
    digest.enqueue().cancel()
    store_events()
    clock.advance(HOUR)
    service = scheduler()
    with unsent():
        service.run_once()
    with monkeypatch.context() as patch:
        if is_full:
            patch.setattr(Deliveries, "deliver", lambda *arguments: {})
        service.run_once()
    go_back()

    assert work(clock) == ["a"]


def test_a_database_that_has_lost_redis_to_a_takeover_stops_firing(clock, digest, redis, caplog):
    due = hourly(digest, "a").next_tick
    work(clock)
    redis.client.hset(get_server().key("default", "meta"), "installation", "another")
    clock.advance(HOUR)

    scheduler().run_once()
    log_executor().flush(10)

    assert (Schedule.objects.get().next_tick, rows()) == (due, 0)
    assert "delayq takeover" in caplog.text


def test_overdue_and_broken_schedules_show_in_the_stats_and_the_metrics(clock, digest):
    pairing.require()
    hourly(digest, "a")
    hourly(digest, "paused").pause()
    assert metrics() == {"delayq_schedule_lag_seconds": 0, "delayq_schedules_stalled": 0}

    clock.advance(HOUR + 300)
    assert "A schedule of the queue default is 5 min overdue" in delayq("stats")
    assert metrics() == {"delayq_schedule_lag_seconds": 300, "delayq_schedules_stalled": 0}

    del registry._by_name["digest"]
    work(clock)
    assert "1 schedule cannot fire" in delayq("stats")
    assert metrics() == {"delayq_schedule_lag_seconds": 0, "delayq_schedules_stalled": 1}


def test_before_migrate_a_worker_relays_the_outbox_and_says_what_to_run(clock, digest):
    service = scheduler()
    with migrations.back_at("default", "0003_failure_indexes"):
        with unsent():
            job = digest.enqueue()
        with pytest.raises(Exception, match="django_delayq_schedule") as failure:
            service.run_once()
        service.backoff.failed(failure.value)
        OutboxRelay(["default"], "default", service).run_once()

        assert job.state == "ready"
        assert "manage.py migrate" in service.backoff.reason
        assert "Nothing to restore" in delayq("restore")
        assert metrics() == {"delayq_schedules_stalled": 0}
    service.run_once()
    assert service.columns()
