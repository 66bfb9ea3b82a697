"""Carries out forget(): stops jobs, and erases their data from Redis and from every table.

The caller's transaction commits an `Erasure`, and an ordinary cancel and discard of each job. The
rest follows the commit, in the direction in which a job's data flows: the outbox is sent, Redis is
erased, its events are stored, and the tables are erased. So nothing is left on its way to a place
that is already clean. Every step can be repeated, and workers repeat them until all have succeeded.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain

from django.db import connections, transaction

from ..broker import Cancel, Discard, Eraser, EventStream, Target, get_server, in_batches
from ..core import ids, registry
from ..core.job import Outcome
from ..core.text import describe_error
from ..db import erasure as in_tables
from ..db import pairing, sql, tables
from ..db.audit import checkpoints, consumer, outbox_cleanup
from ..db.outbox import aliases, erasures, on_commit
from ..db.outbox.erasures import Erasure
from ..db.outbox.operations import Operation
from ..db.outbox.sender import OutboxSender
from ..db.throttled_log import log_throttled
from ..exceptions import BrokerError, DelayQError
from .submit import submit

# Of several jobs' outcomes, the caller gets the one that comes first here.
_PRECEDENCE = (Outcome.PENDING, Outcome.RUNNING, Outcome.APPLIED, Outcome.NOT_FOUND)


def forget(erasure: Erasure, alias: str) -> Outcome:
    """Carry out an erasure now, or on commit if the database `alias` is in a transaction."""
    is_in_transaction = on_commit.in_transaction(alias)
    if not aliases.has_outbox(alias):
        if not is_in_transaction:
            return sql.outside_event_loop(partial(_finish_without_outbox, erasure))
        _after_commit(alias, partial(_finish_without_outbox, erasure))
        return Outcome.PENDING
    return sql.where_writable(partial(_commit_and_finish, erasure, alias))


def finish(alias: str, call: str | None = None) -> Outcome:
    """Carry out the database's pending erasures, or one call's. Raises after doing all it can."""
    failures: list[Exception] = []
    outcomes = []
    for erasure in [each for each in erasures.pending(alias, call) if each.about]:
        with _collecting(failures):
            _add_jobs(erasure, alias, _search(erasure, _queues()))
            erasures.remove(alias, erasure)
            outcomes.append(Outcome.NOT_FOUND)
    batches = [each for each in erasures.pending(alias, call) if each.tokens]
    for queue in {batch.queue for batch in batches}:
        with _collecting(failures):
            for batch, outcome in _erase(queue, [each for each in batches if each.queue == queue]):
                outcomes.append(outcome)
                if outcome not in (Outcome.PENDING, Outcome.RUNNING):
                    erasures.remove(alias, batch)
    if failures:
        raise failures[0]
    return min(outcomes, key=_PRECEDENCE.index, default=Outcome.APPLIED)


def finish_all() -> None:
    for alias in aliases.in_use():
        if aliases.has_table(alias) and erasures.exist(alias):
            finish(alias)


def cancel_pending(alias: str, queue: str) -> None:
    """Cancel the queue's jobs that a caller of forget() could not find while Redis was down."""
    for erasure in erasures.pending(alias):
        if erasure.about:
            _add_jobs(erasure, alias, _earlier(erasure, _in_redis(erasure.about, queue)))


def repeat(queue: str, job_ids: Sequence[str]) -> None:
    """Erase those of the jobs again that were forgotten, after Redis has gone back in time."""
    if tokens := ids.by_queue(in_tables.forgotten_among(job_ids))[queue]:
        _erase(queue, [Erasure("", queue=queue, tokens=tokens)])


