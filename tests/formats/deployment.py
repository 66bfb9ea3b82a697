"""A project's tasks and its site, which run unchanged on the first release and on this one."""

import json
import os
import time
from datetime import timedelta
from multiprocessing.connection import Client
from unittest import mock

from django.db import connection, transaction
from django.utils import timezone

import django_delayq
from django_delayq import Retry, RetryAfter, current_job, delayed_task, get_job, get_queue
from django_delayq.models import JobRecord, OutboxRow
from tests.project.journal import note

urlpatterns = []


@delayed_task(name="echo")
def echo(label, password=None):
    note("ran", label=label, package=django_delayq.__file__)
    return [label, password]


@delayed_task(name="charge", atomic=True, concurrency=1)
def charge(label):
    return echo(label)


@delayed_task(name="handler", queue="mail")
def handler(label):
    echo(" ".join([label, *current_job().prerequisites]))


@delayed_task(name="third_time_lucky", retry=Retry(1, backoff=0))
def third_time_lucky(label):
    if current_job().attempt < 3:
        raise django_delayq.exceptions.BrokerUnavailable(label)
    echo(label)
    _, _, overrides, *_ = *json.loads(current_job()._job.payload), {}, {}
    return overrides.get("later_field")


# The first release's code has the task from before it was given a rate.
KNOWS_GROUPS = hasattr(RetryAfter, "group")


@delayed_task(name="webhook", **({"group_rate_limit": "1/h"} if KNOWS_GROUPS else {}))
def webhook(label):
    if label == "throttled" and KNOWS_GROUPS:
        raise RetryAfter(3, group=True)
    echo(label)


@delayed_task(name="in_order", **({"ordered": True} if KNOWS_GROUPS else {}))
def in_order(label):
    echo(label)


@delayed_task(name="roomy", rate_limit="10000/s", concurrency=100)
def roomy(label):
    echo(label)


class Site:
    """What a test can ask of a site's process. Jobs go by their ids."""

    def package(self):
        return django_delayq.__file__

    def enqueue(self, label, task="echo", password=None, **options):
        arguments = {"password": password} if password else {}
        if "on_dead" in options:
            options["on_dead"] = globals()[options["on_dead"]]
        return globals()[task].using(**options).enqueue(label, **arguments).id

    def enqueue_and_die(self, label, **options):
        """Dies after the commit, which moves an ordered job's row, and before the send."""
        with mock.patch.object(connection, "run_and_clear_commit_hooks"), transaction.atomic():
            job_id = self.enqueue(label, **options)
        connection.run_on_commit.clear()
        return job_id

    def enqueue_with_later_field(self, label, text, **options):
        """As docs/architecture.md says to store a new feature's text."""
        with mock.patch.object(
            type(echo._options), "overrides", return_value={"later_field": text}
        ):
            return self.enqueue_and_die(label, task="third_time_lucky", **options)

    def contend_for_a_lock(self, labels):
        """Only this release can. The first job is left with a worker that is gone."""
        from tests.support.claiming import HandWorker, enqueue_locked

        jobs = [enqueue_locked(echo, 10**14 - 1, label) for label in labels]
        HandWorker(lease=0.1).claim(len(jobs))
        return {job.id: str(job.state) for job in jobs}

    def prefetch_and_vanish(self, count):
        """Only this release can. Returns how each claim counts towards its rate."""
        from tests.support.claiming import HandWorker

        claimed = HandWorker(lease=0.1).claims.exchange(count, idle=1).jobs
        return [job.extras["paced"] for job in claimed]

    def repeat_and_fire(self, label, *, is_sent):
        """Only this release can. Fires a tick as a worker does, which may die before it sends."""
        from django_delayq.db import pairing
        from django_delayq.engine.schedules import firing

        schedule = third_time_lucky.using(key=label, cron="@yearly", retry=Retry(2, backoff=0))
        schedule = schedule.repeat(label)
        schedule.count_from(timezone.now() - timedelta(days=366))
        installation = pairing.require().id
        with transaction.atomic():
            firing.fire_due(installation, "default", round(time.time() * 1000))
            if not is_sent:
                connection.run_on_commit.clear()
        return third_time_lucky.get_schedule(label).last_job

    def schedules(self):
        return list(django_delayq.models.Schedule.objects.values())

    def cancel(self, key):
        with transaction.atomic():
            echo.by_key(key).cancel()

    def reschedule(self, job_id):
        return str(get_job(job_id).reschedule(delay=0))

    def replay(self, error=django_delayq.BrokerUnavailable):
        return get_queue().replay(error=error)

    def count_timers(self):
        return get_queue().stats().scheduled

    def evicted_keys(self):
        """Only this release can tell."""
        broker = django_delayq.broker
        return broker.find_damage(broker.get_server(), "default", read_only=True)

    def result(self, job_id):
        return get_job(job_id).result(30)

    def recorded(self):
        """Each job's state by its record, or None while an operation is not recorded."""
        states = dict(JobRecord.objects.values_list("pk", "state"))
        return None if OutboxRow.objects.exists() else states


def serve():
    with Client(os.environ["SITE_ADDRESS"]) as test:
        while True:
            name, args, kwargs = test.recv()
            try:
                test.send(getattr(Site(), name)(*args, **kwargs))
            except Exception as error:
                test.send(RuntimeError(f"{type(error).__name__}: {error}"))
