"""Notes each change in Django's own log, which is there whatever the audit level."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db import Error, router
from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext

from ..core.job import StoredJob
from ..core.text import describe_error, storable
from ..db import sql
from ..exceptions import BrokerUnavailable
from ..models import JobRecord

logger = logging.getLogger("django_delayq")


class Unanswered(BrokerUnavailable):
    """Redis was sent a change, and may have made it."""


def user_name(request: HttpRequest) -> str:
    return str(request.user.get_username()) or f"#{request.user.pk}"


def note_jobs(request: HttpRequest, jobs: Iterable[StoredJob], what: str) -> None:
    _write(request, JobRecord, {job.id: f"{job.task} {job.key or job.id}" for job in jobs}, what)


def note(request: HttpRequest, page: type[Model], name: str, what: str) -> None:
    """For what has no page of its own."""
    _write(request, page, {name: name}, what)


def has_entry(job_id: str, what: str) -> bool:
    entries = LogEntry.objects.filter(content_type=_type_of(JobRecord), object_id=job_id)
    return entries.filter(change_message=what).exists()


@contextmanager
def noting_doubt(note: Callable[[str], None], what: str) -> Iterator[None]:
    """Around a write. If its reply is lost, a second try finds nothing to do, or to log."""
    try:
        yield
    except BrokerUnavailable as error:
        if not error._origin:
            raise
        note(f"{what} The outcome is unknown, because Redis did not answer.")
        raise Unanswered(str(error)) from error


def _write(request: HttpRequest, model: type[Model], names: dict[str, str], what: str) -> None:
    """The change has been made by now, so trouble here must not pass for its failure."""
    try:
        alias = router.db_for_write(LogEntry)
        sql.in_savepoint(alias, partial(_insert, request, model, names, what))
    except Error as error:
        trouble = describe_error(error)
        logger.error(
            "The admin's log lacks this change by %s to %s: %s %s",
            *(user_name(request), ", ".join(names), what, trouble),
        )
        text = gettext("The change could not be written to the log. %(error)s")
        messages.warning(request, text % {"error": trouble})


def _insert(request: HttpRequest, model: type[Model], names: dict[str, str], what: str) -> None:
    LogEntry.objects.bulk_create(
        LogEntry(
            user_id=request.user.pk,
            content_type=_type_of(model),
            object_id=storable(key, 200),
            object_repr=storable(name, 200),
            action_flag=CHANGE,
            change_message=storable(what, 2_000),
        )
        for key, name in names.items()
    )


def _type_of(model: type[Model]) -> ContentType:
    return ContentType.objects.get_for_model(model, for_concrete_model=False)