def _commit_and_finish(erasure: Erasure, alias: str) -> Outcome:
    outcomes = [Outcome.PENDING]

    def try_to_finish() -> None:
        try:
            outcomes.append(finish(alias, erasure.call))
        # The caller has committed, so it must not fail now.
        except Exception as error:
            message = "An erasure waits in the outbox until a worker can complete it. %s"
            log_throttled(message, describe_error(error))

    with transaction.atomic(alias):
        # This write comes first: SQLite does not wait for its lock after a transaction has read.
        erasures.add(alias, erasure)
        _after_commit(alias, try_to_finish)
        if erasure.about:
            _add_jobs(erasure, alias, _known_now(erasure.about))
        else:
            _stop(erasure, alias)
    return outcomes[-1]


def _after_commit(alias: str, work: Callable[[], object]) -> None:
    """Run `work` once the database `alias`, and then the records' database, has committed."""

    def unless_records_are_open() -> None:
        # Redis drops the events that are stored, so storing them must not be rolled back.
        records = connections[tables.records_alias()]
        if records.in_atomic_block and not on_commit.is_only_in_test_case(records):
            on_commit.CommitHook(records.alias, (), work).register()
        else:
            work()

    on_commit.CommitHook(alias, (), unless_records_are_open).register()


def _finish_without_outbox(erasure: Erasure) -> Outcome:
    if erasure.about:
        batches = list(_in_batches(erasure, _search(erasure, _queues())))
    else:
        batches = [erasure]
    outcomes = [outcome for batch in batches for _, outcome in _erase(batch.queue, [batch])]
    if registry.keeps_events() and not _has_records():
        for queue in _queues() if erasure.about else [erasure.queue]:
            _eraser(queue).delete_events(erasure.about, erasure.tokens)
    return min(outcomes, key=_PRECEDENCE.index, default=Outcome.NOT_FOUND)


def _known_now(label: str) -> Iterator[str]:
    """Yield the ids of the jobs about an object, as far as they can be found in a transaction."""
    yield from _in_outboxes(label)
    for queue in registry.queue_names():
        with suppress(BrokerError):
            yield from _in_redis(label, queue)
    if _has_records():
        yield from in_tables.recorded_about(label)


def _search(erasure: Erasure, queues: Sequence[str]) -> Iterator[str]:
    """Yield the id of every job about the object, following jobs as they move between stores."""
    yield from _earlier(erasure, _in_outboxes(erasure.about))
    failures: list[Exception] = []
    for queue in queues:
        with _collecting(failures):
            yield from _earlier(erasure, _in_redis(erasure.about, queue))
            _store_events(queue)
    if _has_records():
        yield from _earlier(erasure, in_tables.recorded_about(erasure.about))
    if failures:
        raise failures[0]
    if not aliases.all_readable():
        raise DelayQError("The outbox of a database cannot be read.")


def _in_outboxes(label: str) -> Iterator[str]:
    return chain(*aliases.in_each(partial(in_tables.pending_about, label=label)))


def _in_redis(label: str, queue: str) -> Iterator[str]:
    return (ids.join(queue, token) for token in _eraser(queue).tokens_about(label))


def _earlier(erasure: Erasure, job_ids: Iterable[str]) -> Iterator[str]:
    """Leave out the jobs that were enqueued after the call of forget()."""
    return (job_id for job_id in job_ids if job_id.rpartition(".")[2] < erasure.call)


def _add_jobs(erasure: Erasure, alias: str, job_ids: Iterable[str]) -> None:
    """Commit erasures of the jobs by id, since an erased job no longer says what it was about."""
    found: set[str] = set()
    try:
        found.update(job_ids)
    finally:
        # If one store cannot be searched, the jobs of the others need not wait for it.
        for batch in erasures.pending(alias, erasure.call):
            found -= set(_ids(batch))
        for batch in _in_batches(erasure, found):
            with transaction.atomic(alias):
                erasures.add(alias, batch)
                _stop(batch, alias)


def _in_batches(erasure: Erasure, job_ids: Iterable[str]) -> Iterator[Erasure]:
    for queue, tokens in ids.by_queue(sorted(set(job_ids))).items():
        for batch in in_batches(tokens, len):
            yield Erasure(erasure.call, queue=queue, tokens=batch)


