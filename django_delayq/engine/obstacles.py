"""What keeps the due jobs of a queue, or the ticks of a schedule, from starting."""

from collections.abc import Iterable
from enum import StrEnum

from ..broker import Worker


class Obstacle(StrEnum):
    # These stop every job of the queue.
    NO_WORKER = "no_worker"
    STALLED = "stalled"  # no process of any of the queue's workers can claim
    PAUSED = "paused"
    # These are reported only for a schedule.
    EAGER = "eager"
    NO_REDIS = "no_redis"
    UNSEEN = "unseen"  # the queue has a worker, but Redis lacks this version of the schedule
    OVERDUE = "overdue"  # the queue has a worker, which has let a tick pass

    @property
    def stops_queue(self) -> bool:
        return self in (Obstacle.NO_WORKER, Obstacle.STALLED, Obstacle.PAUSED)


def worker_obstacle(workers: Iterable[Worker]) -> Obstacle | None:
    """Why none of a queue's workers would claim a due job, or None if one would."""
    if not (serving := [worker for worker in workers if worker.is_serving]):
        return Obstacle.NO_WORKER
    return Obstacle.STALLED if all(worker.is_held_up for worker in serving) else None
