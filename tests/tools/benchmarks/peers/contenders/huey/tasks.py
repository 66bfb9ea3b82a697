from huey import RedisHuey

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import is_tuned, moment, setup

huey = RedisHuey(url=setup()["url"], results=not is_tuned())


@huey.task()
def noop(total):
    probe.count(total)


@huey.task()
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@huey.task()
def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    task(*args)


def enqueue_at(due_ms, task, *args):
    task.schedule(args, eta=moment(due_ms))


def enqueue_many(task, calls):
    """Its `map` also sends one message at a time."""
    for args in calls:
        task(*args)
