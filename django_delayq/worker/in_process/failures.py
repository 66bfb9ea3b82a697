"""Decides which of its jobs' errors a call raises in eager mode, and logs the others."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from ...core import fields
from ...core.conf import get_config
from ...core.job import Failure, Settlement, State

logger = logging.getLogger("django_delayq.worker")


class _FailedAttempt(NamedTuple):
    settlement: Settlement
    state: State | None
    error: Exception


class Failures:
    """The failures of the jobs that one call has run."""

    def __init__(self) -> None:
        self._latest: dict[str, _FailedAttempt] = {}  # by job id
        # A job that had failed before this call must not break a caller who only ran its retry.
        self._first_tried_here: set[str] = set()

    def add(self, settlement: Settlement, state: State | None, error: Exception | None) -> None:
        """Record how an attempt ended. It replaces the job's earlier failure, which is logged."""
        job = settlement.job
        # A step's retry is another job than its first attempt.
        job_id = job.step[0] if job.step else job.id
        if not job.number(fields.FAILURES):
            self._first_tried_here.add(job_id)
        if earlier := self._latest.pop(job_id, None):
            _log(earlier)
        if error is not None:
            self._latest[job_id] = _FailedAttempt(settlement, state, error)

    def raise_first(self, own_job_ids: Collection[str]) -> None:
        """Raise the first error that may propagate, after logging all the others."""
        may_propagate = self._first_tried_here if get_config().eager_propagates else ()
        first = next((job_id for job_id in self._latest if job_id in may_propagate), None)
        for job_id, failed in self._latest.items():
            if job_id != first:
                _log(failed)
        if first is None:
            return
        settlement, _, error = self._latest[first]
        if first not in own_job_ids:
            job = settlement.job
            kind = "step" if job.step else "job"
            error.add_note(f'This is from the {kind} {first} of {job.task}, under DELAYQ["EAGER"].')
        raise error


def _log(failed: _FailedAttempt) -> None:
    settlement, job = failed.settlement, failed.settlement.job
    if settlement.is_intended:
        return
    # No record keeps the traceback, so log it. Unlike exc_info, this text has its secrets masked.
    failure = Failure.from_outcome(settlement.outcome)
    text = f"{settlement.note}\n{failure.traceback if failure else ''}".rstrip()
    message = "%s %s: attempt %d failed, and the job is now %s: %s"
    logger.error(message, job.task, job.id, job.attempts, failed.state, text)
