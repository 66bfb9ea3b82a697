"""`delayq show`: a job's current state from Redis, and its history from its record."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from textwrap import indent

from django.core.management.base import CommandError
from django.db import DatabaseError
from django.utils import translation

from ..broker import Worker, WorkerRegistry, get_server, worker_name
from ..core import fields, ids, registry
from ..core.job import FINISHED_STATES, Failure, Progress, State, StoredJob
from ..core.journal import NEVER, Kind
from ..core.redaction.job_text import Display
from ..core.redaction.secrets import MASK
from ..core.text import WHY_NO_JOB, as_text, duration
from ..core.time_values import format_time
from ..db.audit import reader
from ..engine import lookup
from ..engine.dependencies import prerequisites
from ..engine.explanation.sentence import explain
from ..engine.run_history import (
    RunHistory,
    ShownEntry,
    may_be_run,
    run_of_step,
    shown_kind,
)
from ..exceptions import BrokerError
from ..models import JobRecord

_IDS_SHOWN = 10
_timestamp = partial(format_time, with_millis=True)


def show(job_id: str, *, tracebacks: bool, reveal: bool = False) -> Iterator[str]:
    """Yields the lines to print. If one store fails, yields what the other has, then raises."""
    queue, token = split_id(job_id)
    try:
        job = lookup.by_token(queue, token)
    except BrokerError:
        if job := reader.recorded(queue, token):
            yield "Redis did not answer, so this is the record alone, which may be behind.\n"
            yield from _describe(job, _record(job_id), tracebacks, reveal)
        raise
    try:
        record = _record(job_id)
    except DatabaseError:
        if job:
            yield from _summary(job, None, _display(job, reveal))
        raise
    if job is None and record:
        job = reader.recorded(queue, token)
    if job is None:
        raise CommandError(
            f"There is no job {job_id}: it {WHY_NO_JOB} Check the id and the settings in use."
        )
    yield from _describe(job, record, tracebacks, reveal)


def _record(job_id: str) -> JobRecord | None:
    try:
        return reader.find_record(job_id)
    except DatabaseError:
        # A project that keeps no records need not have their tables.
        if not registry.keeps_records():
            return None
        raise


def _display(job: StoredJob, reveal: bool) -> Display:
    # Never truncate: `_unless_masked` would print the stored text if the mask were cut out.
    return Display(job.task, job.payload, reveal=reveal, limit=sys.maxsize)


def _describe(
    job: StoredJob, record: JobRecord | None, tracebacks: bool, reveal: bool
) -> Iterator[str]:
    job = reader.for_display(job, record, reveal=reveal)
    display = _display(job, reveal)
    yield from _summary(job, record, display)
    run = list(_run(job, tracebacks, reveal)) if may_be_run(job) else []
    yield from run
    if record is None:
        yield '\nNo history: no worker has stored it yet, or DELAYQ["AUDIT"] leaves it out.'
        return
    yield "\nHistory"
    workers = _workers(job.queue)
    for event in reader.stored_events(job.id).values():
        kind = shown_kind(event, is_run=bool(run))
        yield f"  {_timestamp(event.at)}  {kind:<11}  {_details(event, workers)}".rstrip()
        if event.failure:
            yield indent(display.text(_error(event.failure, tracebacks)), " " * 6)


def _error(failure: Failure, tracebacks: bool) -> str:
    return (tracebacks and failure.traceback.rstrip()) or str(failure)


def _run(job: StoredJob, tracebacks: bool, reveal: bool) -> Iterator[str]:
    """A run's journal and messages."""
    history = RunHistory(job, reveal=reveal)
    if entries := history.entries():
        yield "\nSteps and waits"
    for entry in entries:
        yield f"  {_timestamp(entry.began)}  {entry.state:<11}  {entry.number}. {_call(entry)}"
        if entry.result:
            yield indent(f"returned {entry.result}", " " * 6)
        if entry.failure:
            yield indent(_error(entry.failure, tracebacks), " " * 6)
    if messages := history.messages():
        yield "\nMessages"
    unreceived = "NEVER RECEIVED" if job.state in FINISHED_STATES else "not received yet"
    for message in messages:
        fate = f"received at wait {message.entry}" if message.entry else unreceived
        sender = f", sent by {message.user}" if message.user else ""
        yield f"  {_timestamp(message.sent)}  {message.name}, {fate}{sender}"
        if message.value:
            yield indent(message.value, " " * 6)


