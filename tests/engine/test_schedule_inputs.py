"""Schedules take the values that real projects have, by each of the ORM's paths."""

import pickle
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, connections
from django.db.models import F
from django.template import Context, Engine

from django_delayq import InvalidOption, delayed_task
from django_delayq.models import Schedule
from tests.db.helpers import with_databases
from tests.engine.test_schedule_rows import HOUR, clock, digest, run, utc  # noqa: F401 - fixtures

# ruff: noqa: F811

pytestmark = with_databases


@pytest.mark.parametrize(
    ("given", "stored"),
    [("", ""), (None, ""), (" asia/tokyo", "Asia/Tokyo"), ("utc", "UTC"), (ZoneInfo("CET"), "CET")],
)
def test_a_zone_is_taken_as_a_profile_has_it(digest, given, stored):
    assert digest.using(key=1, cron="@daily", timezone=given).repeat().timezone == stored


def test_a_new_zone_does_not_restart_an_interval(clock, digest):
    due = digest.using(key=1, every=HOUR).repeat().next_at
    clock.advance(60)
    Schedule.objects.update(timezone="Asia/Tokyo")
    assert Schedule.objects.get().next_at == due


def test_an_aware_until_works_without_time_zone_support(clock, digest, settings):
    settings.USE_TZ = False
    digest.using(key=1, cron="@hourly", catch_up=9, until=utc(2040, 3, 19, 14)).repeat()
    assert len(run(clock, 9 * HOUR)) == 2


def test_a_query_can_give_the_task_and_the_object_themselves(digest):
    user = User.objects.create(username="ada")
    defaults = {"cron": "@daily", "about": user}
    made = [Schedule.objects.get_or_create(task=digest, key=1, defaults=defaults) for _ in "12"]
    assert [is_new for _, is_new in made] == [True, False]
    assert Schedule.objects.filter(task__in=[digest], about=user).delete()[0] == 1


def test_a_task_among_the_defaults_is_not_called(digest):
    defaults = {"task": digest, "cron": "@daily"}
    made = [Schedule.objects.update_or_create(key=1, defaults=defaults) for _ in "12"]
    assert [(row.task, is_new) for row, is_new in made] == [("digest", True), ("digest", False)]


@pytest.mark.parametrize("is_bulk", [False, True])
@pytest.mark.usefixtures("records_on_each_database")
def test_an_update_takes_the_values_that_a_save_takes(digest, is_bulk):
    row = digest.using(key=1, cron="@daily", timezone="CET").repeat()
    values = {"cron": None, "every": HOUR, "timezone": None, "about": User(pk=7), "queue": None}
    if is_bulk:
        vars(row).update(values)
        row.args = ["a"]
        Schedule.objects.bulk_update([row], [*values, "args"])
    else:
        Schedule.objects.update(**values)
    stored = Schedule.objects.values_list(*values).get()
    assert stored == ("", timedelta(0, HOUR), "", "auth.user:7", "")
    assert Schedule.objects.get().args == row.args


def test_a_queryset_is_read_again_after_its_own_write(digest):
    digest.using(key=1, cron="@daily").repeat()
    rows = Schedule.objects.all()
    assert len(rows) == 1
    rows.update(is_paused=True)
    assert [row.is_paused for row in rows] == [True]
    rows.delete()
    assert not rows


def test_a_template_cannot_stop_a_schedule(digest):
    row = digest.using(key=1, cron="@daily").repeat()
    Engine().from_string("{{ row.pause }}{{ row.cancel }}").render(Context({"row": row}))
    assert not Schedule.objects.get().is_paused


@pytest.mark.usefixtures("scratch_registry")
def test_an_error_does_not_quote_a_parameters_default():
    @delayed_task(name="sync")
    def sync(user_id, api_key="hunter2"): ...

    row = Schedule(task=sync, key=1, every=5)
    for call in (sync.enqueue, sync.using(key=1, every=5).repeat, row.save):
        with pytest.raises(TypeError, match=r"It takes \(user_id, api_key=…\)"):
            call()


def test_full_clean_reads_the_task_and_the_object_as_save_does(digest):
    user = User.objects.create(username="ada")
    row = Schedule(task=digest, key=1, every="1h", about=user)
    row.full_clean()
    assert (row.task, row.about, row.every) == (
        "digest",
        f"auth.user:{user.pk}",
        timedelta(0, HOUR),
    )
    with pytest.raises(ValidationError, match="would lose what using"):
        Schedule(task=digest.using(priority=1), key=1, every=5).full_clean()


def test_an_instance_can_be_pickled_deferred_and_copied_but_not_inserted_twice(digest):
    row = pickle.loads(pickle.dumps(digest.using(key=1, cron="@hourly").repeat("a")))
    with pytest.raises(IntegrityError):
        row.save(force_insert=True)
    row.pk, row.key = None, 2
    row.save()
    deferred = Schedule.objects.only("cron").get(key=2)
    deferred.cron = "@daily"
    deferred.save()
    assert Schedule.objects.update(catch_up=F("catch_up") + 1) == 2
    found = [(row.args, row.cron, row.catch_up) for row in Schedule.objects.order_by("key")]
    assert found == [(("a",), "@hourly", 2), (("a",), "@daily", 2)]


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return "postgres" if model is Schedule else None


def test_queries_go_to_the_schedules_own_database(digest, settings):
    settings.DATABASE_ROUTERS = [ReadsFromReplica()]
    schedule = digest.using(key=1, cron="@hourly").repeat()
    assert list(Schedule.objects.all()) == [schedule]


def test_one_tenant_does_not_replace_anothers_schedule(digest, monkeypatch):
    def repeat_in(schema):
        monkeypatch.setattr(connections["default"], "schema_name", schema, raising=False)
        return digest.using(key=7, cron="@daily", about=User(pk=7)).repeat(schema)

    assert repeat_in("acme") == repeat_in("acme")
    with pytest.raises(InvalidOption, match="Put the tenant in the key"):
        repeat_in("globex")
    assert Schedule.objects.get().args == ("acme",)
