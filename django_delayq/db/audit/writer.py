"""Writes events to the database as records and history, and masks finished jobs' secrets."""

import functools
import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.db import DataError, IntegrityError, connections, transaction
from django.db.models import QuerySet

from ...core import fields
from ...core.job import FINISHED_STATES, FORGOTTEN_ERROR, Event, EventKind, StoredJob
from ...core.redaction.job_text import Display
from ...core.redaction.scrubber import Scrubber
from ...core.text import as_text
from .. import sql, tables
from . import finished_runs, installations, rows
from .bulk_upsert import BulkTable, Head, moments

logger = logging.getLogger("django_delayq.audit")

# Errors that one bad event can cause. After any other error, the whole batch is retried.
_BAD_EVENT = (DataError, IntegrityError, OverflowError, TypeError, ValueError)

# How much of a payload is checked for secrets. Longer ones are read in full, a few at a time.
_HEAD = Head("payload", 2_000)
_RECORDS_AT_ONCE = 50
_MASK = "UPDATE {table} SET {payload} = %s, {result} = %s WHERE {job_id} = %s"


def store(
    events: Sequence[Event],
    finish: Callable[[], None] = lambda: None,
    made: rows.BatchRows | None = None,
) -> None:
    """Store events, and call `finish` in the same transaction. Repeating an event is harmless.

    `made` has the events' rows, if the caller has made them already.
    """
    if connections[tables.records_alias()].vendor == "postgresql":
        # Repeats are rare, and checking each row for one costs 50% more.
        with suppress(*_BAD_EVENT):
            return _store(events, finish, made, are_new=True)
    try:
        _store(events, finish, made)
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


def _store(
    events: Sequence[Event],
    finish: Callable[[], None],
    made: rows.BatchRows | None = None,
    *,
    are_new: bool = False,
) -> None:
    database = connections[tables.records_alias()]
    # Make the rows first, since SQLite lets nobody else write during the transaction.
    made = made or rows.of_batch(events, moments(database))
    installation, finished = installations.own_id(), made.finished
    new, others = (
        columns and {**columns, "installation": [installation] * len(columns["job_id"])}
        for columns in (made.new_records, made.other_records)
    )
    records = BulkTable(database, tables.JobRecord)
    with transaction.atomic(database.alias):
        if are_new:
            records.add(new, are_new=True)
        else:
            records.advance(new, rows.RECORD_CHANGES)
        # A job's last event usually lacks the payload.
        payloads = records.advance(others, rows.RECORD_CHANGES, _HEAD if finished else None)
        BulkTable(database, tables.JobEvent).add(made.events, are_new=are_new)
        BulkTable(database, tables.Dependency).add(made.dependencies)
        if EventKind.RESTORED in made.events.get("kind", ()):
            add_missing_payloads(event for event in events if event.kind is EventKind.RESTORED)
        finished_runs.close(
            job for job in finished.values() if job.extras and job.has(fields.WORKFLOW)
        )
        payloads |= made.payloads
        payloads |= records.heads([job_id for job_id in finished if job_id not in payloads], _HEAD)
        _mask_secrets(database.alias, finished, payloads)
        finish()


def add_missing_payloads(events: Iterable[Event]) -> None:
    """Complete the records whose first event Redis evicted. Their version may be up to date."""
    if payloads := {event.job.id: event.job.payload for event in events if event.job.payload}:
        for job_id in lacking_payload().filter(pk__in=payloads).values_list("pk", flat=True):
            lacking_payload().filter(pk=job_id).update(payload=as_text(payloads[job_id]))


def lacking_payload() -> QuerySet[Any]:
    """The records that need a payload for a restore and have none, but not because of forget()."""
    records = tables.JobRecord.objects.using(tables.records_alias()).filter(payload="")
    return records.exclude(state__in=FINISHED_STATES).exclude(error_type=FORGOTTEN_ERROR.type)


def _mask_secrets(alias: str, jobs: Mapping[str, StoredJob], payloads: Mapping[str, str]) -> None:
    """Mask the records of jobs that have finished. Until then a restore needs their secrets.

    `payloads` has at least the head of each job's.
    """
    scrubber = functools.cache(Scrubber)
    job_ids = [
        job_id
        for job_id, job in jobs.items()
        if len(payload := payloads.get(job_id, "")) == _HEAD.length
        or scrubber(job.task).may_find_any(payload, as_text(job.outcome[1:]) if job.outcome else "")
    ]
    if not job_ids:
        return
    finished = tables.JobRecord.objects.using(alias).filter(state__in=FINISHED_STATES)
    columns = finished.values_list("pk", "task", "version", "payload", "result", "error_type")
    for at in range(0, len(job_ids), _RECORDS_AT_ONCE):
        changes = []
        records = columns.filter(pk__in=job_ids[at : at + _RECORDS_AT_ONCE])
        for job_id, task, version, payload, result, error_type in records:
            if (masked := scrubber(task).scrub(payload, result, version)) != (payload, result):
                changes.append((*masked, job_id))
                if error_type:
                    _mask_errors(alias, job_id, Display(task, payload.encode(), limit=sys.maxsize))
        if changes:
            with connections[alias].cursor() as cursor:
                cursor.executemany(sql.render_sql(alias, tables.JobRecord, _MASK), changes)


def _mask_errors(alias: str, job_id: str, display: Display) -> None:
    """Mask stored errors again, since workers masked only the names declared at the time."""
    record = tables.JobRecord.objects.using(alias).filter(pk=job_id)
    events = tables.JobEvent.objects.using(alias).filter(record=job_id).exclude(error="")
    for table in (record, events):
        for pk, error, traceback in table.values_list("pk", "error", "traceback"):
            kind, colon, message = error.partition(": ")
            masked = kind + colon + display.text(message), display.text(traceback)
            if masked != (error, traceback):
                table.filter(pk=pk).update(error=masked[0], traceback=masked[1])
