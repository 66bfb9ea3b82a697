import io
from datetime import timedelta

from django.conf import settings
from django.core.management import call_command
from django.test import override_settings

from django_delayq import delayed_task, get_queue
from django_delayq.models import JobRecord
from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches, is_tuned, moment

_task = delayed_task(keep_result=0) if is_tuned() else delayed_task
_latest_job = None


@_task
def noop(total):
    probe.count(total)


@_task
async def async_noop(total):
    probe.count(total)


@delayed_task(keep_result=0, concurrency=1000, rate_limit="1000000/s")
def limited_noop(total):
    probe.count(total)


@_task
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@_task
def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    task.enqueue(*args)


def enqueue_at(due_ms, task, *args):
    task.using(at=moment(due_ms)).enqueue(*args)


def enqueue_many(task, calls):
    global _latest_job
    _latest_job = task.enqueue_many(calls)[-1]


def enqueue_timeout(order_id):
    noop.using(delay=1800, key=order_id).enqueue(order_id)


def enqueue_spread(due_ms, first, count):
    """Timers that share a millisecond by the hundred, so that they can be enqueued in bulk."""
    for offset, numbers in enumerate(batches(range(first, first + count), 100)):
        noop.using(at=moment(due_ms + offset)).enqueue_many((number,) for number in numbers)


def enqueue_keyed(timers):
    for due_ms, number in timers:
        noop.using(at=moment(due_ms), key=number).enqueue(number)


def has_waiting(total):
    stats = get_queue("default").stats()
    return stats.ready + stats.scheduled == total


def has_recorded(total, state="succeeded"):
    records = JobRecord.objects.filter(state=state)
    # Counting them all at each poll would take CPU from the worker that is being timed.
    if _latest_job and not records.filter(pk=_latest_job.id).exists():
        return False
    return records.count() == total


def prune():
    """Deletes the records that are a second old."""
    retention = {"RETENTION": {"succeeded": timedelta(seconds=1)}}
    with override_settings(DELAYQ=settings.DELAYQ | retention):
        call_command("delayq", "prune", stdout=io.StringIO())


def count_records():
    return JobRecord.objects.count()
