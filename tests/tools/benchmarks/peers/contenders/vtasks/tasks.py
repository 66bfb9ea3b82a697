from django.tasks import task_backends
from django_vtasks import task

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import is_tuned, moment

_task = task(on_commit=False) if is_tuned() else task


@_task
def noop(total):
    probe.count(total)


@_task
async def async_noop(total):
    probe.count(total)


@_task
async def batch_noop(jobs):
    for job in jobs:
        probe.count(*job["args"])


@_task
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@_task
def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    task.enqueue(*args)


def enqueue_at(due_ms, task, *args):
    task.using(run_after=moment(due_ms)).enqueue(*args)


def enqueue_many(task, calls):
    task_backends["default"].enqueue_many([(task, args, {}) for args in calls])