def _call(entry: ShownEntry) -> str:
    is_step = entry.kind == Kind.STEP
    parts = [f"{entry.name}({entry.arguments})" if is_step else f"{entry.kind}({entry.name})"]
    if entry.step_job:
        parts.append(f"as job {entry.step_job}")
    if entry.received:
        parts.append(f"got {entry.received}")
    elif entry.deadline is not None:
        parts.append(f"until {_timestamp(entry.deadline)}")
    elif not is_step:
        parts.append("no deadline")
    if entry.ended:
        parts.append(f"took {duration(max(0, entry.ended - entry.began) / 1000)}")
    return ", ".join(parts)


def _summary(job: StoredJob, record: JobRecord | None, display: Display) -> Iterator[str]:
    failure = Failure.from_outcome(job.outcome)
    with translation.override(None):
        labelled = job.labelled_fields()
    facts = {
        "Job": job.id,
        "Task": job.task,
        "Queue": job.queue,
        "Key": job.key,
        "About": job.about,
        "Step of": run_of_step(job),
        "State": job.state,
        "Why": _why(job),
        "Forgotten": job.is_forgotten and "its arguments, result and errors are erased",
        "Progress": _progress(job.progress, display) if job.progress else None,
        "Waits for": job.state is State.WAITING and _waits_for(job),
        "Handles": job.has(fields.CAUSE) and f"the death of {', '.join(job.prerequisites)}",
        "After": job.has(fields.CONDITION) and _first_ids(job.prerequisites),
        **labelled,
        "Superseded by": job.get(fields.SUPERSEDED_BY),
        "Priority": str(job.priority),
        "Attempts": str(job.attempts),
        "Due": job.due != NEVER and _timestamp(job.due),
        "Expires": (expires := job.get(fields.EXPIRES_AT)) and _timestamp(expires),
        "Payload": _payload(job, display),
        "Result": job.result and _unless_masked(job.result, display.result(job.result)),
        "Last error": not job.is_forgotten
        and display.text(str(failure or (record.error if record else ""))),
    }
    yield from (f"{name:<14} {value}" for name, value in facts.items() if value)
    if traceback := failure.traceback if failure else record.traceback if record else "":
        yield "\n" + indent(display.text(traceback).rstrip(), "  ")


def _payload(job: StoredJob, display: Display) -> str:
    # The stored payload of a conditional job would say that the job waits for itself.
    if job.has(fields.HIDDEN_PREREQUISITES):
        return display.arguments()
    return _unless_masked(display.payload(), display.arguments())


def _unless_masked(stored: bytes, shown: str) -> str:
    return shown if MASK in shown else as_text(stored)


def _progress(progress: Progress, display: Display) -> str:
    total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{total} {display.text(progress.note)}".rstrip()


def _why(job: StoredJob) -> str | None:
    with translation.override(None):
        explanation = explain(job)
    return explanation.sentence if explanation else None


def _waits_for(job: StoredJob) -> str | None:
    """The awaited prerequisites. Unlike the sentence under "Why", this reads every one."""
    if not job.has(fields.WAITING_SINCE) or job.has(fields.HANDLER_QUEUE):
        return None
    # If Redis is down, the rest of the job is still worth showing from its record.
    with suppress(BrokerError):
        unmet = (prerequisites.unended if job.has(fields.CONDITION) else prerequisites.unmet)(job)
        return _first_ids(unmet)
    return None


def _workers(queue: str) -> list[Worker]:
    # Without the registry, only a process of the first release goes by its own name.
    with suppress(BrokerError):
        return WorkerRegistry(get_server().breaker, queue).workers()
    return []


def _first_ids(job_ids: list[str]) -> str:
    more = f" and {len(job_ids) - _IDS_SHOWN:,} more" if len(job_ids) > _IDS_SHOWN else ""
    return ", ".join(job_ids[:_IDS_SHOWN]) + more


def _details(event: reader.TimelineEntry, workers: list[Worker]) -> str:
    parts = []
    if event.worker:
        parts.append(f"attempt {event.attempt} on {worker_name(event.worker, workers)}")
    if event.user:
        parts.append(f"by {event.user}")
    if event.duration is not None:
        parts.append(f"took {duration(event.duration)}")
    if event.due_at:
        parts.append(f"due {_timestamp(event.due_at)}")
    elif event.state != event.kind:
        parts.append(f"then {event.state}")
    return ", ".join(parts)


def split_id(job_id: str) -> tuple[str, str]:
    if parts := ids.split(job_id):
        return parts
    raise CommandError(
        f"{job_id!r:.80} is no job id. An id is a queue's name, a dot and 20 characters: "
        "copy it from the worker's log or the admin."
    )
