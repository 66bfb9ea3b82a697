"""Finds the dead letters that a replay or a discard would change, and their dependents."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from ...broker import Listing, in_batches, jobs_of
from ...broker.dead_letters import DeadLetterSet
from ...core import fields, ids
from ...core.job import MALFORMED, State, StoredJob
from ...engine import dead_letters
from ...engine.dependencies.affected_jobs import AffectedJobs
from .. import paging, questions, stores
from ..paging import Cursors
from .filter import DeadLetterFilter

_SAMPLES = 10
# About 1,000 jobs, so that a question opens as fast at any size.
_QUICK_BATCHES = 10


@dataclass(slots=True)
class Scope:
    """The dead letters that an action would change."""

    count: int = 0
    may_be_more: bool = False  # a search ran out of time
    queues: set[str] = field(default_factory=set)
    shown: list[StoredJob] = field(default_factory=list)
    known_ids: list[str] = field(default_factory=list)  # all of them, unless there are many

    @property
    def may_refuse_replay(self) -> bool:
        """Whether a replay might leave one of them dead. Only the replay itself can tell."""
        return self.count > len(self.shown) or any(
            job.key or job.has(fields.EXPIRES_AT) or job.task == MALFORMED for job in self.shown
        )

    def add(self, job: StoredJob) -> None:
        self.count += 1
        self.queues.add(job.queue)
        self.known_ids.append(job.id)
        if len(self.shown) < _SAMPLES:
            self.shown.append(job)


def still_dead(versions: dict[str, int]) -> Iterator[StoredJob]:
    """The selected jobs that are dead letters, and have not been replayed since they were seen."""
    for queue, tokens in ids.by_queue(versions).items():
        for job in filter(None, (dead_letters.find(queue, token) for token in tokens)):
            # A restore raises a dead letter's version, and so does each read of a malformed one.
            seen, died_at = versions[job.id], job.get(fields.DIED_AT_VERSION) or job.version
            if died_at <= seen <= job.version or job.task == MALFORMED:
                yield job._replace(version=seen)


def of_selected(versions: dict[str, int]) -> Scope:
    jobs = list(still_dead(versions))
    queues, job_ids = {job.queue for job in jobs}, [job.id for job in jobs]
    return Scope(len(jobs), queues=queues, shown=jobs, known_ids=job_ids)


def of_all(chosen: DeadLetterFilter, died_by: int, after: Cursors) -> Scope:
    """The matching dead letters that died by a time. Only a search has to read them all."""
    scope, entries = Scope(), chosen.until(died_by, after)
    if chosen.search:
        deadline = time.monotonic() + paging.SECONDS
        for entry in entries:
            if entry.job:
                scope.add(entry.job)
            if time.monotonic() > deadline:
                scope.may_be_more = True
                break
        return scope
    for job in islice(jobs_of(entries), _SAMPLES):
        scope.add(job)
    counts = {queue: each.count() for queue, each in _sets(chosen, died_by).items()}
    scope.count, scope.queues = sum(counts.values()), {queue for queue in counts if counts[queue]}
    return scope


def affected_by_discard(
    scope: Scope, chosen: DeadLetterFilter, died_by: int, *, is_thorough: bool
) -> tuple[AffectedJobs, bool]:
    """Finds the dependents, from the dead letters or from the waiting jobs if those are fewer.

    Also returns whether it stopped where a thorough check would go on.
    """
    affected, queues = questions.affected_jobs(chosen.viewer), chosen.viewer.queues
    batches: Iterable[list[str]]
    if scope.count <= len(scope.known_ids):
        batches = in_batches(scope.known_ids, len)
    elif scope.count <= sum(stores.store(queue).stats().waiting for queue in queues):
        batches = in_batches((job.id for job in jobs_of(chosen.until(died_by, {}))), len)
    else:
        awaited = chain([list(affected.unlinked)], _prerequisites_of_waiting_jobs(queues))
        batches = (_among(_sets(chosen, died_by), job_ids) for job_ids in awaited)
    deadline, can_go_on = time.monotonic() + paging.SECONDS, False
    for number, batch in enumerate(batches):
        can_go_on = number > _QUICK_BATCHES and not is_thorough
        if can_go_on or (number and time.monotonic() > deadline):
            affected.is_incomplete = True
            break
        affected.add(batch)
    affected.is_incomplete |= scope.may_be_more
    return affected, can_go_on


def _sets(chosen: DeadLetterFilter, died_by: int) -> dict[str, DeadLetterSet]:
    return {
        queue: DeadLetterSet(stores.fail_fast(), queue, chosen.category, died_by)
        for queue in chosen.queues
    }


def _prerequisites_of_waiting_jobs(queues: list[str]) -> Iterator[list[str]]:
    listings = (Listing(stores.fail_fast(), queue).in_state(State.WAITING) for queue in queues)
    for jobs in in_batches(jobs_of(chain.from_iterable(listings)), lambda job: len(job.payload)):
        yield sorted({job_id for job in jobs for job_id in job.prerequisites})


def _among(sets: dict[str, DeadLetterSet], job_ids: list[str]) -> list[str]:
    tokens = ids.by_queue(job_ids)
    return [
        ids.join(queue, token)
        for queue, dead in sets.items()
        for token in dead.members_among(tokens.get(queue, ()))
    ]
