"""Turns the records of lost jobs into delivery steps that put the jobs back in Redis."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from django.db.models import Q

from ...broker import DeliveryStep, Refused, Restore, SyncStatus, in_batches
from ...core import codec, fields, ids, registry
from ...core.job import ENDED_STATES, FINISHED_STATES, Failure, State, StoredJob
from ...core.options import Options
from ...core.text import as_text
from ...core.time_values import to_millis
from ..audit import checkpoints, lost_jobs, writer
from ..audit.checkpoints import CheckpointState
from ..audit.reader import as_job
from . import aliases
from .operations import Row
from .table import OutboxTable

if TYPE_CHECKING:
    from ...models import JobRecord

# Unstarted jobs are restored last, when Redis knows the state of each earlier holder of their key.
STATES_IN_ORDER = (
    tuple(FINISHED_STATES),
    (State.DEAD,),
    (State.RUNNING,),
    (State.SCHEDULED, State.WAITING, State.READY),
)

_NO_PAYLOAD = Failure(
    "PayloadLost",
    "Redis lost the job, and its record lacks the arguments because audit events were dropped.",
)


def steps(records: Iterable["JobRecord"]) -> list[DeliveryStep]:
    by_age = sorted(records, key=lambda record: record.job_id)
    return [_step(job) for states in STATES_IN_ORDER for job in by_age if job.state in states]


def steps_before(
    rows: Sequence[Row],
    checkpoint: CheckpointState,
    epoch_after_loss: str | None,
    *,
    more_follow: bool,
) -> dict[str, list[DeliveryStep]]:
    """By partition, the steps that restore the lost jobs which the rows act on."""
    # If `more_follow`, a job whose own row is among the later rows is restored with those.
    is_new_loss = checkpoint.exists and epoch_after_loss not in (None, checkpoint.position.epoch)
    if not is_new_loss and not checkpoint.has_lost_jobs:
        return {}
    candidates = lost_jobs.lost_records(checkpoint.queue)
    if is_new_loss:
        tracked = lost_jobs.tracked_records(checkpoint.queue)
        candidates = tracked.filter(state__in=lost_jobs.IN_REDIS)

    by_id, by_key, enqueued = {}, {}, set()
    for row in rows:
        if row.operation and row.operation.target:
            enqueued.update(row.operation.tokens)
            token_or_key, names = row.operation.target
            if names:
                by_key.update({(name, token_or_key): row.partition for name in names})
            else:
                by_id[ids.join(checkpoint.queue, token_or_key)] = row.partition
    found = defaultdict(list)
    # Given a long list of keys, PostgreSQL uses the partial index only with its condition repeated.
    keyed = Q(key__in={key for _, key in by_key}) & ~Q(key="")
    for record in candidates.filter(Q(pk__in=by_id) | keyed):
        partition = by_id.get(record.job_id) or by_key.get((record.task, record.key))
        token = record.job_id.rpartition(".")[2]
        is_left = more_follow and token not in enqueued and _is_in_outbox(checkpoint.queue, token)
        if partition and not is_left:
            found[partition].append(record)
    # Once the checkpoint has moved on, an unfinished record no longer means a lost job.
    if is_new_loss and checkpoints.read(checkpoint.queue) != checkpoint:
        raise Refused(SyncStatus.STALE_READ)
    return {partition: steps(records) for partition, records in found.items()}


def _step(record: "JobRecord") -> DeliveryStep:
    job = as_job(record)
    if not job.payload and job.state not in FINISHED_STATES and not job.is_forgotten:
        job = job._replace(payload=_payload_from_outbox(job))
    declaration = registry.find(job.task)
    options = declaration.options if declaration else Options(job.task)
    keep_millis = options.keep_millis
    if codec.masked_at(job.payload):
        # The job had finished before an earlier loss revived it. It must not run with masked
        # values.
        job = job._replace(payload=b"")
    if job.is_forgotten and job.state not in FINISHED_STATES:
        job = job._replace(state=State.DISCARDED if job.state is State.DEAD else State.CANCELLED)
    if job.state in FINISHED_STATES:
        job, keep_millis = job._replace(payload=b""), 0
    elif not job.payload and job.state is not State.DEAD:
        job = job._replace(state=State.DEAD, outcome=_NO_PAYLOAD.to_outcome())
    elif job.state is not State.DEAD and _must_wait_again(job):
        job = job.with_extra(fields.WAITING_SINCE, 1)
    names = options.names_by_queue().get(job.queue, [job.task])
    died = to_millis(record.finished_at or record.due_at, "finished_at")
    name = lost_jobs.step_name(record.job_id, record.version)
    return DeliveryStep(name, Restore(job, names, keep_millis, died))


def _payload_from_outbox(job: StoredJob) -> bytes:
    """Complete a record whose first event Redis evicted. The job's row outlasts such an event."""
    for row in chain(*_rows_that_enqueue(job.queue, job.token)):
        if row.operation and job.token in row.operation.tokens:
            payload = row.operation.pending_job(job.token, 0).payload
            writer.lacking_payload().filter(pk=job.id).update(payload=as_text(payload))
            return payload
    return b""


def _must_wait_again(job: StoredJob) -> bool:
    """Whether the job stopped waiting for a prerequisite whose end the database lacks."""
    if not job.has(fields.PREREQUISITE_COUNT) or job.has(fields.WAITING_SINCE):
        return False
    awaited = ENDED_STATES if job.has(fields.CONDITION) else [State.SUCCEEDED]
    for queue, tokens in ids.by_queue(job.prerequisites).items():
        # The newest may have only a row. Storing its record deletes that, so read the outbox first.
        if _is_in_outbox(queue, max(tokens)):
            return True
        for page in in_batches((ids.join(queue, token) for token in tokens), len):
            if lost_jobs.all_records(queue, page).exclude(state__in=awaited).exists():
                return True
    return False


def _is_in_outbox(queue: str, token: str) -> bool:
    return any(_rows_that_enqueue(queue, token))


def _rows_that_enqueue(queue: str, token: str) -> list[list[Row]]:
    partition = ids.partition_of_token(token)
    return aliases.in_each(lambda alias: OutboxTable(alias, queue).latest(partition, 1, token))
