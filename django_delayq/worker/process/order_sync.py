"""Tells Redis when it has every committed job of the ordered tasks, so that those may start.

Unlike a timer, an ordered job does not start without that. It waits for as long as the database is
down, or Redis has lost an ordered job that is not restored yet.
"""

import functools

from ... import broker
from ...broker import ScriptRunner
from ...core.job import UNFINISHED_STATES
from ...db.audit import checkpoints, lost_jobs
from ...db.outbox import aliases
from ...db.outbox.relay import relay
from ...db.throttled_log import log_throttled
from ...engine.limits import QueueLimits


class OrderSync:
    """Follows each relay that a claim barrier has completed."""

    def __init__(self, runner: ScriptRunner) -> None:
        self._runner = runner
        self._limits_of = functools.cache(QueueLimits)
        self._complete_in = ""  # the generation in which Redis was found to have lost nothing

    def task_names(self, queue: str) -> list[str]:
        """The names under which the queue may have jobs of ordered tasks."""
        return self._limits_of(queue).ordered_names()

    def relayed(self, queue: str, generation: str, began: int, unsent: list[int]) -> None:
        """Report a relay. `began` and the call times of the `unsent` rows are in microseconds."""
        if not self.task_names(queue):
            return
        if generation != self._complete_in:
            if self._has_lost_jobs(queue):
                log_throttled(
                    "The ordered tasks of %s wait until the jobs that Redis has lost are restored.",
                    queue,
                )
                return
            # A relay of changes skips the rows that were sent before the loss.
            unsent = []
            for alias in filter(aliases.has_table, aliases.in_use()):
                unsent += relay(alias, queue, recheck_sent=True, runner=self._runner).unsent_ordered
            # An audit writer may just have swapped a lost job's row for its record.
            if self._has_lost_jobs(queue):
                return
            self._complete_in = "" if unsent else generation
        if unsent:
            log_throttled(
                "Redis has not taken an ordered job of %s from the outbox, so later ones wait.",
                queue,
            )
        broker.mark_synced(self._runner, queue, generation, began, min(unsent, default=None))

    def _has_lost_jobs(self, queue: str) -> bool:
        checkpoint = checkpoints.read(queue)
        if checkpoint.is_mending or broker.find_damage(self._runner, queue):
            return True
        if not checkpoint.exists:
            return False
        loss_check = broker.check_for_loss(self._runner, queue, checkpoint.position)
        if lost_jobs.may_have_newly_lost(checkpoint, loss_check):
            return True
        ordered = lost_jobs.lost_records(queue).filter(
            task__in=self.task_names(queue), state__in=UNFINISHED_STATES
        )
        return checkpoint.has_lost_jobs and ordered.exists()
