"""Carries out forget(): stops jobs, and erases their data from Redis and from every table.

The caller's transaction deletes the object's schedules, and commits the erasure and an ordinary
cancel and discard of each job. The rest follows the commit, in the direction in which a job's data
flows: the outbox is sent, Redis is erased, its events are stored, and the tables are erased. So
nothing is left on its way to a place that is already clean. Every step can be repeated, and workers
repeat them until all have succeeded.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, connections, transaction

from ..broker import Cancel, Discard, Target, get_server, in_batches
from ..core import ids, registry
from ..core.conf import get_config
from ..core.job import FINISHED_STATES, Outcome
from ..core.text import describe_error
from ..db import erasure as in_tables
from ..db import pairing, sql, tables, workflows
from ..db.audit import outbox_cleanup
from ..db.outbox import aliases, erasures, on_commit
from ..db.outbox.erasures import Batch, Erasure
from ..db.outbox.operations import Operation
from ..db.outbox.sender import OutboxSender
from ..db.throttled_log import log_throttled
from ..exceptions import BrokerError
from .erasure_search import (
    LongBacklog,
    Search,
    all_queues,
    collecting,
    eraser,
    has_records,
    store_events,
    successors,
)
from .schedules import erasure as of_schedules
from .submit import submit

# Of several jobs' outcomes, the caller gets the one that comes first here.
_PRECEDENCE = (Outcome.PENDING, Outcome.RUNNING, Outcome.APPLIED, Outcome.NOT_FOUND)
# The caller, which may be a request, leaves an outbox or a stream that is longer to the workers.
_CALLERS_BACKLOG = 10_000


def forget(alias: str, *, about: str = "", job_id: str = "") -> Outcome:
    """Erase an object's jobs or one job: now, or on commit if `alias` is in a transaction."""
    call = ids.new_token()
    is_in_transaction = on_commit.in_transaction(alias)
    outcomes = [Outcome.PENDING]

    def begin() -> Erasure:
        is_later = about and not of_schedules.can_join(alias)
        return Erasure(call, about, job_id, None if is_later else of_schedules.delete(about))

    def without_outbox() -> None:
        erasure = begin()
        _after_commit(alias, lambda: outcomes.append(_erase_at_once(erasure)))

    def with_outbox() -> None:
        with transaction.atomic(alias):
            # These writes come first: SQLite does not wait for its lock in a transaction that read.
            erasures.add(alias, erasure := begin())
            _after_commit(alias, lambda: outcomes.append(_try_to_finish(alias, erasure.call)))
            # What this search cannot reach is left to the one after the commit.
            search = Search(erasure, stores_events=False, limit=_CALLERS_BACKLOG)
            _add_batches(alias, erasure, search.job_ids())

    sql.where_writable(with_outbox if aliases.has_outbox(alias) else without_outbox)
    return Outcome.PENDING if is_in_transaction else outcomes[-1]


def finish(alias: str, call: str | None = None) -> Outcome:
    """Carry out the database's pending erasures, or one call's. Raises after doing all it can."""
    failures: list[Exception] = []
    pending = _pending_without_schedules(alias, call, failures)
    batches = erasures.batches(alias, call)
    limit = _CALLERS_BACKLOG if call else None
    outcomes = [Outcome.APPLIED for erasure in pending if erasure.schedules]
    seen: set[str] = set()
    # A search follows each round, since a job can die and get a handler until it has been stopped.
    while True:
        seen.update(*(batch.job_ids for batch in batches))
        for queue in {batch.queue for batch in batches}:
            with collecting(failures):
                of_queue = [batch for batch in batches if batch.queue == queue]
                outcomes += _finish_batches(alias, of_queue, limit)
        new: set[str] = set()
        for erasure in pending:
            search = Search(erasure, stores_events=True, limit=limit)
            _add_batches(alias, erasure, found := search.earlier_job_ids() - seen - new)
            new |= found
            failures += search.failures
        batches = [one for one in erasures.batches(alias, call) if not seen.issuperset(one.job_ids)]
        seen |= new
        # Another process may already have finished the new batches.
        if not batches and not new:
            break
    if failures:
        raise failures[0]
    for erasure in pending:
        erasures.remove(alias, erasure)
    # If no row was left, a worker has been quicker.
    return _combined(outcomes if pending or outcomes else [Outcome.APPLIED])


