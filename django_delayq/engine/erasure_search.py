"""Finds the jobs that an erasure covers: an object's, or one job and its handlers and steps.

A job moves from the outbox to Redis, and from there through the stream to its record. A search asks
in that order, so that it cannot miss a job that moves meanwhile.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count

from ..broker import Eraser, EventStream, Inspection, get_server
from ..core import fields, handlers, ids, registry
from ..db import erasure as in_tables
from ..db import pairing, sql, tables, workflows
from ..db.audit import checkpoints, consumer
from ..db.outbox import aliases
from ..db.outbox.erasures import Batch, Erasure
from ..exceptions import DelayQError

# A handler's job has an id for each death. The search ends after this many unused ones in a row.
_DEATHS_AT_ONCE = 100


class LongBacklog(DelayQError):
    """There are more outbox rows or audit events than this process should go through."""


class Search:
    """One search for an erasure's jobs. It skips a store that fails, and lists it in `failures`.

    It also finds the jobs that are only in a stream if it `stores_events`, which it must not do
    inside a transaction. With a `limit`, an outbox or a stream that is longer counts as failed.
    """

    def __init__(self, erasure: Erasure, *, stores_events: bool, limit: int | None = None) -> None:
        self.failures: list[Exception] = []
        self._erasure = erasure
        self._stores_events = stores_events
        self._limit = limit
        self._queues = sorted({*registry.queue_names(), *self._in_records(checkpoints.queues)})

    def job_ids(self) -> set[str]:
        if self._erasure.about:
            return self._about(self._erasure.about)
        found = self._with_handlers(self._erasure.job_id)
        # Only a job that has handlers is worth storing every queue's events for.
        if len(found) > 1:
            self._store_events()
            found |= self._with_handlers(self._erasure.job_id)
        find_steps = partial(workflows.step_jobs, self._erasure.job_id)
        steps = self._in_records(lambda: sql.if_migrated(tables.records_alias(), find_steps, []))
        return found.union(*map(self._with_handlers, steps))

    def earlier_job_ids(self) -> set[str]:
        """Like `job_ids`, without the jobs that were enqueued after the call of forget()."""
        erasure, schedules = self._erasure, set(self._erasure.schedules or ())

        def is_earlier(job_id: str) -> bool:
            # A tick can fire after the call, until its schedule is deleted.
            token = job_id.rpartition(".")[2]
            return not erasure.about or token < erasure.call or ids.is_of_rows(token, schedules)

        return set(filter(is_earlier, self.job_ids()))

    def _about(self, label: str) -> set[str]:
        found = self._in_outboxes(partial(self._pending_about, label=label))
        found |= self._in_redis(lambda queue: eraser(queue).tokens_about(label))
        self._store_events()
        return found | self._in_records(partial(in_tables.recorded_about, label))

    def _pending_about(self, alias: str, label: str) -> list[str]:
        # The latest rows are always searched, since they include the caller's own transaction.
        if after := in_tables.row_before_latest(alias, self._limit) if self._limit else 0:
            self.failures.append(LongBacklog(f"The outbox has over {self._limit:,} rows."))
        return in_tables.pending_about(alias, label, after)

    def _with_handlers(self, job_id: str) -> set[str]:
        """The job, the jobs of its `on_dead` handler, and those of that handler's own."""
        found = {job_id}
        for first in count(1, _DEATHS_AT_ONCE):
            deaths = range(first, first + _DEATHS_AT_ONCE)
            if not (existing := self._existing([handlers.token_of(job_id, n) for n in deaths])):
                break
            found.update(*map(self._with_handlers, existing))
        return found

    def _existing(self, tokens: Sequence[str]) -> set[str]:
        """The ids of the jobs that have one of these tokens, in any queue."""

        def in_redis(queue: str) -> Iterator[str]:
            return (job.token for job in Inspection(get_server().breaker, queue).summaries(tokens))

        found = self._in_outboxes(partial(in_tables.pending_among, tokens=tokens))
        found |= self._in_redis(in_redis)
        for queue in self._queues:
            job_ids = [ids.join(queue, token) for token in tokens]
            found |= self._in_records(partial(in_tables.recorded_states, job_ids))
        return found

    def _in_outboxes(self, find: Callable[[str], list[str]]) -> set[str]:
        found = set(chain(*aliases.in_each(find)))
        if not aliases.all_readable():
            self.failures.append(DelayQError("The outbox of a database cannot be read."))
        return found

    def _in_redis(self, find_tokens: Callable[[str], Iterable[str]]) -> set[str]:
        found: set[str] = set()
        for queue in self._queues:
            with collecting(self.failures):
                found.update(ids.join(queue, token) for token in find_tokens(queue))
        return found

    def _in_records(self, find: Callable[[], Iterable[str]]) -> set[str]:
        with collecting(self.failures):
            if has_records():
                return sql.in_savepoint(tables.records_alias(), lambda: set(find()))
        return set()

    def _store_events(self) -> None:
        for queue in self._queues if self._stores_events else ():
            with collecting(self.failures):
                store_events(queue, self._limit)


def successors(batch: Batch) -> list[str]:
    """The later jobs about the object that the batch's attempts have enqueued with their own key.

    The key is erased by now, but jobs with the same key have the same partition.
    """
    partitions = set(map(ids.partition_of_token, batch.tokens))
    tokens = eraser(batch.queue).tokens_about(batch.about) if batch.about else ()
    later = [each for each in tokens if each > batch.call]
    later = [each for each in later if ids.partition_of_token(each) in partitions]
    jobs = Inspection(get_server().breaker, batch.queue).summaries(later) if later else []
    return [job.id for job in jobs if job.has(fields.SERIES)]


def store_events(queue: str, limit: int | None = None) -> None:
    """Empty the queue's stream of what it holds now, since Redis cannot change an entry."""
    stream = EventStream(get_server(), queue)
    if not has_records() or not (length := stream.length()):
        return
    if limit and length > limit:
        raise LongBacklog(f"The queue {queue} has {length:,} audit events to store first.")
    # A copy of the database must not take the original's events.
    pairing.before_sending()
    consumer.store_all_so_far(stream)


def has_records() -> bool:
    """Whether streams are stored. With an outbox they are, whatever the audit level."""
    is_in_use = registry.keeps_records() or bool(aliases.with_outbox())
    return is_in_use and aliases.is_allowed(tables.records_alias())


def all_queues() -> list[str]:
    return sorted({*registry.queue_names(), *(checkpoints.queues() if has_records() else ())})


def eraser(queue: str) -> Eraser:
    return Eraser(get_server().breaker, queue)


@contextmanager
def collecting(failures: list[Exception]) -> Iterator[None]:
    """Keep one queue's or database's failure from holding up the others."""
    try:
        yield
    except Exception as error:
        failures.append(error)
