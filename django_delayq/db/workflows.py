"""Reads and writes workflows' runs, journals and messages. They are in the records' database."""

import functools
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from django.db import IntegrityError, connections, transaction
from django.db.models import QuerySet

from ..core.job import FORGOTTEN, RESULT, StoredJob
from ..core.journal import Entry
from ..core.redaction.scrubber import Scrubber
from ..core.text import as_text
from . import sql, tables

if TYPE_CHECKING:
    from ..models import JournalEntry, WorkflowMessage, WorkflowRun

_COLUMNS = ", ".join(f"{{{name}}}" for name in Entry._fields)
_READ = f"SELECT {_COLUMNS} FROM {{table}} WHERE {{job_id}} = %s ORDER BY {{number}}"
_APPEND = f"INSERT INTO {{table}} ({{job_id}}, {_COLUMNS}) VALUES (%s{', %s' * len(Entry._fields)})"
# Masking marks a payload with its job's version, and an entry is masked only once.
_MASKED_AT = 1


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


def lock(job_id: str) -> "WorkflowRun":
    """Lock the run's row, and create it if it has none. Call this inside `writing()`."""
    row = runs().select_for_update().filter(pk=job_id)
    if (run := row.first()) is None:
        runs().bulk_create([tables.WorkflowRun(job_id=job_id)], ignore_conflicts=True)
        return row.get()
    return run


def finish(job_id: str) -> None:
    """Refuse further messages and free the key. Waits for a sender that has the row's lock."""
    names_target = connections[
        tables.records_alias()
    ].features.supports_update_conflicts_with_target
    runs().bulk_create(
        [tables.WorkflowRun(job_id=job_id, is_finished=True)],
        update_conflicts=True,
        update_fields=["is_finished", "held_key", "awaited"],
        unique_fields=["job_id"] if names_target else None,
    )


def read_journal(job_id: str) -> list[Entry]:
    rows = sql.fetch(tables.records_alias(), tables.JournalEntry, _READ, job_id)
    return list(map(Entry._make, rows))


def append(job_id: str, entry: Entry) -> None:
    alias = tables.records_alias()
    values = (str(value) if isinstance(value, str) else value for value in entry)
    try:
        with connections[alias].cursor() as cursor:
            cursor.execute(sql.render_sql(alias, tables.JournalEntry, _APPEND), [job_id, *values])
    except IntegrityError:
        raise Overtaken from None


def change(job_id: str, before: Entry, after: Entry) -> None:
    row = entries().filter(job_id=job_id, number=before.number, state=before.state)
    if not row.update(state=after.state, outcome=after.outcome, ended=after.ended):
        raise Overtaken


def mask_secrets(jobs: Iterable[StoredJob]) -> None:
    """Mask what the journals and messages of finished runs have. Until then a wake needs it."""
    tasks, scrubber = {job.id: job.task for job in jobs}, functools.cache(Scrubber)
    if not tasks:
        return
    steps = entries().filter(job_id__in=tasks).exclude(payload="")
    for pk, task, payload, outcome in steps.values_list("pk", "name", "payload", "outcome"):
        result = outcome[1:] if outcome.startswith(as_text(RESULT)) else ""
        if scrubber(task).may_find_any(payload, result):
            payload, masked = scrubber(task).scrub(payload, result, _MASKED_AT)
            outcome = outcome[0] + masked if result else outcome
            entries().filter(pk=pk).update(payload=payload, outcome=outcome)
    sent = messages().filter(job_id__in=tasks)
    for pk, job_id, name, value in sent.values_list("pk", "job_id", "name", "value"):
        if (masked := scrubber(tasks[job_id]).scrub_message(name, value)) != value:
            messages().filter(pk=pk).update(value=masked)


def step_jobs(job_id: str) -> list[str]:
    own = entries().filter(job_id=job_id).exclude(step_job="")
    return list(own.values_list("step_job", flat=True))


def mark_forgotten(job_ids: Collection[str]) -> None:
    """Make the runs end at their next wake, without their bodies."""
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