def _pending_without_schedules(
    alias: str, call: str | None, failures: list[Exception]
) -> list[Erasure]:
    """Read the pending erasures, after erasing what is left of their objects' schedules."""
    pending = erasures.pending(alias, call)
    if unknown := [erasure for erasure in pending if erasure.schedules is None]:
        for erasure in unknown:
            note = partial(erasures.note_schedules, alias, erasure)
            with collecting(failures):
                # The ids are committed first, since the ticks' jobs are found by them.
                note(of_schedules.delete(erasure.about, before_deleting=note))
        pending = erasures.pending(alias, call)
    for erasure in pending:
        with collecting(failures):
            # If another database has them, its transaction may not have committed.
            of_schedules.delete_among(erasure.about, erasure.schedules or ())
            _erase_admin_log(erasure.about, erasure.schedules or ())
    return pending


def _erase_admin_log(about: str, schedules: Sequence[int]) -> None:
    """Erase the names of these schedules, and of the object's that were deleted earlier."""
    earlier = in_tables.schedules_in_admin_log(about) if about and has_records() else ()
    for batch in in_batches({*map(str, schedules), *earlier}, len):
        in_tables.erase_admin_log(batch, content_type__model="schedule")


def finish_all() -> None:
    for alias in aliases.in_use():
        if aliases.has_table(alias):
            finish(alias)


def cancel_pending(alias: str) -> None:
    """Cancel the jobs that a caller of forget() could not find while Redis was down."""
    for erasure in erasures.pending(alias):
        found = Search(erasure, stores_events=False).earlier_job_ids()
        batches = erasures.batches(alias, erasure.call)
        _add_batches(alias, erasure, found.difference(*(batch.job_ids for batch in batches)))


def repeat(queue: str, job_ids: Sequence[str]) -> None:
    """Erase those of the jobs again that were forgotten, after Redis has gone back in time."""
    if batches := list(_in_batches("", "", in_tables.forgotten_among(job_ids))):
        _erase(queue, batches)


def _try_to_finish(alias: str, call: str) -> Outcome:
    try:
        return finish(alias, call)
    # The caller has committed, so it must not fail now.
    except Exception as error:
        message = "An erasure waits in the outbox until a worker can complete it. %s"
        log_throttled(message, describe_error(error))
        return Outcome.PENDING


def _after_commit(alias: str, work: Callable[[], object]) -> None:
    """Run `work` once the database `alias`, and then the records' database, has committed."""

    def unless_records_are_open() -> None:
        # Redis drops the events that are stored, so storing them must not be rolled back.
        records = connections[tables.records_alias()]
        if records.in_atomic_block and not on_commit.is_only_in_test_case(records):
            on_commit.CommitHook(records.alias, (), work).register()
        else:
            work()

    if on_commit.is_open(alias):
        on_commit.CommitHook(alias, (), unless_records_are_open).register()
    else:
        unless_records_are_open()


def _erase_at_once(erasure: Erasure) -> Outcome:
    """Carry out an erasure that no outbox holds. Raises if a store cannot be reached."""
    schedules = erasure.schedules
    if schedules is None:
        schedules = of_schedules.delete(erasure.about)
    _erase_admin_log(erasure.about, schedules)
    outcomes = [Outcome.APPLIED] if schedules else []
    seen: set[str] = set()
    search = Search(erasure, stores_events=True)
    while found := search.job_ids() - seen:
        seen |= found
        for batch in _in_batches(erasure.call, erasure.about, found):
            outcomes += _erase(batch.queue, [batch])
    if search.failures:
        raise search.failures[0]
    if registry.keeps_events() and not has_records():
        tokens = ids.by_queue(seen)
        for queue in all_queues():
            eraser(queue).delete_events(erasure.about, tokens[queue])
    return _combined(outcomes)


def _add_batches(alias: str, source: Erasure | Batch, job_ids: Iterable[str]) -> None:
    """Commit the jobs' ids, since an erased job no longer says what it was about, and stop them."""
    for batch in _in_batches(source.call, source.about, job_ids):
        with transaction.atomic(alias):
            erasures.add(alias, batch)
            if alias == tables.records_alias():
                # The cancel wakes a workflow's run, which must not go on to undo its steps.
                sql.if_migrated(alias, partial(workflows.mark_forgotten, batch.job_ids), None)
            for operations in in_batches(_stops(batch), len):
                submit(operations, alias)


