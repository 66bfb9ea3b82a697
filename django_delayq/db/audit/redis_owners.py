"""Finds out whose jobs Redis has, by comparing each queue with this database, for `pairing`."""

import time
from collections.abc import Callable, Mapping

from django.db import connections

from ...broker import Owner, Ownership, Position, check_for_loss, get_server
from ...core import registry
from .. import tables
from . import checkpoints, lost_jobs
from .installations import InstallationState

# Seconds that another installation's workers get to show that they are running.
_ANSWER_WITHIN = 3

Owners = Mapping[str, Owner]


def read() -> Owners:
    """Read each queue's owner from Redis."""
    queues = sorted({*registry.queue_names(), *checkpoints.queues()})
    return {queue: Ownership(get_server().breaker, queue).look() for queue in queues}


def read_after_waking_workers() -> Owners:
    """Like `read`, but if Redis is empty, as after a flush, its workers get time to claim it."""
    owners = read()
    if _is_in_use(owners):
        return owners
    if sum(Ownership(get_server().breaker, queue).ask().listeners for queue in owners):
        _wait_until(lambda: _is_in_use(read()))
    return read()


def is_ours(known: InstallationState | None, queue: str, owner: Owner) -> bool:
    if owner.token:
        return known is not None and owner.token in (known.token, known.earlier_token)
    checkpoint = checkpoints.read(queue)
    return checkpoint.exists and checkpoint.position.epoch == owner.stored.epoch


def has_other_installation(known: InstallationState | None, owners: Owners) -> bool:
    """Whether any queue is another installation's."""
    is_usual_redis = known is not None and get_server().full_address in known.addresses
    for queue, owner in owners.items():
        # An earlier release leaves no token, but a position shows that it has a database.
        is_taken = owner.token or (owner.stored.entry != Position().entry and not is_usual_redis)
        if is_taken and not is_ours(known, queue, owner):
            return True
    return False


def is_database_current(queue: str, owner: Owner) -> bool:
    """Whether this database has everything that Redis has received from its paired database."""
    checkpoint = checkpoints.read(queue)
    if checkpoint.exists and not checkpoint.position.follows(owner.stored):
        return False
    if not checkpoint.exists and owner.stored.entry != Position().entry:
        return False
    if not owner.last_delivery:
        return True
    token, partition, alias = owner.last_delivery.split(" ", 2)
    rows = tables.OutboxRow.objects.using(alias).filter(group=partition, token=token)
    # The row is gone if its events have just been stored.
    return (alias in connections and rows.exists()) or (
        checkpoints.read(queue).position.entry != owner.stored.entry
    )


def lacks_jobs(queue: str) -> bool:
    """Whether the records have a job that Redis should have and does not."""
    checkpoint = checkpoints.read(queue)
    loss_check = check_for_loss(get_server().breaker, queue, checkpoint.position, read_only=True)
    return checkpoint.has_lost_jobs or any(lost_jobs.iter_newly_lost(checkpoint, loss_check))


def is_any_worker_running(owners: Owners) -> bool:
    asked = [Ownership(get_server(), queue) for queue, owner in owners.items() if owner.token]
    for ownership in asked:
        ownership.ask()
    return _wait_until(lambda: not all(ownership.look().is_unanswered for ownership in asked))


def _is_in_use(owners: Owners) -> bool:
    return any(owner.token or owner.stored != Position() for owner in owners.values())


def _wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _ANSWER_WITHIN
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return holds
