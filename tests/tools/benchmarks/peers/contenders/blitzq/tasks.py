import asyncio

import uvloop
from blitzq import Queue

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches, is_tuned, moment, setup

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
# Its other mode, "fast", acknowledges nothing.
queue = Queue(redis_url=setup()["url"], mode="reliable", store_results=not is_tuned())


@queue.task
def noop(total):
    probe.count(total)


@queue.task
async def async_noop(total):
    probe.count(total)


@queue.task
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@queue.task
def slow(number, seconds):
    probe.work(number, seconds)


async def enqueue(task, *args):
    await task.enqueue(*args)


async def enqueue_at(due_ms, task, *args):
    await task.options(eta=moment(due_ms)).enqueue(*args)


async def enqueue_many(task, calls):
    for batch in batches(calls, 1000):
        await task.enqueue_many(batch)
