import json
from datetime import UTC, datetime

import django
from celery import Celery
from django.db import transaction

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import setup
from tests.tools.benchmarks.tenants.projects import note_start, quiet_timings, timings_at

# Celery imports this module before it sets Django up.
django.setup()

from django_celery_beat.models import (  # noqa: E402
    CrontabSchedule,
    IntervalSchedule,
    PeriodicTask,
    PeriodicTasks,
)

app = Celery("tasks", broker=setup()["url"])
app.conf.update(task_ignore_result=True, worker_disable_rate_limits=True)


@app.task
def ping():
    probe.count(1)


@app.task
def digest(customer, sections):
    note_start(customer)


def enqueue_ping():
    ping.delay()


def repeat(customer, cron, zone):
    _repeat(customer, crontab=_crontab(cron, zone), interval=None)


def repeat_every(customer, seconds):
    """Returns the time of the first tick."""
    interval, _ = IntervalSchedule.objects.get_or_create(every=seconds, period="seconds")
    return _repeat(customer, crontab=None, interval=interval).date_changed.timestamp() + seconds


def pause(customer):
    row = PeriodicTask.objects.get(name=customer)
    row.enabled = False
    row.save()


def cancel(customer):
    PeriodicTask.objects.get(name=customer).delete()


@transaction.atomic
def fill(count):
    crontabs = [_crontab(*timing) for timing in quiet_timings()]
    PeriodicTask.objects.bulk_create(
        PeriodicTask(name=number, crontab=crontabs[number % len(crontabs)], **_call(number))
        for number in range(1, count + 1)
    )
    PeriodicTasks.update_changed()


@transaction.atomic
def make_due(customers, tick):
    timings = timings_at(tick)
    for number, timing in enumerate(timings):
        rows = PeriodicTask.objects.filter(name__in=customers[number :: len(timings)])
        rows.update(crontab=_crontab(*timing), last_run_at=datetime.now(UTC))
    PeriodicTasks.update_changed()


def _repeat(customer, **timing):
    values = _call(customer) | timing
    return PeriodicTask.objects.update_or_create(name=customer, defaults=values)[0]


def _call(customer):
    kwargs = json.dumps({"sections": ["orders", "reviews"]})
    return {"task": digest.name, "args": json.dumps([customer]), "kwargs": kwargs}


def _crontab(cron, zone):
    names = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    fields = dict(zip(names, cron.split(), strict=True))
    return CrontabSchedule.objects.get_or_create(timezone=zone, **fields)[0]
