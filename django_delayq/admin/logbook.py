"""Notes each change in Django's own log, which is there whatever the audit level."""

from collections.abc import Iterable

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db.models import Model
from django.http import HttpRequest

from ..jobs import StoredJob
from ..models import JobRecord
from ..wording import storable


def user_name(request: HttpRequest) -> str:
    return str(request.user.get_username()) or f"#{request.user.pk}"


def note_jobs(request: HttpRequest, jobs: Iterable[StoredJob], what: str) -> None:
    LogEntry.objects.bulk_create(
        _entry(request, JobRecord, job.id, f"{job.task} {job.key or job.id}", what) for job in jobs
    )


def note(request: HttpRequest, page: type[Model], name: str, what: str) -> None:
    """For what has no page of its own."""
    _entry(request, page, name, name, what).save()


def _entry(request: HttpRequest, model: type[Model], key: str, name: str, what: str) -> LogEntry:
    return LogEntry(
        user_id=request.user.pk,
        content_type=ContentType.objects.get_for_model(model, for_concrete_model=False),
        object_id=storable(key, 200),
        object_repr=storable(name, 200),
        action_flag=CHANGE,
        change_message=storable(what, 2_000),
    )
