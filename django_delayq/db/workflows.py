"""Reads and writes workflows' runs, journals and messages. They are in the records' database.

What every wake needs is plain SQL, since the ORM takes longer to build such a query than to run it.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import IntegrityError, connections, transaction
from django.db.models import Model, QuerySet

from ..core.job import FORGOTTEN
from ..core.journal import Entry
from ..core.text import as_text
from . import sql, tables

if TYPE_CHECKING:
    from ..models import JournalEntry, WorkflowMessage, WorkflowRun

M = TypeVar("M", bound=Model)

_COLUMNS = ", ".join(f"{{{name}}}" for name in Entry._fields)
_READ = f"SELECT {_COLUMNS} FROM {{table}} WHERE {{job_id}} = %s ORDER BY {{number}}"
_APPEND = f"INSERT INTO {{table}} ({{job_id}}, {_COLUMNS}) VALUES (%s{', %s' * len(Entry._fields)})"
_ENTRY_IS = "{job_id} = %s AND {number} = %s AND {state} = %s"
_CHANGE = "UPDATE {table} SET {state} = %s, {outcome} = %s, {ended} = %s WHERE " + _ENTRY_IS
_UNREAD = "{job_id} = %s AND {entry} IS NULL"
_ADD_RUN = (
    "INSERT INTO {table} ({job_id}, {key}, {held_key}, {is_finished}, {is_forgotten}, {awaited}, "
    "{closed}, {replaced_jobs}, {message_count}) VALUES (%s, %s, %s, %s, FALSE, '', '', '', 0)"
)
_FINISHED = "{is_finished} = TRUE, {held_key} = NULL, {awaited} = ''"


class Overtaken(Exception):
    """Another attempt has written to the journal, so this one's copy is out of date."""


def runs() -> QuerySet["WorkflowRun"]:
    return tables.WorkflowRun.objects.using(tables.records_alias())


def entries() -> QuerySet["JournalEntry"]:
    return tables.JournalEntry.objects.using(tables.records_alias())


def messages() -> QuerySet["WorkflowMessage"]:
    return tables.WorkflowMessage.objects.using(tables.records_alias())


@contextmanager
def writing() -> Iterator[None]:
    with transaction.atomic(tables.records_alias()):
        sql.lock_if_sqlite(tables.records_alias(), tables.WorkflowRun)
        yield


def read_run(job_id: str) -> "WorkflowRun | None":
    return _first(tables.WorkflowRun, "{job_id} = %s", job_id)


def lock(job_id: str) -> "WorkflowRun":
    """Lock the run's row, and create it if it has none. Call this inside `writing()`."""
    while (run := _first(tables.WorkflowRun, _for_update("{job_id} = %s"), job_id)) is None:
        add_run(job_id)
    return run


def add_run(job_id: str, key: str = "") -> bool:
    """Add the run's row, unless it has one or another run holds the key.

    Returns whether the row is known to be new. MySQL counts a row that it has left as it was, too.
    """
    is_mysql = connections[tables.records_alias()].vendor == "mysql"
    # INSERT IGNORE would take a shared lock, and deadlock with another that then locks the row.
    otherwise = (
        "ON DUPLICATE KEY UPDATE {job_id} = {job_id}" if is_mysql else "ON CONFLICT DO NOTHING"
    )
    count = _execute(tables.WorkflowRun, f"{_ADD_RUN} {otherwise}", job_id, key, key or None, False)
    return count == 1 and not is_mysql


def lock_holders(keys: Collection[str]) -> list[str]:
    """Lock the runs that hold the keys, and return their ids. Call this inside `writing()`."""
    where = _for_update(f"{{held_key}} IN ({', '.join(['%s'] * len(keys))})")
    query = "SELECT {job_id} FROM {table} WHERE " + where
    rows = sql.fetch(tables.records_alias(), tables.WorkflowRun, query, *keys)
    return [job_id for (job_id,) in rows]


def mark_awake(job_id: str) -> None:
    _execute(tables.WorkflowRun, "UPDATE {table} SET {woken_at} = NULL WHERE {job_id} = %s", job_id)


def set_names(job_id: str, awaited: str, closed: str) -> None:
    """Call this with the lock under which the inbox was read, since it also marks the run awake."""
    changes = "{awaited} = %s, {closed} = %s, {woken_at} = NULL"
    statement = f"UPDATE {{table}} SET {changes} WHERE {{job_id}} = %s"
    _execute(tables.WorkflowRun, statement, awaited, closed, job_id)


