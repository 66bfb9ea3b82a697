import asyncio
import os

import uvloop
from ardiq import Ardiq

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches, is_tuned, setup

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
_options = {"result_ttl_ms": 0} if is_tuned() else {}
if "BENCH_CONCURRENCY" in os.environ:
    _options["concurrency"] = int(os.environ["BENCH_CONCURRENCY"])
app = Ardiq(redis_url=setup()["url"], **_options)


@app.task()
def noop(total):
    probe.count(total)


@app.task()
async def async_noop(total):
    probe.count(total)


@app.task()
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@app.task()
def slow(number, seconds):
    probe.work(number, seconds)


async def enqueue(task, *args):
    await task.enqueue(*args)


async def enqueue_at(due_ms, task, *args):
    await task.options(schedule_ms=due_ms).enqueue(*args)


async def enqueue_many(task, calls):
    for batch in batches(calls, 1000):
        await app.enqueue_many([task.prepare(*args) for args in batch])
