from django.core.management import call_command

from django_delayq import delayed_task
from django_delayq.models import JobRecord
from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches, is_tuned, moment

_task = delayed_task(keep_result=0) if is_tuned() else delayed_task


@_task
def noop(total):
    probe.count(total)


@_task
async def async_noop(total):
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
    task.enqueue_many(calls)


def enqueue_spread(due_ms, first, count):
    """Timers that share a millisecond by the hundred, so that they can be enqueued in bulk."""
    for offset, numbers in enumerate(batches(range(first, first + count), 100)):
        noop.using(at=moment(due_ms + offset)).enqueue_many((number,) for number in numbers)


def enqueue_keyed(timers):
    for due_ms, number in timers:
        noop.using(at=moment(due_ms), key=number).enqueue(number)


def migrate():
    call_command("migrate", verbosity=0)


def succeeded_records():
    return JobRecord.objects.filter(state="succeeded").count()
