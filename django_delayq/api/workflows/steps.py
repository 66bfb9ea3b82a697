"""Runs a workflow's steps: on the run's own thread where that will do, and otherwise as jobs.

A step's job has a dependent, `record_step`, which hears of its end by any cause, puts that into
the journal, and wakes the run.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from django.db.models import QuerySet

from ...broker import Cancel, Target
from ...core import codec, fields, hooks, ids, journal, registry, runtime
from ...core.conditional import join_payload, split_payload
from ...core.job import FAILURE, FINISHED_STATES, EventKind, Settlement, State, StoredJob
from ...core.journal import NEVER, OPEN_STATES, Call, Entry, EntryState, Kind
from ...core.options import Options
from ...core.options.retry import Retry
from ...core.runtime_context import running_job
from ...core.text import as_text, duration
from ...core.time_values import When
from ...db import sql, tables
from ...db import workflows as stored
from ...db.outbox.operations import Operation
from ...engine import dead_letters, lookup, workflows
from ...engine.dependencies import prerequisites
from ...engine.submit import submit
from ...exceptions import InvalidOption, Suspended
from ..task import Task, delayed_task
from .wake import Wake

# What using() may set for a step that still runs on the run's thread.
_INLINE_OPTIONS = frozenset({"retry", "timeout", "about"})
_RETRY_THROUGH_OUTAGES = Retry(10_000, backoff=1, cap=60)


def run(
    wake: Wake, task: Task[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
) -> Entry:
    """Return the step's entry once it has ended. Until then, raise Suspended."""
    if not isinstance(task, Task) or task._options.workflow:
        raise TypeError(
            f"flow.step() takes a @delayed_task and then its arguments, not {task!r:.80}. "
            "To start another workflow, enqueue it from a step."
        )
    options, payload = task._options, task._enqueuer.prepare(args, kwargs)
    if options.about not in (None, wake.job.about):
        raise InvalidOption(f"{options.name}: a step is about whatever its run is about.")
    # An argument is the same whether it is passed by position or by name.
    bound = task._declaration.signature.bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        wake.values.append({"secret" if name.lower() in options.secrets else name: value})
    identity = codec.canonical(codec.flatten([bound.args, bound.kwargs], 2 * len(payload) + 1000))
    digest = journal.digest(wake.job.token, identity)
    entry, is_new = wake.find(Call(Kind.STEP, options.names, digest), options.name)
    if is_new:
        entry = _begin(wake, task, entry._replace(payload=payload.decode()))
    elif entry.state in OPEN_STATES and wake.host:
        # Something else has woken the run, perhaps because its record_step job was cancelled.
        _enqueue_record_step(entry.step_job, wake.job.id, entry.number)
    if entry.state == EntryState.PENDING and wake.must_cancel:
        with stored.writing():
            wake.change(entry, EntryState.CANCELLING)
            _cancel_job(entry.step_job, wake.job)
    elif entry.state == EntryState.CANCELLING:
        # A second cancel may be one that interrupts.
        _cancel_job(entry.step_job, wake.job)
    if entry.state in OPEN_STATES:
        raise Suspended(NEVER)
    return entry


def _begin(wake: Wake, task: Task[..., Any], entry: Entry) -> Entry:
    if wake.must_cancel:
        return wake.append(entry._replace(state=EntryState.CANCELLED, ended=entry.began))
    options = replace(
        task._options,
        step=(ids.join(wake.job.queue, entry.step_token(wake.job.token)), wake.job.id),
        about=wake.job.about,
        audit="all",
    )
    if task._declaration.is_async or not _runs_inline(options, wake.job):
        return _enqueue(wake, task, options, entry)
    return _run_inline(wake, task, options, entry)


def _runs_inline(options: Options, run: StoredJob) -> bool:
    # This step may be what killed the run's last attempt, and must then spend its own retries.
    is_suspect = run.has(fields.FAILURES) or run.has(fields.LOSSES)
    return (
        not is_suspect
        and options.queue == run.queue
        and options.chosen <= _INLINE_OPTIONS
        and options.when.is_now
        and not (options.is_limited or options.on_dead or options.expires)
        and options.atomic in (None, tables.records_alias())
    )


def _run_inline(wake: Wake, task: Task[..., Any], options: Options, entry: Entry) -> Entry:
    run, recorded = wake.job, []

    def record(outcome: bytes) -> None:
        """Called in the step's transaction, if it has one."""
        done = entry._replace(
            state=EntryState.DONE, outcome=as_text(outcome), ended=wake.host.now()
        )
        recorded.append(done)
        if options.atomic:
            runtime.current.on_boundary(f"before committing {entry}")
            stored.append(run.id, done)

    context = {hooks.CONTEXT: found} if (found := hooks.stored_context(run.payload)) else {}
    job = run._replace(
        token=entry.step_token(run.token),
        task=options.name,
        attempts=1,
        extras={},
        outcome=b"",
        payload=_payload(entry, options.overrides() | context),
    )
    runtime.current.on_boundary(f"before running {entry}")
    settlement = wake.host.run_step(job, record, is_cancellable=not wake.has_raised_cancel)
    if settlement.kind is EventKind.SUCCEEDED:
        if not recorded:
            raise stored.Overtaken
        if not options.atomic:
            return wake.append(recorded[0])
        runtime.current.on_boundary(f"after committing {entry}")
        return wake.note(recorded[0])
    return _after_failure(wake, task, options, entry, settlement)


