"""Decides, before a replay is sent, whether the dead letter would run again.

Redis checks the key too, but a caller in a transaction or an outage gets no answer from Redis.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from ..broker import (
    Cancel,
    Command,
    Discard,
    Enqueue,
    QueueStore,
    Replay,
    ReplayRequest,
    Target,
    get_server,
    monotonic,
)
from ..core import fields, ids
from ..core.job import MALFORMED, Outcome, State, StoredJob
from ..core.time_values import format_time
from ..db import sql, tables
from ..db.audit import lost_jobs
from ..db.audit.reader import as_job, recorded
from ..db.outbox import pending
from ..exceptions import BrokerUnavailable

_UNSTARTED = (State.SCHEDULED, State.WAITING, State.READY)


class ReplayRefusal(Enum):
    """Why a dead letter stays dead."""

    KEY_TAKEN = auto()
    EXPIRED = auto()
    MALFORMED = auto()  # or it has lost its arguments


def why_refused(job: StoredJob, refusal: ReplayRefusal) -> str:
    if refusal is ReplayRefusal.MALFORMED:
        return f"Job {job.id} holds no call that a task can run. Discard it."
    if refusal is ReplayRefusal.EXPIRED:
        expired = format_time(job.number(fields.EXPIRES_AT), with_zone=True)
        return (
            f"Job {job.id} cannot be replayed, because it had to start by {expired}. "
            "Discard it, and enqueue a new job if the work is still needed."
        )
    return (
        f"Job {job.id} cannot be replayed, because another job of {job.task} now has its "
        f"key {job.key!r}. Cancel that job, or discard this one."
    )


def refusals(
    queue: str, letters: Sequence[tuple[StoredJob, ReplayRequest]], *, is_deferred: bool
) -> dict[str, Outcome | ReplayRefusal]:
    """By token, the dead letters that would not run, once all that comes before has applied."""
    partitions = {ids.partition_of_token(job.token) for job, _ in letters}
    commands = pending.commands(queue, partitions, uncommitted_too=is_deferred)
    refused = {}
    for job, request in letters:
        earlier = commands[ids.partition_of_token(job.token)]
        if (refusal := _refusal(job, request.names, earlier)) is None:
            earlier.append(Replay([request]))
        else:
            refused[job.token] = refusal
    return refused


def _refusal(
    job: StoredJob, names: Sequence[str], earlier: Sequence[Command]
) -> Outcome | ReplayRefusal | None:
    if job.task == MALFORMED or not job.payload:
        return ReplayRefusal.MALFORMED
    if _has_expired(job):
        return ReplayRefusal.EXPIRED

    def is_on_key(key: str | None, other_names: Sequence[str]) -> bool:
        return key is not None and key == job.key and not set(names).isdisjoint(other_names)

    holder = None if job.key is None else _unstarted_holder(job.queue, job.key, names)
    for command in earlier:
        match command:
            case Enqueue(jobs=[(token, _)]) if is_on_key(command.key, command.names):
                holder = holder if holder and command.on_conflict == "keep" else token
            case Cancel(target) if is_on_key(*target) or target.token_or_key == holder:
                holder = holder if command.only_running else None
            case Discard([(job.token, _)]):
                return Outcome.NOT_FOUND
            case Replay([(job.token, *_)]) if holder is None:
                return Outcome.NOT_FOUND
            case Replay([(token, _, other_names, *_)]) if holder is None and job.key is not None:
                # The same partition suggests the same key, but two keys can share one.
                holder = token if is_on_key(_key_of(job.queue, token), other_names) else None
    return ReplayRefusal.KEY_TAKEN if holder else None


def _has_expired(job: StoredJob) -> bool:
    """Whether the job's deadline is a moment that has passed. A duration restarts with a replay."""
    expires = job.get(fields.EXPIRES_AT)
    if expires is None or job.has(fields.EXPIRES_IN):
        return False
    try:
        now = _store(job.queue).now()
    except BrokerUnavailable:
        now = int(get_server().clock(job.queue).not_before(monotonic()) * 1000)
    return expires < now


def _unstarted_holder(queue: str, key: str, names: Sequence[str]) -> str | None:
    """The token of the key's unstarted job, from the records while Redis is down."""

    def in_records() -> StoredJob | None:
        keyed = lost_jobs.records(queue).exclude(key="").filter(key=key, task__in=names)
        unstarted = keyed.filter(state__in=_UNSTARTED)
        return next((as_job(record) for record in unstarted if record.key == key), None)

    try:
        job = _store(queue).lookup(Target(key, names))
    except BrokerUnavailable:
        job = sql.outside_event_loop(partial(sql.in_savepoint, tables.records_alias(), in_records))
    return job.token if job and job.state in _UNSTARTED else None


def _key_of(queue: str, token: str) -> str | None:
    job = find_even_in_outage(queue, token)
    return job.key if job else None


def find_even_in_outage(queue: str, token: str) -> StoredJob | None:
    """Find a dead letter in Redis or, while Redis is down, in its record."""
    try:
        job = _store(queue).lookup(Target(token))
    except BrokerUnavailable:
        # Catch more than database errors, since a test case may forbid queries.
        with suppress(Exception):
            read = partial(
                sql.in_savepoint, tables.records_alias(), partial(recorded, queue, token)
            )
            if (job := sql.outside_event_loop(read)) and job.state is State.DEAD:
                return job
        raise
    return job if job and job.state is State.DEAD else None


def _store(queue: str) -> QueueStore:
    """The queue in Redis, failing at once during a known outage."""
    server = get_server()
    return QueueStore(server, queue, server.breaker)
