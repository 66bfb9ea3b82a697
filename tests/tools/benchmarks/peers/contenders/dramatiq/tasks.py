import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import setup

broker = RedisBroker(url=setup()["url"])
if setup()["purpose"] == "async":
    broker.add_middleware(AsyncIO())
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(total):
    probe.count(total)


@dramatiq.actor
async def async_noop(total):
    probe.count(total)


@dramatiq.actor
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@dramatiq.actor
def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    task.send(*args)


def enqueue_at(due_ms, task, *args):
    task.send_with_options(args=args, delay=max(due_ms - int(time.time() * 1000), 0))


def enqueue_many(task, calls):
    """Its groups also send one message at a time."""
    for args in calls:
        task.send(*args)
