"""The SQL by which workers find and fire schedules. Each query seeks in an index."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import TYPE_CHECKING

from django.db import Error, connections, transaction
from django.db.models import QuerySet

from . import sql, tables
from .audit import paging
from .audit.bulk_upsert import BulkTable

if TYPE_CHECKING:
    from ..models import Schedule

_FIRST_TICK = (
    "(SELECT {next_tick} FROM {table} WHERE {installation} = %s AND {timer_queue} = %s "
    "AND {next_tick} >= 0 ORDER BY {next_tick} LIMIT 1)"
)
_TIMER = ("timer_queue", "next_tick", "origin", "fingerprint", "last_job", "skipped", "id")
_MAX_IDLE_SECONDS = 30
_LIMIT_IDLE_TIME = {
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout = '{}s'",
    "mysql": "SET SESSION wait_timeout = {}",
}


def rows() -> QuerySet["Schedule"]:
    """All rows, as a plain queryset whose writes check nothing."""
    return tables.Schedule._base_manager.using(tables.schedules_alias())


def first_tick_columns(installation: str, queues: Iterable[str]) -> list[sql.Column]:
    """For each queue, a subquery for the earliest of its schedules' next ticks."""
    subquery = sql.render_sql(tables.schedules_alias(), tables.Schedule, _FIRST_TICK)
    return [sql.Column(subquery, (installation, queue)) for queue in queues]


def first_ticks(installation: str, queues: Sequence[str]) -> dict[str, int]:
    """The earliest next tick of each queue that has one."""
    ticks = sql.fetch_columns(tables.schedules_alias(), first_tick_columns(installation, queues))
    return {queue: tick for queue, tick in zip(queues, ticks, strict=True) if tick is not None}


def lock(found: QuerySet["Schedule"]) -> list["Schedule"]:
    """Lock the few rows that a query finds, in the order of their ids."""
    # Through another index, MySQL would lock its entry first, and deadlock with a deletion.
    if connections[found.db].vendor == "mysql":
        found = rows().filter(pk__in=list(found.values_list("pk", flat=True)))
    return list(found.select_for_update().order_by("pk"))


@contextmanager
def firing_transaction() -> Iterator[None]:
    """A transaction that the server ends if the worker freezes or is cut off with rows locked."""
    database = connections[tables.schedules_alias()]
    # Inside a TestCase's transaction the limit would last, and end a test that a debugger holds.
    limit = None if database.in_atomic_block else _LIMIT_IDLE_TIME.get(database.vendor)
    try:
        with transaction.atomic(database.alias):
            sql.lock_if_sqlite(database.alias, tables.Schedule)
            if limit:
                with database.cursor() as cursor:
                    cursor.execute(limit.format(_MAX_IDLE_SECONDS))
            yield
    finally:
        if limit and database.vendor == "mysql":
            with suppress(Error), database.cursor() as cursor:
                cursor.execute(limit.format("DEFAULT"))


def lock_due(installation: str, queue: str, now: int, limit: int) -> list["Schedule"]:
    """Lock the earliest due rows, except those that another transaction is firing or changing."""
    database = connections[tables.schedules_alias()]
    due = rows().filter(installation=installation, timer_queue=queue, next_tick__lte=now)
    skip_locked = database.features.has_select_for_update_skip_locked
    with sql.force_index(tables.Schedule, "delayq_schedule_timer"):
        return list(due.select_for_update(skip_locked=skip_locked).order_by("next_tick")[:limit])


def store_timers(fired: Iterable["Schedule"]) -> None:
    """Like `bulk_update`, which would take longer than running the ticks' jobs does."""
    table = BulkTable(connections[tables.schedules_alias()], tables.Schedule, _TIMER)
    table.update(list(map(attrgetter(*_TIMER), fired)))


def distinct(column: str, among: QuerySet["Schedule"] | None = None) -> Iterator[str]:
    """The values in a column that leads an index, with one query for each instead of a scan."""
    values = (rows() if among is None else among).order_by(column).values_list(column, flat=True)
    found = values.first()
    while found is not None:
        yield found
        found = values.filter(**{f"{column}__gt": found}).first()


def move_timers(task: str, from_queue: str, to_queue: str, served: Container[str]) -> int:
    """Give a task's rows to the workers of the queue that their jobs go to, if that is `served`."""
    found = rows().filter(task=task, timer_queue=from_queue)
    # Asked for a queue that no row has, PostgreSQL may read the whole table.
    return sum(
        _update_all(found.filter(queue=own), timer_queue=own or to_queue)
        for own in list(distinct("queue", found))
        if (own or to_queue) in served
    )


def hand_over(installations: Iterable[str], to: str) -> int:
    """Make the rows of other installations belong to this one."""
    return sum(
        _update_all(rows().filter(installation=each), installation=to)
        for each in set(installations).intersection(distinct("installation")) - {to}
    )


def _update_all(found: QuerySet["Schedule"], **values: object) -> int:
    """Update rows a page at a time, until none is left. A locked row waits for the next call."""
    count, database = 0, connections[found.db]
    unlocked = found.select_for_update(
        skip_locked=database.features.has_select_for_update_skip_locked
    )
    while found.exists():
        with transaction.atomic(found.db):
            sql.lock_if_sqlite(found.db, tables.Schedule)
            if not (page := list(unlocked.values_list("pk", flat=True)[: paging.SIZE])):
                break
            count += rows().filter(pk__in=page).update(**values)
    return count
