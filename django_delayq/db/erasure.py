"""Finds the jobs that are about an object in the tables, and erases a batch of jobs' data there."""

import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.db import router, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from ..broker import Enqueue
from ..core import fields, ids
from ..core.conf import get_config
from ..core.job import FORGOTTEN, FORGOTTEN_ERROR, UNFINISHED_STATES, State
from . import pairing, tables
from .audit import installations, paging
from .outbox.operations import Operation, decode, encode

if TYPE_CHECKING:
    from ..models import JobRecord, OutboxRow

# A record takes only a higher version than its own, so no late event can write to one with this.
_FINAL_VERSION = 2**40
# A row can hold 100 payloads.
_ROWS_AT_ONCE = 20


def recorded_about(label: str) -> Iterator[str]:
    """Yield the ids of the jobs whose records are about the object."""
    # The second condition is that of the partial index.
    records = _records().filter(about=label).exclude(about="")
    if known := installations.read():
        records = records.filter(installation__in=[*known.own_ids, *known.inherited])
    rest = rows = records.order_by("enqueued_at", "pk").values_list("enqueued_at", "pk", "about")
    while page := list(rest[: paging.SIZE]):
        # MySQL compares without regard to case, but two primary keys may differ only in that.
        yield from (job_id for _, job_id, about in page if about == label)
        moment, last, _ = page[-1]
        rest = rows.filter(Q(enqueued_at__gt=moment) | Q(pk__gt=last), enqueued_at__gte=moment)


def row_before_latest(alias: str, count: int) -> int:
    """The id of the newest outbox row apart from the latest `count`, or 0 if there is none."""
    row_ids = _rows(alias).order_by("-pk").values_list("pk", flat=True)
    return next(iter(row_ids[count : count + 1]), 0)


def pending_about(alias: str, label: str, after: int = 0) -> list[str]:
    """The ids of the jobs about the object that the outbox rows after the id `after` enqueue."""
    rows = _rows(alias).filter(pk__gt=after)
    return [
        ids.join(operation.queue, token)
        for _, operation, command in _enqueues(rows, containing=json.dumps(label))
        if command.extras.get(fields.ABOUT.name) == label
        for token in operation.tokens
    ]


def pending_among(alias: str, tokens: Collection[str]) -> list[str]:
    """The ids of the jobs with these tokens that the database's outbox rows enqueue."""
    return [
        ids.join(operation.queue, token)
        for _, operation, _ in _enqueues(_rows_of(alias, tokens))
        for token in operation.tokens
        if token in tokens
    ]


def recorded_states(job_ids: Collection[str]) -> dict[str, str]:
    return dict(_records().filter(pk__in=job_ids).values_list("pk", "state"))


def erase_in_outbox(alias: str, queue: str, tokens: Collection[str]) -> bool:
    """Take the jobs' payloads out of the rows that enqueue them. Return whether any is unsent."""
    rows = _rows_of(alias, tokens).filter(queue=queue)
    is_pending = False
    for row, operation, command in _enqueues(rows):
        if not any(token in tokens for token in operation.tokens):
            continue
        is_pending |= row.prefix == get_config().prefix
        jobs = [(token, b"" if token in tokens else payload) for token, payload in command.jobs]
        body = encode(operation._replace(command=command._replace(jobs=jobs)))
        # Another erasure may have changed the row since it was read, for another of its jobs.
        if body != row.body and not rows.filter(pk=row.pk, body=row.body).update(body=body):
            return erase_in_outbox(alias, queue, tokens)
    return is_pending


def erase_records(job_ids: Collection[str]) -> int:
    """Erase the records and their events, and return how many records there are."""
    records = _records().filter(pk__in=job_ids)
    events = tables.JobEvent.objects.using(tables.records_alias()).filter(record__in=job_ids)
    events.exclude(error="", traceback="").update(error="", traceback="")
    # The extras hold the job's group.
    records.exclude(extras="").update(extras=json.dumps({fields.AUDIT_LEVEL.name: 2}))
    return records.update(
        **dict.fromkeys(("key", "about", "payload", "result", "traceback"), ""),
        error_type=FORGOTTEN_ERROR.type,
        error=str(FORGOTTEN_ERROR),
    )


