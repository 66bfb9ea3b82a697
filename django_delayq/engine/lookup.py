"""Finds a job wherever it is by now: in a transaction, the outbox, Redis or the records."""

from collections.abc import Callable, Iterator
from functools import partial

from ..broker import EventStream, Target, find_damage, get_server, get_store
from ..core import registry
from ..core.job import State, StoredJob
from ..core.options import Options
from ..db import sql
from ..db.audit.reader import find_job, find_record
from ..db.outbox import on_commit, pending
from ..exceptions import BrokerUnavailable
from . import former_queues

Finder = Callable[[], StoredJob | None]


def by_token(queue: str, token: str) -> StoredJob | None:
    in_redis = partial(get_store(queue).lookup, Target(token))
    in_outbox = partial(pending.job, queue, token)
    return (
        on_commit.uncommitted_job(token)
        or _unless_down(queue, in_redis, in_outbox)
        or in_outbox()
        or sql.outside_event_loop(partial(find_job, queue, token))
        # The job may have moved from the outbox to Redis since the first check.
        or in_redis()
        or _evicted(queue, token)
    )


def unsent(queue: str, token: str) -> StoredJob | None:
    return on_commit.uncommitted_job(token) or pending.job(queue, token)


def _evicted(queue: str, token: str) -> StoredJob | None:
    """A job that Redis evicted with its events. Its row has a receipt until the repair begins."""
    job = pending.job(queue, token, sent_too=True)
    return job if job and find_damage(get_server(), queue) else None


def payload_of(job: StoredJob) -> bytes:
    """The job's payload, which for a finished job only the audit trail has. Empty if none does."""
    if job.payload or not registry.keeps_events():
        return job.payload

    def in_record() -> bytes:
        record = find_record(job.id) if registry.keeps_records() else None
        return record.payload.encode() if record else b""

    def in_stream() -> bytes:
        events = EventStream(get_server(), job.queue).of_job(job.token, after=0)
        return next((event.job.payload for event in events if event.job.payload), b"")

    # An event leaves the stream only after it is stored, so this order misses none.
    return sql.outside_event_loop(lambda: in_record() or in_stream() or in_record())


def by_key(options: Options, key: str) -> StoredJob | None:
    incoming = pending.holder(*next(key_targets(options, key)))
    if incoming and not incoming.yields:
        return incoming.job
    waiting = incoming.job if incoming else None
    holder = _unless_down(options.queue, partial(key_holder, options, key), lambda: waiting)
    return holder if holder and holder.state is not State.RUNNING else waiting or holder


def _unless_down(queue: str, in_redis: Finder, in_outbox: Finder) -> StoredJob | None:
    if get_server().breaker.is_open(queue) and (job := in_outbox()):
        return job
    try:
        return in_redis()
    except BrokerUnavailable:
        if job := in_outbox():
            return job
        raise


def names_by_queue(options: Options) -> dict[str, list[str]]:
    """The queues that the task declares, and then any other that still has its keyed jobs."""
    names = options.names_by_queue()
    for queue in former_queues.of_task(options.name):
        names.setdefault(queue, names[options.queue])
    return names


def key_targets(options: Options, key: str) -> Iterator[tuple[str, Target]]:
    """The queues where a job with the key may be, the task's current one first."""
    for queue, names in names_by_queue(options).items():
        yield queue, Target(key, names)


def key_holder(options: Options, key: str, outside: str = "") -> StoredJob | None:
    """The unstarted job with the key, or else one that is running."""
    running = None
    for queue, target in key_targets(options, key):
        job = None if queue == outside else get_store(queue).lookup(target)
        if job and job.state is not State.RUNNING:
            return job
        running = running or job
    return running