def _stop(batch: Erasure, alias: str) -> None:
    """Cancel or discard the jobs through the outbox, which every release sends before it claims."""
    finished = in_tables.finished_among(_ids(batch)) if _has_records() else set()
    operations = [
        Operation(batch.queue, command)
        for token in batch.tokens
        if ids.join(batch.queue, token) not in finished
        for command in (Cancel(Target(token)), Discard([(token, None)]))
    ]
    for part in in_batches(operations, len):
        submit(part, alias)


def _erase(queue: str, batches: Sequence[Erasure]) -> list[tuple[Erasure, Outcome]]:
    """Erase batches of one queue's jobs. If Redis fails, still erase what the tables have."""
    try:
        pairing.before_sending()
        in_redis = [_erase_in_redis(batch) for batch in batches]
        _store_events(queue)
    except BrokerError:
        for batch in batches:
            _erase_in_tables(batch)
        raise
    outcomes = [_conclude(batch, found) for batch, found in zip(batches, in_redis, strict=True)]
    for other in _queues():
        for batch in batches:
            _eraser(other).erase_results(_ids(batch))
    return list(zip(batches, outcomes, strict=True))


def _erase_in_redis(batch: Erasure) -> dict[str, Outcome]:
    erase = partial(_eraser(batch.queue).erase_jobs, batch.tokens, record=_has_records())
    # Erasing comes before the cancels too, since Redis may keep nothing of a cancelled job.
    found = erase()
    if not aliases.in_use():
        return found
    partitions = set(map(ids.partition_of_token, batch.tokens))
    OutboxSender(batch.queue, None, get_server().breaker).send(partitions)
    return erase()


def _conclude(batch: Erasure, in_redis: dict[str, Outcome]) -> Outcome:
    """Erase the tables, now that they have all that Redis had to tell of the jobs."""
    outcome = _erase_in_tables(batch)
    if outcome is not Outcome.PENDING and _has_records():
        ended = [token for token in batch.tokens if in_redis[token] is not Outcome.RUNNING]
        in_tables.close_records([ids.join(batch.queue, token) for token in ended])
    return min([outcome, *in_redis.values()], key=_PRECEDENCE.index)


def _erase_in_tables(batch: Erasure) -> Outcome:
    job_ids, count, is_pending = _ids(batch), 0, False
    has_markers = any(found.options.atomic for found in registry.declarations())
    if _has_records():
        count += in_tables.erase_records(job_ids)
        in_tables.erase_admin_log(job_ids)
    for alias in aliases.migrated() if _has_records() or has_markers else ():
        if alias != tables.records_alias() and _has_records():
            outbox_cleanup.sweep(alias)
        is_pending |= in_tables.erase_in_outbox(alias, batch.queue, set(batch.tokens))
        count += in_tables.erase_markers(alias, job_ids)
    return Outcome.PENDING if is_pending else Outcome.APPLIED if count else Outcome.NOT_FOUND


def _store_events(queue: str) -> None:
    """Empty the queue's stream of what it holds now, since Redis cannot change an entry."""
    if _has_records() and (stream := EventStream(get_server(), queue)).span():
        consumer.store_all_so_far(stream)


def _has_records() -> bool:
    is_in_use = registry.keeps_records() or bool(aliases.with_outbox())
    return is_in_use and aliases.is_allowed(tables.records_alias())


def _queues() -> list[str]:
    return sorted({*registry.queue_names(), *(checkpoints.queues() if _has_records() else ())})


def _eraser(queue: str) -> Eraser:
    return Eraser(get_server().breaker, queue)


def _ids(batch: Erasure) -> list[str]:
    return [ids.join(batch.queue, token) for token in batch.tokens]


@contextmanager
def _collecting(failures: list[Exception]) -> Iterator[None]:
    """Keep one queue's or database's failure from holding up the others."""
    try:
        yield
    except Exception as error:
        failures.append(error)