def _payload(entry: Entry, added: dict[str, Any]) -> bytes:
    args, kwargs, overrides = split_payload(entry.payload.encode())
    return join_payload(args, kwargs, overrides | added)


def _after_failure(
    wake: Wake, task: Task[..., Any], options: Options, entry: Entry, settlement: Settlement
) -> Entry:
    entry = entry._replace(outcome=as_text(settlement.outcome))
    is_final = settlement.dead or settlement.kind is EventKind.DISCARDED
    if settlement.kind is EventKind.CANCELLED:
        outcome = prerequisites.failed_outcome(settlement.job.id, State.CANCELLED)
        entry, is_final = entry._replace(outcome=as_text(outcome)), True
    if settlement.kind is EventKind.FAILED and not settlement.is_intended:
        following = "" if is_final else f" and runs again in {duration(settlement.delay or 0)}"
        message = ": its step %s failed%s: %s"
        wake.host.warn(message, entry.name, following, settlement.note, step=settlement)
    if is_final or wake.must_cancel:
        state = EntryState.CANCELLED if wake.must_cancel else EntryState.FAILED
        entry = wake.append(entry._replace(state=state, ended=wake.host.now()))
        # After a timeout, the body goes on in a new attempt, which can be interrupted again.
        wake.host.checkpoint()
        return entry
    # The failure may have cost the thread its connection.
    sql.in_savepoint(tables.records_alias(), partial(stored.read_run, wake.job.id))
    failures = int(settlement.kind is EventKind.FAILED)
    later = replace(options, when=When(settlement.delay or 0), failures=failures)
    return _enqueue(wake, task, later, entry)


def _enqueue(wake: Wake, task: Task[..., Any], options: Options, entry: Entry) -> Entry:
    run, alias = wake.job, tables.records_alias()
    options = replace(options, database=alias)
    payload = _payload(entry, options.overrides())
    with runtime.sending(), stored.writing():
        job = task._with_options(options)._enqueuer.enqueue(payload)
        entry = wake.append(entry._replace(step_job=job.id))
        _enqueue_record_step(job.id, run.id, entry.number)
    runtime.current.on_boundary(f"after enqueuing {entry}")
    return entry


def _cancel_job(job_id: str, run: StoredJob) -> None:
    queue, _, token = job_id.rpartition(".")
    cancel = Cancel(Target(token))
    is_interrupted = run.number(fields.CANCEL_REQUESTED) == fields.INTERRUPT
    commands = cancel.interrupting() if is_interrupted else [cancel]
    submit([Operation(queue, command) for command in commands], tables.records_alias())


def _enqueue_record_step(job_id: str, run_id: str, number: int) -> None:
    queue, alias = run_id.rpartition(".")[0], tables.records_alias()
    options = record_step.using(after=job_id, when="finished", database=alias)._options
    record_step._with_options(replace(options, queue=queue)).enqueue(run_id, number)


# The run waits for this job, so it outlasts any outage.
@delayed_task(name="django_delayq.workflows.record_step", retry=_RETRY_THROUGH_OUTAGES, audit="all")
def record_step(run_id: str, number: int) -> None:
    """Put the end of a step's job into the journal, and wake the run."""
    own = running_job.get()
    assert own is not None
    [(job_id, outcome)] = prerequisites.outcomes(own)
    row = stored.entries().filter(job_id=run_id, number=number, step_job=job_id)
    if (entry := row.first()) is None:
        return
    declaration = registry.find(entry.name)
    alias = declaration.options.atomic if declaration else None
    marker = tables.CompletionMarker.objects.using(alias).filter(pk__in=[job_id] if alias else [])
    if entry.state in OPEN_STATES:
        if outcome.startswith(FAILURE) and not _has_failed_for_good(job_id):
            _enqueue_record_step(job_id, run_id, number)
            return
        # An atomic step is done if it has committed, even if its job was then lost and cancelled.
        committed = marker.values_list("outcome", flat=True).first()
        _record(run_id, row, outcome if committed is None else committed.encode())
    # The marker has the result unmasked, which the journal now keeps.
    marker.update(outcome="")


def _record(run_id: str, row: QuerySet[Any], outcome: bytes) -> None:
    states = EntryState.DONE, EntryState.DONE
    if outcome.startswith(FAILURE):
        states = EntryState.FAILED, EntryState.CANCELLED
    elif codec.is_masked_result(outcome[1:]):
        # Redis has lost the result, and the record has it only masked. The step must run again.
        states = EntryState.FATAL, EntryState.CANCELLED
    columns = {"outcome": as_text(outcome), "ended": math.floor(time.time() * 1000)}
    with stored.writing():
        stored.lock(run_id)
        for before, after in zip(OPEN_STATES, states, strict=True):
            if row.filter(state=before).update(state=after, **columns):
                workflows.wake(run_id)


def _has_failed_for_good(job_id: str) -> bool:
    """Discard the step's dead letter, since replaying both it and the run would run it twice."""
    queue, _, token = job_id.rpartition(".")
    dead_letters.discard(queue, {token: None})
    job = lookup.by_token(queue, token)
    # Somebody may have replayed it just before.
    return job is None or job.state in FINISHED_STATES - {State.SUCCEEDED}


registry.built_in[record_step.name] = lambda: record_step._options if registry.workflows() else None
