"""Finds a job wherever it is by now: in a transaction, the outbox, Redis or the records."""

from collections.abc import Callable
from functools import partial

from ..broker import Subject, get_server, get_store
from ..core.job import State, StoredJob
from ..core.options import Options
from ..db import sql
from ..db.audit.reader import recall
from ..db.outbox import on_commit, pending
from ..exceptions import BrokerUnavailable
from . import keys

Search = Callable[[], StoredJob | None]


def by_token(queue: str, token: str) -> StoredJob | None:
    in_redis = partial(get_store(queue).lookup, Subject(token))
    in_outbox = partial(pending.job, queue, token)
    return (
        on_commit.uncommitted_job(token)
        or _unless_down(queue, in_redis, in_outbox)
        or in_outbox()
        or sql.off_the_loop(partial(recall, queue, token))
        # It may have left the outbox just after the first look.
        or in_redis()
    )


def by_key(options: Options, key: str) -> StoredJob | None:
    successor = pending.successor(*next(keys.places(options, key)))
    if successor and not successor.yields:
        return successor.job
    waiting = successor.job if successor else None
    holder = _unless_down(options.queue, partial(keys.holder, options, key), lambda: waiting)
    return holder if holder and holder.state is not State.RUNNING else waiting or holder


def _unless_down(queue: str, in_redis: Search, in_outbox: Search) -> StoredJob | None:
    if get_server().breaker.is_open(queue) and (job := in_outbox()):
        return job
    try:
        return in_redis()
    except BrokerUnavailable:
        if job := in_outbox():
            return job
        raise
