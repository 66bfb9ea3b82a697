"""Plays a worker's part by hand, on the real scripts, for tests that need a job in some state."""

import json
import secrets

from django_delayq import Job, delayed_task
from django_delayq.broker import (
    Claims,
    Client,
    Enqueue,
    EventStream,
    Position,
    QueueStore,
    get_server,
)
from django_delayq.core import fields, ids, registry
from django_delayq.core.job import EventKind, Failure, Settlement
from django_delayq.core.runtime_context import running_job
from django_delayq.db.audit.consumer import store_pending
from django_delayq.engine.dependencies import resolver
from django_delayq.engine.limits import QueueLimits
from django_delayq.worker.execution import outcomes


class HandWorker:
    def __init__(self, queue="default", *, lease=15, isolated=False):
        self.owner = f"by-hand:{secrets.token_hex(3)}"
        self.claims = Claims(
            Client(get_server(), self.owner), queue, lease, QueueLimits(queue), isolated=isolated
        )

    def claim(self, count=1):
        return self.claims.exchange(count).jobs

    def run_all(self):
        """Let every job succeed that can start, one at a time, and return them."""
        jobs = []
        while claimed := self.claim():
            self.succeed(*claimed)
            jobs += claimed
        return jobs

    def settle(self, settlement):
        """Returns the job's new state, or None if the claim had ended."""
        self.claims.settle(settlement)
        [(_, state)] = self.claims.exchange(0).settled
        return state

    def succeed(self, job, result=None):
        return self.settle(outcomes.succeeded(job, result))

    def retry(self, job, delay=0):
        outcome = Failure("ValueError", "boom").to_outcome()
        return self.settle(Settlement(job, EventKind.FAILED, outcome, delay=delay))

    def bury(self, job, error=None):
        try:
            raise error or ValueError("boom")
        except Exception as raised:
            return self.settle(outcomes.unretryable(job, raised))


def declare_task(name="limited", **options):
    """It takes the place of any with its names. The test needs the fixture `scratch_registry`."""
    for known in (name, *options.get("aliases", ())):
        registry._by_name.pop(known, None)
    return delayed_task(lambda *args: None, name=name, **options)


def dead_letter(task, *args, error=None):
    """Enqueue a job into an otherwise idle queue and make it a dead letter."""
    job = task.using(delay=0).enqueue(*args)
    worker = HandWorker(task.queue)
    [claimed] = worker.claim()
    assert claimed.id == job.id
    worker.bury(claimed, error)
    return job


def enqueue_from(claimed, task, *args):
    """Enqueue as the task of a claimed job would."""
    token = running_job.set(claimed)
    try:
        return task.enqueue(*args)
    finally:
        running_job.reset(token)


def enqueue_locked(task, lock, *args):
    """Enqueue as a schedule's row does whose runs may not overlap."""
    token, payload = ids.new_token(), json.dumps([args, {}, {"priority": task._options.priority}])
    command = Enqueue.of(task._options, [(token, payload.encode())])
    extras = {**command.extras, fields.LOCK.name: lock}
    QueueStore(get_server(), task.queue).apply(command._replace(extras=extras))
    return Job(task.queue, token)


def do_chores(*queues):
    """What workers do for dependencies, until nothing is due. Returns the dead letters' ids."""
    deaths = []

    def one_round(queue):
        return resolver.do_chores(queue, lambda job, error: deaths.append(job.id))

    # Each queue twice, since another's chores may have left it some.
    while sum(map(one_round, (queues or ("default",)) * 2)):
        pass
    return deaths


def first_events(queue="default"):
    """The next batch of audit events, with no database involved."""
    stream = EventStream(get_server(), queue)
    return stream.next_batch(stream.next_batch(Position()).stored).events


def store_events(queue="default"):
    store_pending(EventStream(get_server(), queue))
