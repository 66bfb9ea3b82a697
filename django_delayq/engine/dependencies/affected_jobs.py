"""Predicts what cancelling or discarding jobs does to the jobs that depend on them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from django.db import Error

from ...broker import Dependencies, Listing, ScriptRunner, WorkerRegistry, in_batches, jobs_of
from ...core import conditional, fields, ids, registry
from ...core.conf import get_config
from ...core.job import State, StoredJob
from ...db.outbox.stats import unsent_jobs
from ..obstacles import worker_obstacle

# These bound the work, whatever the number of dependents and the length of their chains.
_MAX_JOBS = 1000
_MAX_DEPTH = 50
_MAX_WAITING = 2000


class AffectedJobs:
    """The direct and indirect dependents of jobs that are about to be cancelled or discarded.

    Call `add` before the change, since workers start to cancel the dependents right after it.
    """

    def __init__(self, runner: ScriptRunner) -> None:
        self.cancelled: list[StoredJob] = []
        # Jobs with when="finished" or "failed". They run once all their prerequisites have ended.
        self.conditional: list[StoredJob] = []
        self.is_incomplete = False  # the lists may lack some jobs
        self._runner = runner
        self._seen: set[str] = set()

    @cached_property
    def unlinked(self) -> dict[str, list[StoredJob]]:
        """The dependents that their prerequisites may not know of, by each prerequisite's id."""
        dependents = defaultdict(list)
        for queue in () if get_config().eager else registry.queue_names():
            for job in [*self._in_outbox(queue), *self._waiting_without_worker(queue)]:
                for prerequisite in job.prerequisites:
                    dependents[prerequisite].append(job)
        return dict(dependents)

    def _in_outbox(self, queue: str) -> list[StoredJob]:
        try:
            jobs, has_more = unsent_jobs(queue)
        except Error:
            jobs, has_more = [], True
        self.is_incomplete |= has_more
        return jobs

    def _waiting_without_worker(self, queue: str) -> list[StoredJob]:
        """A queue's worker links each new dependent at once. Without one, all must be read."""
        if not worker_obstacle(WorkerRegistry(self._runner, queue).workers()):
            return []
        waiting = jobs_of(Listing(self._runner, queue).in_state(State.WAITING))
        jobs = list(islice(waiting, _MAX_WAITING + 1))
        self.is_incomplete |= len(jobs) > _MAX_WAITING
        # The others wait for a limit, and their prerequisites have ended.
        return [job for job in jobs if job.has(fields.WAITING_SINCE)]

    def add(self, job_ids: Iterable[str]) -> None:
        """Adds the dependents of these jobs, and of each dependent that will be cancelled."""
        ending = list(job_ids)
        for _ in range(_MAX_DEPTH):
            dependents, ending = self._new_dependents(ending), []
            for job, is_conditional in dependents:
                if is_conditional:
                    self.conditional.append(job)
                else:
                    self.cancelled.append(job)
                    ending.append(job.id)
            if not ending:
                return
        self.is_incomplete = True

    def _new_dependents(self, job_ids: list[str]) -> Iterator[tuple[StoredJob, bool]]:
        """Yields each direct dependent that was not seen before, and whether it is conditional."""
        # Read the outbox before Redis, so that a job which is sent meanwhile is not missed.
        unlinked = {job.id: job for job_id in job_ids for job in self.unlinked.get(job_id, ())}
        for job_id in self._take_unseen(unlinked):
            yield unlinked[job_id], conditional.is_conditional(unlinked[job_id].payload, job_id)
        for queue, tokens in ids.by_queue(self._ids_in_redis(job_ids)).items():
            yield from Dependencies(self._runner, queue).still_waiting(tokens)

    def _ids_in_redis(self, job_ids: list[str]) -> Iterator[str]:
        for queue, tokens in ids.by_queue(job_ids).items():
            for batch in in_batches(tokens, len):
                if self.is_incomplete and len(self._seen) == _MAX_JOBS:
                    return
                found = Dependencies(self._runner, queue).find_dependents(batch, _MAX_JOBS + 1)
                self.is_incomplete |= len(found) > _MAX_JOBS
                yield from self._take_unseen(found)

    def _take_unseen(self, job_ids: Iterable[str]) -> list[str]:
        new, room = sorted(set(job_ids) - self._seen), _MAX_JOBS - len(self._seen)
        self.is_incomplete |= len(new) > room
        self._seen.update(new[:room])
        return new[:room]
