"""`delayq show`: Redis's word on a job's present, and its record's on the past."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from textwrap import indent

from django.core.management.base import CommandError
from django.db import DatabaseError

from .. import finding, prerequisites
from ..audit.recall import recorded
from ..audit.rows import as_text
from ..conf import get_config
from ..exceptions import BrokerError
from ..jobs import Failure, State, StoredJob
from ..models import JobEvent, JobRecord
from ..times import from_millis, to_local
from ..wording import WHY_NO_JOB, duration
from .lookup import split_id

_IDS_SHOWN = 10


def show(job_id: str, *, tracebacks: bool, reveal: bool = False) -> Iterator[str]:
    """If Redis or the database fails, what the other knows comes before the error."""
    queue, token = split_id(job_id)
    try:
        job = finding.by_token(queue, token)
    except BrokerError:
        if job := recorded(queue, token):
            yield "Redis did not answer, so this is the record alone, which may be behind.\n"
            yield from _describe(job, _record(job_id), tracebacks)
        raise
    try:
        record = _record(job_id)
    except DatabaseError:
        if job:
            yield from _summary(job, None)
        raise
    if job is None and record:
        job = recorded(queue, token)
    if job is None:
        raise CommandError(
            f"There is no job {job_id}: it {WHY_NO_JOB} Check the id and the settings in use."
        )
    yield from _describe(job, record, tracebacks)


def _record(job_id: str) -> JobRecord | None:
    try:
        return JobRecord.objects.filter(pk=job_id).first()
    except DatabaseError:
        # A project that keeps no records need not have their tables.
        if get_config().audit == "off":
            return None
        raise


def _describe(job: StoredJob, record: JobRecord | None, tracebacks: bool) -> Iterator[str]:
    yield from _summary(job, record)
    if record is None:
        yield '\nNo history: no worker has stored it yet, or DELAYQ["AUDIT"] leaves it out.'
        return
    yield "\nHistory"
    for event in record.events.all():
        yield f"  {_moment(event.at)}  {event.kind:<11}  {_details(event)}".rstrip()
        if event.error:
            yield indent((tracebacks and event.traceback.rstrip()) or event.error, " " * 6)


def _summary(job: StoredJob, record: JobRecord | None) -> Iterator[str]:
    failure = Failure.from_outcome(job.outcome)
    facts = {
        "Job": job.id,
        "Task": job.task,
        "Queue": job.queue,
        "Key": job.key,
        "State": job.state,
        "Waits for": job.state is State.WAITING and _awaited(job),
        "Group": job.extras.get("group"),
        "Superseded by": job.extras.get("winner"),
        "Priority": str(job.priority),
        "Attempts": str(job.attempts),
        "Due": _moment(from_millis(job.due)),
        "Expires": (expires := job.extras.get("expires")) and _moment(from_millis(int(expires))),
        "Payload": as_text(job.payload) or (record and record.payload),
        "Result": job.result and as_text(job.result),
        "Last error": failure or (record and record.error),
    }
    yield from (f"{name:<14} {value}" for name, value in facts.items() if value)
    if traceback := failure.traceback if failure else record and record.traceback:
        yield "\n" + indent(traceback.rstrip(), "  ")


def _awaited(job: StoredJob) -> str | None:
    if "waits" not in job.extras:
        return "its task's limits"
    # The rest is still worth showing from the record.
    with suppress(BrokerError):
        unmet = prerequisites.unmet(job)
        more = f" and {len(unmet) - _IDS_SHOWN:,} more" if len(unmet) > _IDS_SHOWN else ""
        return ", ".join(unmet[:_IDS_SHOWN]) + more
    return None


def _details(event: JobEvent) -> str:
    parts = []
    if event.worker:
        parts.append(f"attempt {event.attempt} on {event.worker}")
    if event.duration is not None:
        parts.append(f"took {duration(event.duration)}")
    if event.state == State.SCHEDULED:
        parts.append(f"due {_moment(event.due_at)}")
    elif event.state != event.kind:
        parts.append(f"then {event.state}")
    return ", ".join(parts)


def _moment(moment: datetime) -> str:
    return to_local(moment).isoformat(" ", "milliseconds")
