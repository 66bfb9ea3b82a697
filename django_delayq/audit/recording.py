"""Writes events into the database.

The SQL is written out because `bulk_create` takes several times as long as running the job did.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from django.db import DataError, IntegrityError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.db.models.constants import OnConflict

from .. import tables
from ..jobs import Event
from ..models import Dependency, JobEvent, JobRecord
from .rows import KEPT_UNLESS_GIVEN, Row, RowMaker, dependencies

logger = logging.getLogger("django_delayq.audit")

# What one bad event can cause. Any other error is the database's, and the batch is tried again.
_BAD_EVENT = (DataError, IntegrityError, OverflowError, TypeError, ValueError)


def store(events: Sequence[Event], finish: Callable[[], None] = lambda: None) -> None:
    """Storing an event again changes nothing, and a record only ever moves forward.

    `finish` is called in the same transaction.
    """
    try:
        _store(events, finish)
    except _BAD_EVENT:
        for event in events:
            try:
                _store([event], lambda: None)
            except _BAD_EVENT as error:
                logger.error(
                    "Skipped the %s event of %s, which the database refused (%s).",
                    event.kind,
                    event.job.id,
                    type(error).__name__,
                )
        _store([], finish)


def _store(events: Sequence[Event], finish: Callable[[], None]) -> None:
    alias = tables.records_alias()
    database = connections[alias]
    rows = RowMaker(database.ops.adapt_datetimefield_value)
    histories = defaultdict(list)
    for event in events:
        histories[event.job.id].append(event)
    records = [rows.record(history) for history in histories.values()]

    # Read before the transaction: SQLite does not wait for its lock if one starts with a read.
    known = set(
        JobRecord.objects.using(alias).filter(pk__in=histories).values_list("pk", flat=True)
    )
    new = [_with_defaults(row) for row in records if row["job_id"] not in known]
    with transaction.atomic(using=alias):
        if _insert(database, JobRecord, new) == len(new):
            records = [row for row in records if row["job_id"] in known]
        _advance(database, records)
        _insert(database, JobEvent, [rows.event(event) for event in events])
        _insert(database, Dependency, dependencies(events))
        finish()


def _with_defaults(row: Row) -> Row:
    return row | {name: blank for name, blank in KEPT_UNLESS_GIVEN.items() if row[name] is None}


def _insert(database: BaseDatabaseWrapper, model: type[Model], rows: Sequence[Row]) -> int:
    """Insert the rows that do not exist yet, and count them."""
    if not rows:
        return 0
    ops = database.ops
    sql = (
        f"{ops.insert_statement(on_conflict=OnConflict.IGNORE)} "
        f"{ops.quote_name(model._meta.db_table)} ({', '.join(map(ops.quote_name, rows[0]))}) "
        f"VALUES ({', '.join(['%s'] * len(rows[0]))}) "
        f"{ops.on_conflict_suffix_sql([], OnConflict.IGNORE, [], [])}"
    )
    with database.cursor() as cursor:
        cursor.executemany(sql, [tuple(row.values()) for row in rows])
        return int(cursor.rowcount)


def _advance(database: BaseDatabaseWrapper, rows: Sequence[Row]) -> None:
    if not rows:
        return
    quote = database.ops.quote_name
    columns = [name for name in rows[0] if name not in ("job_id", "enqueued_at")]
    assignments = [
        f"{quote(name)} = "
        + (f"COALESCE(%s, {quote(name)})" if name in KEPT_UNLESS_GIVEN else "%s")
        for name in columns
    ]
    sql = (
        f"UPDATE {quote(JobRecord._meta.db_table)} SET {', '.join(assignments)} "
        f"WHERE {quote('job_id')} = %s AND {quote('version')} < %s"
    )
    with database.cursor() as cursor:
        cursor.executemany(
            sql, [[row[name] for name in (*columns, "job_id", "version")] for row in rows]
        )
