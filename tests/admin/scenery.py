"""Puts into Redis what workers would have left there."""

from contextvars import Context

from django_delayq import delayed_workflow
from django_delayq.broker import (
    Leases,
    MetricsStore,
    TaskMetrics,
    Timing,
    Totals,
    get_server,
    get_store,
)
from django_delayq.broker.workers import WorkerProfile
from django_delayq.core import registry
from django_delayq.engine.schedules.in_code import Ticker
from django_delayq.worker.in_process.attempts import run as run_attempt
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, do_chores, store_events


def bury_all(error=None, queue="default"):
    worker = HandWorker(queue)
    while jobs := worker.claim(50):
        for job in jobs:
            worker.bury(job, error)


def many_dead_letters(count, task=echo, error=None):
    jobs = task.enqueue_many([(n,) for n in range(count)])
    bury_all(error, task.queue)
    return jobs


def declare_workflow(body, **options):
    """The test needs the fixture `scratch_registry`."""
    return delayed_workflow(body, name="fulfil", **options)


def run_due_jobs():
    """Call the task of every job that is or becomes due, and store the events."""
    worker = HandWorker()
    while jobs := worker.claim():
        settlement, _ = run_attempt(*jobs, get_store("default").now() / 1000, Context())
        worker.settle(settlement)
        do_chores()
    store_events()


def heartbeat(name="web:7:aa", queues=None, lease=600, **facts):
    queues = tuple(queues or registry.queue_names())
    started = get_store("default").now()
    profile = WorkerProfile(name, "web", 7, queues, 2, 8, started, int(lease * 1000), **facts)
    for queue in queues:
        Leases(get_server(), queue).renew([], profile)


def count_attempts(task, *, duration=0.25, lateness=0.002, **counts):
    attempts = counts.get("succeeded", 0) + counts.get("failed", 0)
    timings = (Timing(attempts, attempts * each, each) for each in (duration, lateness))
    figures = TaskMetrics(**counts)._replace(
        **dict(zip(("duration", "lateness"), timings, strict=True))
    )
    MetricsStore(get_server(), task.queue).add((task.name, 1), {task.name: Totals(figures)})


def tick_once(task):
    """As if no worker had seen to the schedule for a long time."""
    ticker = Ticker(task._options)
    ticker._watermarks.mark_fired(1, "-")
    ticker.fire(get_store(task.queue).now())