def close_records(job_ids: Collection[str]) -> None:
    """Make the records of jobs that Redis no longer holds final, and add the last event to each.

    After a failover to older data, that event marks its job as one to check.
    """
    alias, now = tables.records_alias(), timezone.now()
    records = _records().filter(pk__in=job_ids)
    with transaction.atomic(alias):
        # These are the jobs that Redis has lost. For the others, its own event has done this.
        for before, after in (
            (UNFINISHED_STATES, State.CANCELLED),
            ([State.DEAD], State.DISCARDED),
        ):
            records.filter(state__in=before).update(state=after, finished_at=now, extras="")
        records.filter(version__lt=_FINAL_VERSION).update(version=_FINAL_VERSION)
        events = [
            tables.JobEvent(
                record_id=job_id,
                version=_FINAL_VERSION,
                kind="forgotten",
                state=state,
                at=now,
                due_at=due_at,
            )
            for job_id, state, due_at in records.values_list("pk", "state", "due_at")
        ]
        tables.JobEvent.objects.using(alias).bulk_create(events, ignore_conflicts=True)


def forgotten_among(job_ids: Collection[str]) -> list[str]:
    versions = _records().filter(pk__in=job_ids).values_list("pk", "version")
    return [job_id for job_id, version in versions if version >= _FINAL_VERSION]


def erase_markers(alias: str, job_ids: Collection[str]) -> int:
    """Erase the results in atomic tasks' markers. The markers stay, so that nothing runs twice."""
    markers = tables.CompletionMarker.objects.using(alias)
    # Read first, since on MySQL an UPDATE would wait for the marker of an attempt that is running.
    found = list(markers.filter(pk__in=job_ids).values_list("pk", flat=True))
    return markers.filter(pk__in=found).update(outcome=FORGOTTEN.decode())


def erase_cursors(alias: str, job_ids: Collection[str]) -> None:
    """Delete the cursors of the jobs' loops, since a primary key can be personal data."""
    cursors = tables.Cursor.objects.using(alias)
    cursors.filter(
        pk__in=list(cursors.filter(job_id__in=job_ids).values_list("pk", flat=True))
    ).delete()


def erase_admin_log(object_ids: Collection[str], **conditions: str) -> None:
    """Rename jobs or schedules in Django's admin log, which calls them by their keys."""
    if (entries := _admin_log(object_id__in=object_ids, **conditions)) is not None:
        entries.update(object_repr=F("object_id"))


def admin_log_prefix(about: str) -> str:
    """What comes before a schedule's name in the admin log, which keeps 200 characters."""
    return f"[{about[-150:]}] " if about else ""


def schedules_in_admin_log(about: str) -> set[str]:
    """The ids of the schedules about the object that the admin log names, also deleted ones."""
    prefix = admin_log_prefix(about)
    entries = _admin_log(content_type__model="schedule", object_repr__startswith=prefix)
    found = () if entries is None else entries.values_list("object_id", "object_repr")
    # MySQL and SQLite compare without regard to case.
    return {row_id for row_id, name in found if name.startswith(prefix)}


def _admin_log(**conditions: object) -> QuerySet[Any] | None:
    if not apps.is_installed("django.contrib.admin"):
        return None
    model = apps.get_model("admin", "LogEntry")
    entries: QuerySet[Any] = model.objects.using(router.db_for_write(model))
    return entries.filter(content_type__app_label="django_delayq", **conditions)


def _records() -> QuerySet["JobRecord"]:
    return tables.JobRecord.objects.using(tables.records_alias())


def _rows(alias: str) -> QuerySet["OutboxRow"]:
    prefixes = get_config().prefix, pairing.inherited_prefix()
    return tables.OutboxRow.objects.using(alias).filter(prefix__in=prefixes)


def _rows_of(alias: str, tokens: Collection[str]) -> QuerySet["OutboxRow"]:
    return _rows(alias).filter(group__in=set(map(ids.partition_of_token, tokens)))


def _enqueues(
    rows: QuerySet["OutboxRow"], containing: str = ""
) -> Iterator[tuple["OutboxRow", Operation, Enqueue]]:
    """Yield the rows that enqueue jobs, in statements that each look at a page of rows."""
    row_ids, after = rows.order_by("pk").values_list("pk", flat=True), 0
    while page := list(row_ids.filter(pk__gt=after)[: paging.SIZE]):
        after = page[-1]
        found = list(row_ids.filter(pk__in=page, body__contains=containing))
        for at in range(0, len(found), _ROWS_AT_ONCE):
            for row in rows.filter(pk__in=found[at : at + _ROWS_AT_ONCE]):
                operation = decode(row.queue, row.body)
                if operation and isinstance(operation.command, Enqueue):
                    yield row, operation, operation.command
