from redis import Redis
from rq import Queue

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import batches, is_tuned, moment, setup

_queue = Queue(connection=Redis.from_url(setup()["url"]))
_options = {"result_ttl": 0} if is_tuned() else {}


def noop(total):
    probe.count(total)


async def async_noop(total):
    probe.count(total)


def timer(due_ms, total):
    probe.arrive(due_ms, total)


def slow(number, seconds):
    probe.work(number, seconds)


def enqueue(task, *args):
    _queue.enqueue(task, *args, **_options)


def enqueue_at(due_ms, task, *args):
    _queue.enqueue_at(moment(due_ms), task, *args, **_options)


def enqueue_many(task, calls):
    for batch in batches(calls, 1000):
        _queue.enqueue_many([Queue.prepare_data(task, args, **_options) for args in batch])
