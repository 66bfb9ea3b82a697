"""What the overview's checks read and what they report: a queue's snapshot, and an alert."""

from collections.abc import Sequence
from typing import NamedTuple

from ...broker import Period, QueueCounts, Worker
from ...core import registry
from ...core.job import QueueStats
from ..advice import Remedy

DEPTHS = ("scheduled", "waiting", "ready", "running", "dead")
QUEUE_TABLE = "#delayq-queues"  # which has the buttons to pause and resume

_MAX_LAG = 60  # seconds


class QueueSnapshot(NamedTuple):
    queue: str
    stats: QueueStats
    workers: list[Worker]
    counts: QueueCounts
    retries: dict[str, int]  # by "<task> <error>"
    last_hour: Period

    @property
    def depths(self) -> dict[str, int]:
        return {state: getattr(self.stats, state) for state in DEPTHS}

    @property
    def is_behind(self) -> bool:
        return self.stats.lag > _MAX_LAG

    @property
    def is_declared(self) -> bool:
        return self.queue in registry.queue_names()

    @property
    def alive(self) -> int:
        return sum(worker.is_alive for worker in self.workers)

    @property
    def claiming(self) -> list[Worker]:
        """The workers that will take more jobs."""
        return [worker for worker in self.workers if worker.is_serving]


class Alert(NamedTuple):
    problem: str
    remedies: Sequence[Remedy]
    is_urgent: bool = False