def finish(job_id: str) -> None:
    """Refuse further messages and free the key. Waits for a sender that has the row's lock."""
    is_mysql = connections[tables.records_alias()].vendor == "mysql"
    otherwise = "ON DUPLICATE KEY UPDATE" if is_mysql else "ON CONFLICT ({job_id}) DO UPDATE SET"
    _execute(tables.WorkflowRun, f"{_ADD_RUN} {otherwise} {_FINISHED}", job_id, "", None, True)


def take_message(job_id: str, names: Collection[str], number: int) -> "WorkflowMessage | None":
    """Give the oldest unread message with one of the names to this entry. Needs the run's lock."""
    where = f"{_UNREAD} AND {{name}} IN ({', '.join(['%s'] * len(names))}) ORDER BY {{id}} LIMIT 1"
    if message := _first(tables.WorkflowMessage, where, job_id, *names):
        statement = "UPDATE {table} SET {entry} = %s WHERE {id} = %s"
        _execute(tables.WorkflowMessage, statement, number, message.pk)
    return message


def unread_names(job_id: str) -> list[str]:
    query = "SELECT {name} FROM {table} WHERE " + _UNREAD
    rows = sql.fetch(tables.records_alias(), tables.WorkflowMessage, query, job_id)
    return [name for (name,) in rows]


def read_journal(job_id: str) -> list[Entry]:
    rows = sql.fetch(tables.records_alias(), tables.JournalEntry, _READ, job_id)
    return list(map(Entry._make, rows))


def append(job_id: str, entry: Entry) -> None:
    try:
        _execute(tables.JournalEntry, _APPEND, job_id, *entry)
    except IntegrityError:
        raise Overtaken from None


def change(job_id: str, before: Entry, after: Entry) -> None:
    values = after.state, after.outcome, after.ended, job_id, before.number, before.state
    if not _execute(tables.JournalEntry, _CHANGE, *values):
        raise Overtaken


def require_unchanged(job_id: str, entry: Entry) -> None:
    if not _first(tables.JournalEntry, _ENTRY_IS, job_id, entry.number, str(entry.state)):
        raise Overtaken


def drop(job_id: str, entry: Entry) -> None:
    """Delete the entry of a step that is to run again."""
    with writing():
        run = lock(job_id)
        row = entries().filter(job_id=job_id, number=entry.number, state=entry.state)
        if row.delete()[0] and entry.step_job:
            runs().filter(pk=job_id).update(replaced_jobs=f"{run.replaced_jobs} {entry.step_job}")


def step_jobs(job_id: str) -> list[str]:
    own = entries().filter(job_id=job_id).values_list("step_job", flat=True)
    replaced = runs().filter(pk=job_id).values_list("replaced_jobs", flat=True)
    return " ".join([*own, *replaced]).split()


def mark_forgotten(job_ids: Collection[str]) -> None:
    """Make the runs end at their next wake, without their bodies."""
    begun = entries().filter(job_id__in=job_ids, number=1)
    for job_id in begun.values_list("job_id", flat=True):
        add_run(job_id)
    runs().filter(pk__in=job_ids).update(is_forgotten=True, key="", held_key=None)


def erase(job_ids: Collection[str]) -> None:
    """Erase the runs' data. Which steps and messages there were stays, as a record does."""
    mark_forgotten(job_ids)
    steps = entries().filter(job_id__in=job_ids).exclude(payload="")
    # Read first, since on MySQL an UPDATE would wait for the entry of a step that is running.
    found = entries().filter(pk__in=list(steps.values_list("pk", flat=True)))
    found.update(payload="", digest="", outcome=as_text(FORGOTTEN))
    messages().filter(job_id__in=job_ids).update(value="", sender_id=None)


def delete(job_ids: Collection[str]) -> None:
    entries().filter(job_id__in=job_ids).delete()
    messages().filter(job_id__in=job_ids).delete()
    runs().filter(pk__in=job_ids).delete()


def _for_update(where: str) -> str:
    can_lock = connections[tables.records_alias()].features.has_select_for_update
    return f"{where} FOR UPDATE" if can_lock else where


def _first(model: type[M], where: str, *values: object) -> M | None:
    alias, names = tables.records_alias(), [field.attname for field in model._meta.concrete_fields]
    columns = ", ".join(f"{{{name}}}" for name in names)
    rows = sql.fetch(alias, model, f"SELECT {columns} FROM {{table}} WHERE {where}", *values)
    return model.from_db(alias, names, rows[0]) if rows else None


def _execute(model: type[Model], template: str, *values: Any) -> int:
    """Return how many rows the statement has matched."""
    alias = tables.records_alias()
    # Not every driver takes a StrEnum.
    plain = [str(value) if isinstance(value, str) else value for value in values]
    with connections[alias].cursor() as cursor:
        cursor.execute(sql.render_sql(alias, model, template), plain)
        return int(cursor.rowcount)
