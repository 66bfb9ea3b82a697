"""From an id on the command line to its job."""

from django.core.management.base import CommandError

from ..core import ids


def split_id(job_id: str) -> tuple[str, str]:
    if parts := ids.split(job_id):
        return parts
    raise CommandError(
        f"{job_id!r:.80} is no job id. An id is a queue's name, a dot and 20 characters: "
        "copy it from the worker's log or the admin."
    )
