"""Puts the jobs that Redis has lost back from their records."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...broker import (
    Deliveries,
    EventStream,
    ReadSnapshot,
    Refused,
    SyncStatus,
    check_for_loss,
    find_damage,
    get_server,
    in_batches,
    monotonic,
)
from ...core import registry
from ...core.job import State
from ...db.audit import checkpoints, consumer, lost_jobs
from ...db.outbox import aliases, relay, restore_steps, sender_batches, table
from ...exceptions import BrokerUnavailable
from .. import erasure, pauses
from . import missing_jobs, repair

_PASSES = 10


@dataclass(slots=True)
class Restored:
    """What a restore did. `jobs` counts by new state, `scheduled` for any job that will run."""

    jobs: Counter[State] = field(default_factory=Counter)
    operations: int = 0  # sent from the outbox
    pause: bool = False  # whether the queue was paused again
    indexes: bool = False  # whether the indexes were rebuilt after an eviction


def known_queues() -> list[str]:
    """Every queue that may need a restore, including those that no task declares any more."""
    aliases.discover()
    in_outboxes = (queue for alias in aliases.migrated() for queue in table.all_queues(alias))
    return sorted({*registry.queue_names(), *checkpoints.queues(), *in_outboxes})


def preview(queue: str) -> Restored:
    """Report what a restore would do. Changes nothing."""
    server, checkpoint = get_server(), checkpoints.read(queue)
    loss_check = check_for_loss(server, queue, checkpoint.position, read_only=True)
    jobs = set(lost_jobs.iter_newly_lost(checkpoint, loss_check))
    if loss_check.status is not SyncStatus.TOTAL_LOSS:
        jobs.update(job._replace(is_urgent=False) for job in lost_jobs.iter_lost(queue))
    jobs.update(missing_jobs.preview(EventStream(server, queue), {job.job_id for job in jobs}))
    found = Restored(
        operations=sum(relay.count_unsent(alias, queue) for alias in aliases.migrated()),
        pause=pauses.is_lost(queue),
        indexes=bool(find_damage(server, queue, read_only=True)),
    )
    deliveries = Deliveries(server, queue)
    for page in in_batches(jobs, len):
        states = {lost_jobs.step_name(job.job_id, job.version): State(job.state) for job in page}
        done = deliveries.receipts(list(states))
        found.jobs.update(
            _counted_state(state) for name, state in states.items() if name not in done
        )
    return found


def restore_queue(
    stream: EventStream,
    *,
    urgent_only: bool = False,
    check_every_job: bool = False,
    on_progress: Callable[[Restored], object] = lambda restored: None,
) -> Restored:
    """Restore a queue. It is safe to repeat, and beside workers, callers and other restores.

    `check_every_job` also asks Redis for the job of every unfinished record.
    """
    queue, restored = stream.queue, Restored()
    if find_damage(get_server(), queue):
        repair.repair(stream, lambda: on_progress(restored))
        restored.indexes = True
    restored.pause = pauses.repeat(queue, any_epoch=not urgent_only)
    _restore_all(stream, restored, on_progress, urgent=True)
    if not urgent_only:
        # A cancel that waits in the outbox must reach its job before a worker can.
        for alias in aliases.migrated():
            restored.operations += relay.relay(alias, queue, recheck_sent=True).sent
        _restore_all(stream, restored, on_progress, urgent=False)
    if check_every_job and missing_jobs.add_to_lost(stream):
        _restore_all(stream, restored, on_progress, urgent=False)
    return restored


def _restore_all(
    stream: EventStream,
    restored: Restored,
    on_progress: Callable[[Restored], object],
    *,
    urgent: bool,
) -> None:
    """Restore in passes until no job is listed. Storing a pass's events unlists its jobs."""
    for _ in range(_PASSES):
        # A record must be as new as Redis's own events before it may overrule Redis.
        consumer.store_all_so_far(stream)
        checkpoint = lost_jobs.refresh_checkpoint(stream.queue)
        if not checkpoint.is_mending and (urgent or not checkpoint.has_lost_jobs):
            return
        try:
            for job_ids in _lost_ids(stream.queue, checkpoint.is_mending):
                restored.jobs.update(_restore_batch(stream.queue, job_ids, checkpoint.is_mending))
                on_progress(restored)
        except Refused:
            if find_damage(get_server(), stream.queue):
                raise repair.still_evicting(stream.queue) from None
    raise BrokerUnavailable(f"Redis keeps losing writes to the queue {stream.queue}. Try again.")


def _lost_ids(queue: str, urgent: bool) -> Iterator[list[str]]:
    for states in restore_steps.STATES_IN_ORDER:
        jobs = (job for job in lost_jobs.iter_lost(queue) if job.is_urgent == urgent)
        yield from in_batches((job.job_id for job in jobs if job.state in states), len)


def _restore_batch(queue: str, job_ids: list[str], urgent: bool) -> Iterator[State]:
    if urgent:
        erasure.repeat(queue, job_ids)
    read_at = monotonic()
    steps = restore_steps.steps(lost_jobs.lost_records(queue, job_ids))
    read_snapshot = ReadSnapshot(read_at, checkpoints.read(queue).position)
    for script in sender_batches.in_scripts([step] for step in steps):
        # Urgent jobs go in even if Redis is full: they block the workers, which free memory.
        receipts = Deliveries(get_server(), queue).deliver(
            script, read_snapshot, needs_room=not urgent
        )
        yield from (
            _counted_state(State(reply)) for _, reply, new in receipts.values() if new and reply
        )


def _counted_state(state: State) -> State:
    return State.SCHEDULED if state in (State.READY, State.RUNNING, State.WAITING) else state
