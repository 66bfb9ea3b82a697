import re
import time
from functools import cache

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.urls import reverse

from django_delayq import delayed_task
from django_delayq.admin import paging
from django_delayq.core import ids
from django_delayq.models import JobRecord, Schedule
from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.tenants.projects import note_start, quiet_timings, timings_at

_TABLE = Schedule._meta.db_table
# The first key of the real rows that SQL copies. No other text in such a row contains its key.
_ORIGINAL = 900_000_000
_DAY = 86_400


@delayed_task
def ping():
    probe.count(1)


@delayed_task
def digest(customer, sections):
    note_start(customer)


@delayed_task(group_rate_limit="2/20s")
def limited(customer, place):
    note_start(customer, place)


@delayed_task(group_rate_limit="2/2s")
def briefly_limited(customer, place):
    note_start(customer, place)


@delayed_task(ordered=True)
def ordered(customer, place):
    note_start(customer, place)


def enqueue_ping():
    ping.enqueue()


def enqueue_for(task, customer, count):
    """Returns the time of the call."""
    called = time.time()
    calls = [(customer, place) for place in range(count)]
    globals()[task].using(group=customer).enqueue_many(calls)
    return called


def repeat(customer, cron, zone):
    _repeat(customer, cron=cron, timezone=zone)


def repeat_every(customer, seconds):
    """Returns the time of the first tick."""
    return _repeat(customer, every=seconds, overlap=True).next_at.timestamp()


def pause(customer):
    assert digest.get_schedule(customer).pause()


def cancel(customer):
    assert digest.get_schedule(customer).cancel()


def id_of(customer):
    return digest.get_schedule(customer).pk


def fill(count):
    """Gives each customer from 1 to `count` a copy of a row that `repeat()` has made."""
    originals = _make_originals(quiet_timings())
    columns = [field.column for field in Schedule._meta.concrete_fields if not field.primary_key]
    own = {name: f'replace("{name}", "key", n::text)' for name in ("key", "about", "payload")}
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join(own.get(name, f'"{name}"') for name in columns)
    _execute(
        f"INSERT INTO {_TABLE} ({names}) SELECT {values} FROM generate_series(1, {count}) n "
        f"JOIN {_TABLE} ON key::int = {_ORIGINAL} + mod(n, {len(originals)}) ORDER BY n"
    )
    Schedule.objects.filter(key__in=originals).delete()


def make_due(customers, tick):
    """Makes the customers' schedules tick daily at this second, as they did yesterday."""
    originals = _make_originals(timings_at(tick))
    keys = list(map(str, customers))
    found = "SELECT id FROM {} JOIN unnest(%s::text[]) AS wanted (key) USING (key)"
    rows = [pk for (pk,) in _execute(found.format(_TABLE), keys)]
    jobs = [ids.join(digest.queue, ids.token_of_row(pk, (tick - _DAY) * 1000)) for pk in rows]
    copied = ("cron", "timezone", "next_tick", "origin", "fingerprint")
    _execute(
        f"WITH original AS MATERIALIZED (SELECT * FROM {_TABLE} WHERE key = ANY(%s)) "
        f"UPDATE {_TABLE} copy SET last_job = due.job, "
        + ", ".join(f"{name} = original.{name}" for name in copied)
        + " FROM unnest(%s::bigint[], %s::text[]) AS due (id, job), original "
        f"WHERE copy.id = due.id AND original.key::int = {_ORIGINAL} + mod(due.id, %s)",
        *(originals, rows, jobs, len(originals)),
    )
    Schedule.objects.filter(key__in=originals).delete()


def succeeded_records(task):
    return JobRecord.objects.filter(task=globals()[task].name, state="succeeded").count()


def visit(query, is_full):
    """Requests the admin's list, which must show a full page or else one schedule."""
    address = reverse("admin:django_delayq_schedule_changelist")
    page = _client().get(address, query).text
    rows = len(set(re.findall(rf'href="{address}(\d+)/change/', page)))
    assert rows == (paging.SIZE if is_full else 1), f"{query} shows {rows} schedules"


def _repeat(customer, **timing):
    schedule = digest.using(key=customer, about=User(pk=customer), **timing)
    return schedule.repeat(customer, sections=["orders", "reviews"])


def _make_originals(timings):
    for number, (cron, zone) in enumerate(timings):
        repeat(_ORIGINAL + number, cron, zone)
    return [str(_ORIGINAL + number) for number in range(len(timings))]


def _execute(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


@cache
def _client():
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    return client
