from functools import cache

from celery import Celery

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import is_tuned, moment, setup

app = Celery("tasks", broker=setup()["url"])
if is_tuned():
    app.conf.update(task_ignore_result=True, worker_disable_rate_limits=True)
if setup()["purpose"] == "quiet":
    # The timeout of its blocking pop, which a new message ends at once.
    app.conf.broker_transport_options = {"polling_interval": 300}


@app.task
def noop(total):
    probe.count(total)


@app.task
def timer(due_ms, total):
    probe.arrive(due_ms, total)


@app.task
def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    task.apply_async(args, producer=_producer())


def enqueue_at(due_ms, task, *args):
    task.apply_async(args, eta=moment(due_ms), producer=_producer())


def enqueue_many(task, calls):
    with _producer().batch():
        for args in calls:
            enqueue(task, *args)


@cache
def _producer():
    """Holding one saves taking it from the pool for each message."""
    return app.producer_pool.acquire(block=True)
