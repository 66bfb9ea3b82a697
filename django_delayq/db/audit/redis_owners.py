"""Finds out whose jobs Redis has, by comparing each queue with this database. Decides nothing."""

import time
from collections.abc import Callable, Mapping

from django.db import connections

from ...broker import Owner, Ownership, Position, compare, get_server
from ...core import registry
from .. import tables
from . import checkpoints, lost_jobs
from .installations import Installation

# How long another installation's workers get to show that they are at work.
_ANSWER_WITHIN = 3

Owners = Mapping[str, Owner]


def read() -> Owners:
    """By queue."""
    queues = sorted({*registry.queue_names(), *checkpoints.queues()})
    return {queue: Ownership(get_server().breaker, queue).look() for queue in queues}


def read_after_waking_workers() -> Owners:
    """An empty Redis may just have been flushed. Its owner's workers then get time to mark it."""
    owners = read()
    if _is_in_use(owners):
        return owners
    if sum(Ownership(get_server().breaker, queue).ask().listeners for queue in owners):
        _wait_until(lambda: _is_in_use(read()))
    return read()


def is_ours(known: Installation | None, queue: str, owner: Owner) -> bool:
    if owner.token:
        return known is not None and owner.token in (known.token, known.earlier_token)
    standing = checkpoints.read(queue)
    return standing.exists and standing.position.epoch == owner.stored.epoch


def has_stranger(known: Installation | None, owners: Owners) -> bool:
    """Whether any queue is another installation's."""
    is_usual_redis = known is not None and get_server().full_address in known.addresses
    for queue, owner in owners.items():
        # An earlier release leaves no token, but a position shows that it has a database.
        is_taken = owner.token or (owner.stored.entry != Position().entry and not is_usual_redis)
        if is_taken and not is_ours(known, queue, owner):
            return True
    return False


def is_database_current(queue: str, owner: Owner) -> bool:
    """Whether this database has all that Redis has heard from the one that it works with."""
    standing = checkpoints.read(queue)
    if standing.exists and not standing.position.follows(owner.stored):
        return False
    if not standing.exists and owner.stored.entry != Position().entry:
        return False
    if not owner.last_delivery:
        return True
    token, group, alias = owner.last_delivery.split(" ", 2)
    rows = tables.OutboxRow.objects.using(alias).filter(group=group, token=token)
    # The row is gone if its events have just been stored.
    return (alias in connections and rows.exists()) or (
        checkpoints.read(queue).position.entry != owner.stored.entry
    )


def lacks_jobs(queue: str) -> bool:
    """Whether the records have a job that Redis should have and does not."""
    standing = checkpoints.read(queue)
    lineage = compare(get_server().breaker, queue, standing.position, only_look=True)
    return standing.has_lost_jobs or any(lost_jobs.each_revealed(standing, lineage))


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
