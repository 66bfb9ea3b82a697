"""Finds out whether Redis has all of this database's jobs, so that a reader can trust its lists."""

from collections.abc import Iterable
from typing import NamedTuple

from ...broker import ScriptRunner, SyncStatus, WorkerRegistry, get_server
from ...broker.repair import Integrity, read_integrity
from ...core import registry
from ...db import pairing
from ...db.audit import checkpoints, fingerprints, installations, lost_jobs
from ...db.audit.checkpoints import CheckpointState
from ...exceptions import BrokerUnavailable, ForeignRedis


class Loss(NamedTuple):
    """A queue that Redis lacks jobs of, and what will bring them back."""

    queue: str
    needs_command: bool  # workers leave the jobs to `delayq restore`
    has_worker: bool


def find_losses(runner: ScriptRunner, queues: Iterable[str]) -> list[Loss]:
    """The queues that wait for a restore. Raises ForeignRedis if Redis is another database's."""
    _pair()
    known, losses = installations.read(), []
    for checkpoint in checkpoints.read_many(queues):
        queue = checkpoint.queue
        integrity = read_integrity(runner, queue, checkpoint.position)
        # This process may have paired before another database took Redis over.
        if known and integrity.owner not in ("", known.token, known.earlier_token):
            raise get_server().ownership_error()
        if integrity.missing_keys or _lacks_jobs(checkpoint, integrity):
            is_total = integrity.loss_check.status is SyncStatus.TOTAL_LOSS
            may_be_another_redis = is_total or checkpoint.has_lost_jobs
            needs_command = may_be_another_redis and not installations.restores_unasked()
            has_worker = any(worker.is_alive for worker in WorkerRegistry(runner, queue).workers())
            losses.append(Loss(queue, needs_command, has_worker))
    return losses


def _pair() -> None:
    """Pairs this process. That can write, but a read-only Redis is compared all the same."""
    try:
        pairing.require()
    except ForeignRedis:
        raise
    except BrokerUnavailable:
        # Until a copy has paired, it would take the original's jobs for its own.
        if (known := installations.read()) and not known.knows(fingerprints.read()):
            raise


def _lacks_jobs(checkpoint: CheckpointState, integrity: Integrity) -> bool:
    if not registry.keeps_records():
        return False
    is_recorded = checkpoint.has_lost_jobs or checkpoint.is_mending
    if is_recorded and any(lost_jobs.iter_lost(checkpoint.queue)):
        return True
    # The checkpoint does not record a loss until a worker notices it.
    return lost_jobs.may_have_newly_lost(checkpoint, integrity.loss_check)
