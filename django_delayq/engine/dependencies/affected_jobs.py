"""Predicts what cancelling or discarding jobs does to the jobs that depend on them."""

from collections.abc import Iterable, Iterator

from ...broker import Dependencies, ScriptRunner, in_batches
from ...core import ids
from ...core.job import StoredJob

# These bound the work, whatever the number of dependents and the length of their chains.
_MAX_JOBS = 1000
_MAX_DEPTH = 50


class AffectedJobs:
    """The direct and indirect dependents of jobs that are about to be cancelled or discarded.

    Call `add` before the change, since workers start to cancel the dependents right after it.
    """

    def __init__(self, runner: ScriptRunner) -> None:
        self.cancelled: list[StoredJob] = []
        # Jobs with when="finished" or "failed". They run once all their prerequisites have ended.
        self.conditional: list[StoredJob] = []
        self.is_cut_short = False  # the lists may lack some jobs
        self._runner = runner
        self._seen: set[str] = set()

    def add(self, job_ids: Iterable[str]) -> None:
        """Adds the dependents of these jobs, and of each dependent that will be cancelled."""
        ending = list(job_ids)
        for _ in range(_MAX_DEPTH):
            dependents, ending = ids.by_queue(self._new_dependents(ending)), []
            for queue, tokens in dependents.items():
                for job, is_conditional in Dependencies(self._runner, queue).still_waiting(tokens):
                    if is_conditional:
                        self.conditional.append(job)
                    else:
                        self.cancelled.append(job)
                        ending.append(job.id)
            if not ending:
                return
        self.is_cut_short = True

    def _new_dependents(self, job_ids: Iterable[str]) -> Iterator[str]:
        for queue, tokens in ids.by_queue(job_ids).items():
            for batch in in_batches(tokens, len):
                if self.is_cut_short:
                    return
                found = Dependencies(self._runner, queue).find_dependents(batch, _MAX_JOBS + 1)
                new, room = sorted(set(found) - self._seen), _MAX_JOBS - len(self._seen)
                self.is_cut_short = len(found) > _MAX_JOBS or len(new) > room
                self._seen.update(new[:room])
                yield from new[:room]
