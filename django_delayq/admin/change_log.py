"""Writes each change to Django's admin log, which is kept whatever the audit level."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import Error, router
from django.db.models import Max, Model
from django.http import HttpRequest
from django.utils.translation import gettext

from ..core.job import StoredJob
from ..core.text import describe_error, storable
from ..db import erasure, sql
from ..exceptions import BrokerUnavailable
from ..models import JobRecord, Schedule

logger = logging.getLogger("django_delayq")


class OutcomeUnknown(BrokerUnavailable):
    """A change was sent to Redis, which did not reply but may have applied it."""


def user_name(request: HttpRequest) -> str:
    return str(request.user.get_username()) or f"#{request.user.pk}"


def log_jobs(request: HttpRequest, jobs: Iterable[StoredJob], message: str) -> None:
    _write(request, JobRecord, {job.id: f"{job.task} {job.key or job.id}" for job in jobs}, message)


def log_object(request: HttpRequest, page: type[Model], name: str, message: str) -> None:
    """Logs a change to something other than one job, such as a queue."""
    _write(request, page, {name: name}, message)


def log_row(request: HttpRequest, row: Schedule, message: str) -> None:
    _write(request, Schedule, _names_of([row]), message)


def log_edit(request: HttpRequest, rows: Iterable[Schedule], flag: int, message: str = "") -> None:
    """Logs a change that has yet to commit, so an error here undoes it."""
    _insert(request, Schedule, _names_of(rows), message, flag)


def _names_of(rows: Iterable[Schedule]) -> dict[str, str]:
    """A name starts with the schedule's object, by which forget() finds it once the row is gone."""
    return {str(row.pk): f"{erasure.admin_log_prefix(row.about)}{row}" for row in rows}


def has_entry(job_id: str, message: str) -> bool:
    entries = LogEntry.objects.filter(content_type=_type_of(JobRecord), object_id=job_id)
    return entries.filter(change_message=message).exists()


def latest_entries(rows: Sequence[Model], start: str) -> list[LogEntry]:
    """For each of these rows of one model, its latest entry whose message has this start."""
    if not rows:
        return []
    entries = LogEntry.objects.filter(
        content_type=_type_of(type(rows[0])),
        object_id__in=[str(row.pk) for row in rows],
        change_message__startswith=start,
    )
    latest = entries.order_by().values("object_id").annotate(latest=Max("pk")).values("latest")
    return list(LogEntry.objects.filter(pk__in=latest).select_related("user"))


@contextmanager
def log_if_unanswered(log: Callable[[str], None], message: str) -> Iterator[None]:
    """Logs a write whose reply is lost, because a retry might find nothing to change or log."""
    try:
        yield
    except BrokerUnavailable as error:
        if not error._write_id:
            raise
        log(f"{message} The outcome is unknown, because Redis did not answer.")
        raise OutcomeUnknown(str(error)) from error


def _write(request: HttpRequest, model: type[Model], names: dict[str, str], message: str) -> None:
    """Writes log entries. The change is already made, so an error here is only a warning."""
    try:
        alias = router.db_for_write(LogEntry)
        sql.in_savepoint(alias, partial(_insert, request, model, names, message))
    except Error as error:
        cause = describe_error(error)
        logger.error(
            "The admin's log lacks this change by %s to %s: %s %s",
            *(user_name(request), ", ".join(names), message, cause),
        )
        text = gettext("The change could not be written to the log. %(error)s")
        messages.warning(request, text % {"error": cause})


def _insert(
    request: HttpRequest,
    model: type[Model],
    names: dict[str, str],
    message: str,
    flag: int = CHANGE,
) -> None:
    LogEntry.objects.bulk_create(
        LogEntry(
            user_id=request.user.pk,
            content_type=_type_of(model),
            object_id=storable(key, 200),
            object_repr=storable(name, 200),
            action_flag=flag,
            change_message=storable(message, 2_000),
        )
        for key, name in names.items()
    )


def _type_of(model: type[Model]) -> ContentType:
    return ContentType.objects.get_for_model(model, for_concrete_model=False)
