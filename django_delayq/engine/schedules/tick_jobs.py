"""Finds and cancels the jobs that schedules' ticks have made. Their ids follow from the ticks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from django.db import Error

from ...broker import (
    Cancel,
    Enqueue,
    Inspection,
    SyncStatus,
    Target,
    check_for_loss,
    get_server,
    in_batches,
)
from ...core import ids, registry
from ...core.job import ENDED_STATES, State, StoredJob
from ...core.redaction.stored import UNREADABLE
from ...core.time_values import to_millis
from ...db import sql, tables
from ...db.audit import checkpoints, installations, lost_jobs
from ...db.outbox import pending
from ...db.outbox.operations import Operation
from ...exceptions import BrokerError
from ..submit import submit

if TYPE_CHECKING:
    from ...models import Schedule

# How many of a schedule's latest ticks a pause or a cancel reaches, if their jobs can pile up.
_MAX_BACKLOG = 100
_PER_SCRIPT = 500
_UNSTARTED = (State.SCHEDULED, State.WAITING, State.READY)


def going_among(job_ids: Sequence[str], now: int) -> set[str]:
    """The jobs that are running, due or on their way to Redis, but none that waits for a retry."""
    in_redis = _in_redis(job_ids)
    going = {job.id for job in in_redis.values() if job.skips_ticks}
    for queue, tokens in ids.by_queue(set(job_ids) - in_redis.keys()).items():
        partitions = set(map(ids.partition_of_token, tokens))
        for commands in pending.commands(queue, partitions, uncommitted_too=False).values():
            enqueues = [command for command in commands if isinstance(command, Enqueue)]
            going.update(ids.join(queue, token) for each in enqueues for token, _ in each.jobs)
    if absent := [*filter(ids.split, set(job_ids) - in_redis.keys() - going)]:
        # The records may be in another database, whose outage must not stop the schedules.
        with suppress(Error):
            going |= sql.in_savepoint(tables.records_alias(), partial(_lost_among, absent, now))
    return going


def _lost_among(job_ids: Sequence[str], now: int) -> set[str]:
    """The jobs that were running or due when Redis lost them, and that workers will put back."""
    if not registry.keeps_records():
        return set()
    records = tables.JobRecord.objects.using(tables.records_alias()).filter(pk__in=job_ids)
    # With a condition on the state, a database may read every record that has it.
    rows = records.values_list("pk", "state", "attempts", "due_at")
    going = [
        job_id
        for job_id, state, attempts, due_at in rows
        if state == State.RUNNING
        or (state in _UNSTARTED and not attempts and to_millis(due_at, "due_at") <= now)
    ]
    if not going or not installations.restores_unasked():
        return set()
    lost = set[str]()
    for queue, tokens in ids.by_queue(going).items():
        # Without a loss, the job has ended and its record is behind. A loss that workers have seen
        # no longer shows in the checkpoint, but its jobs were listed before that.
        position = checkpoints.read(queue).position
        status = check_for_loss(get_server().breaker, queue, position, read_only=True).status
        find = lost_jobs.lost_records if status is SyncStatus.IN_SYNC else lost_jobs.tracked_records
        lost.update(find(queue, [ids.join(queue, t) for t in tokens]).values_list("pk", flat=True))
    return lost


def cancel_unstarted(rows: Sequence["Schedule"]) -> None:
    """Cancel the unstarted jobs of locked rows' ticks, in the open transaction."""
    job_ids, earlier = list[str](), list[str]()
    for row in rows:
        if ids.split(row.last_job):
            latest, at_once = _latest_job_ids(row), max(row.catch_up, 1)
            # The last jobs may be on their way to Redis. An earlier one that it lacks has ended.
            job_ids += latest[-at_once:]
            earlier += latest[:-at_once]
    # This only saves outbox rows. Redis decides which jobs have started when it applies a cancel.
    with suppress(BrokerError):
        earlier = [job.id for job in _in_redis(earlier).values() if job.state not in ENDED_STATES]
    submit_in_batches(
        Operation(queue, Cancel(Target(token), only_unstarted=True))
        for queue, tokens in ids.by_queue(earlier + job_ids).items()
        for token in tokens
    )


def submit_in_batches(operations: Iterable[Operation]) -> None:
    """Add operations to the open transaction, in statements that no database finds too long."""

    def size(operation: Operation) -> int:
        command = operation.command
        return sum(len(job[1]) for job in command.jobs) if isinstance(command, Enqueue) else 0

    for batch in in_batches(operations, size, max_items=1000, max_bytes=2**20):
        submit(batch, tables.schedules_alias())


def _latest_job_ids(row: "Schedule") -> list[str]:
    """The ids that the row's unstarted jobs may have, oldest first."""
    queue, earlier = row.last_job.rpartition(".")[0], []
    with suppress(*UNREADABLE):
        # Otherwise a tick is skipped until the last jobs have started.
        can_pile_up = row.overlap or row.job_options().when.delay
        if (most := _MAX_BACKLOG if can_pile_up else row.catch_up) > 1:
            earlier = row.timing().latest(most - 1, row.origin, row._last_tick() - 1)
    return [*(ids.join(queue, ids.token_of_row(row.pk, tick)) for tick in earlier), row.last_job]


def _in_redis(job_ids: Iterable[str]) -> dict[str, StoredJob]:
    return {
        job.id: job
        for queue, tokens in ids.by_queue(job_ids).items()
        for batch in in_batches(tokens, len, _PER_SCRIPT)
        for job in Inspection(get_server().breaker, queue).summaries(batch)
    }