def _in_batches(call: str, about: str, job_ids: Iterable[str]) -> Iterator[Batch]:
    for queue, tokens in ids.by_queue(sorted(job_ids)).items():
        yield from (Batch(call, about, queue, batch) for batch in in_batches(tokens, len))


def _stops(batch: Batch) -> Iterator[Operation]:
    """Yield a cancel and a discard of each job, which every release sends before it claims."""
    states = {}
    with suppress(DatabaseError):
        read = partial(in_tables.recorded_states, batch.job_ids)
        states = sql.in_savepoint(tables.records_alias(), read) if has_records() else {}
    for token, job_id in zip(batch.tokens, batch.job_ids, strict=True):
        if states.get(job_id) not in FINISHED_STATES:
            yield Operation(batch.queue, Cancel(Target(token)))
            yield Operation(batch.queue, Discard([(token, None)]))


def _finish_batches(alias: str, batches: Sequence[Batch], limit: int | None) -> list[Outcome]:
    outcomes = _erase(batches[0].queue, batches, limit)
    for batch, outcome in zip(batches, outcomes, strict=True):
        if outcome not in (Outcome.PENDING, Outcome.RUNNING):
            _add_batches(alias, batch, successors(batch))
            erasures.remove(alias, batch)
    return outcomes


def _erase(queue: str, batches: Sequence[Batch], limit: int | None = None) -> list[Outcome]:
    """Erase batches of one queue's jobs. If Redis has to wait, still erase what the tables have."""
    try:
        pairing.before_sending()
        in_redis = [_erase_in_redis(batch) for batch in batches]
        store_events(queue, limit)
    except (BrokerError, LongBacklog):
        for batch in batches:
            _erase_in_tables(batch)
        raise
    outcomes = [_conclude(batch, found) for batch, found in zip(batches, in_redis, strict=True)]
    for other in all_queues():
        for batch in batches:
            eraser(other).erase_results(batch.job_ids)
    return outcomes


def _erase_in_redis(batch: Batch) -> dict[str, Outcome]:
    erase = partial(eraser(batch.queue).erase_jobs, batch.tokens, record=has_records())
    # Erasing comes before the cancels too, since Redis may keep nothing of a cancelled job.
    found = erase()
    if not aliases.in_use():
        return found
    partitions = set(map(ids.partition_of_token, batch.tokens))
    OutboxSender(batch.queue, None, get_server().breaker).send(partitions)
    return erase()


def _conclude(batch: Batch, in_redis: dict[str, Outcome]) -> Outcome:
    """Erase the tables, now that they have all that Redis had to tell of the jobs."""
    outcome = _erase_in_tables(batch)
    if outcome is not Outcome.PENDING and has_records():
        ended = [token for token in batch.tokens if in_redis[token] is not Outcome.RUNNING]
        in_tables.close_records([ids.join(batch.queue, token) for token in ended])
    return _combined([outcome, *in_redis.values()])


def _erase_in_tables(batch: Batch) -> Outcome:
    job_ids, count, is_pending = batch.job_ids, 0, False
    has_markers = any(found.options.atomic for found in registry.declarations())
    if has_records():
        count += in_tables.erase_records(job_ids)
        in_tables.erase_admin_log(job_ids)
    if has_records() or registry.workflows():
        # In eager mode, pytest-django or a SimpleTestCase may forbid queries with one of these.
        with suppress(*(RuntimeError, AssertionError) if get_config().eager else ()):
            sql.if_migrated(tables.records_alias(), partial(workflows.erase, job_ids), None)
    for alias in aliases.migrated() if has_records() or has_markers else ():
        if alias != tables.records_alias() and has_records():
            outbox_cleanup.sweep(alias)
        is_pending |= in_tables.erase_in_outbox(alias, batch.queue, set(batch.tokens))
        count += in_tables.erase_markers(alias, job_ids)
        sql.if_migrated(alias, partial(in_tables.erase_cursors, alias, job_ids), None)
    return Outcome.PENDING if is_pending else Outcome.APPLIED if count else Outcome.NOT_FOUND


def _combined(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_PRECEDENCE.index, default=Outcome.NOT_FOUND)
