"""The way into Redis for new jobs without a key, which is the one that most calls take."""

from collections.abc import Iterable

from .commands import Batch, new_jobs
from .connection.client import Runner


class Intake:
    """For batches that differ only in their jobs. What they share is spelled once."""

    def __init__(self, queue: str, batch: Batch) -> None:
        self.queue = queue
        self.batch = batch
        self._script = batch.script
        self._terms = batch.terms().encode()

    def add(self, runner: Runner, jobs: Iterable[tuple[str, bytes]]) -> None:
        runner.run(self._script, self.queue, self._terms, *new_jobs(jobs))
