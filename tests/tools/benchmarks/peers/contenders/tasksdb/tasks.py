from datetime import timedelta

from django.db import transaction
from django.tasks import task
from django.utils import timezone
from django_tasks_db.models import DBTaskResult

from tests.tools.benchmarks.peers import probe


@task
def noop(total):
    probe.count(total)


def enqueue(task, *args):
    task.enqueue(*args)


def enqueue_many(task, calls):
    """It has no bulk call, but the jobs can share a commit."""
    with transaction.atomic():
        for args in calls:
            task.enqueue(*args)


def enqueue_timeout(order_id):
    """It has no keys."""
    noop.using(run_after=timezone.now() + timedelta(minutes=30)).enqueue(order_id)


def has_waiting(total):
    return DBTaskResult.objects.count() == total


def has_recorded(total):
    return DBTaskResult.objects.successful().count() == total
