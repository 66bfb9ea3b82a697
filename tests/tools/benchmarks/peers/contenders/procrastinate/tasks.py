import asyncio

import uvloop
from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())


@app.task
def noop(total):
    probe.count(total)


def enqueue(task, total):
    task.defer(total=total)


def enqueue_many(task, calls):
    for batch in batches(calls, 1000):
        task.batch_defer(*({"total": total} for (total,) in batch))


def enqueue_timeout(order_id):
    noop.configure(schedule_in={"minutes": 30}, queueing_lock=str(order_id)).defer(total=order_id)


def has_waiting(total):
    return ProcrastinateJob.objects.count() == total


def has_recorded(total):
    return ProcrastinateJob.objects.filter(status="succeeded").count() == total
