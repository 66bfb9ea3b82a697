"""Repairs a queue after Redis has evicted keys: rebuilds its indexes and lists the lost jobs."""

import logging
from collections.abc import Callable

from ...broker import EventStream, Stage, get_server, rebuild
from ...core.text import counted
from ...db.audit import consumer
from ...exceptions import BrokerUnavailable
from . import missing_jobs

logger = logging.getLogger("django_delayq.audit")

# A lane whose name was evicted too is only found by the first scan, and cleared for the second.
_SCANS = 3


def repair(stream: EventStream, on_step: Callable[[], object]) -> None:
    """Rebuild the queue from the jobs that Redis still has, and list the others for a restore."""
    # Redis refuses deliveries until the end. It is safe beside other repairs, and after a crash.
    queue, server, scans, lost = stream.queue, get_server(), 0, 0
    step = rebuild(server, queue)
    while step.stage is not Stage.WHOLE:
        on_step()
        if step.stage is Stage.BEGAN and (scans := scans + 1) == 1:
            logger.critical(
                "Redis has lost keys of the queue %s (%s), as when it is full and evicts. "
                "Repairing the queue. Give Redis more memory, and set maxmemory-policy noeviction.",
                queue,
                ", ".join(step.missing),
            )
        if scans > _SCANS:
            raise still_evicting(queue)
        # A step can add events, and Redis is short of room.
        consumer.store_all_so_far(stream)
        if step.stage is not Stage.SCANNED:
            step = rebuild(server, queue)
            continue
        missing_jobs.remove_present(queue)
        lost = missing_jobs.add_to_lost(stream, on_step)
        if "meta" in step.missing:
            # Without `meta`, the checkpoint cannot show that Redis had lost its last writes.
            missing_jobs.add_outdated(queue, on_step)
        step = rebuild(server, queue, step, may_repeat=scans < _SCANS)
    if step.missing:
        logger.error(
            "Rebuilt the indexes of the queue %s. It lacks %s that the records can restore.%s",
            queue,
            counted(lost, "job"),
            " Jobs with no record or outbox row are lost." if "jobs" in step.missing else "",
        )


def still_evicting(queue: str) -> BrokerUnavailable:
    return BrokerUnavailable(f"Redis keeps losing keys of the queue {queue}. Is it full?")
