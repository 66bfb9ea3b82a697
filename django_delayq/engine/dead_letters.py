"""Selects dead letters, and discards them or replays them with their task's current options."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter
from typing import TypeVar

from ..broker import (
    Cancel,
    Discard,
    Replay,
    ReplayRequest,
    Target,
    get_store,
    in_batches,
)
from ..core import registry
from ..core.job import Failure, Outcome, State, StoredJob
from ..core.options import Options
from ..core.text import class_name
from ..db.outbox import aliases, on_commit
from ..db.outbox.operations import Operation
from ..exceptions import InvalidOption
from . import lookup
from .replay_checks import ReplayRefusal, refusals, why_refused
from .submit import Replies, choose_database, submit

logger = logging.getLogger("django_delayq")

T = TypeVar("T")
ErrorFilter = type[BaseException] | tuple[type[BaseException], ...] | str | None

_ACCEPTED = (Outcome.APPLIED, Outcome.PENDING)


def find(queue: str, token: str) -> StoredJob | None:
    job = get_store(queue).lookup(Target(token))
    return job if job and job.state is State.DEAD else None


def batches(jobs: Iterable[StoredJob]) -> Iterator[list[StoredJob]]:
    """Splits jobs into batches for `BulkAction`, each from one queue."""
    for _, of_one_queue in groupby(jobs, attrgetter("queue")):
        yield from in_batches(of_one_queue, lambda job: len(job.payload) + len(job.outcome))


def matching(queue: str, task: str | None, error: ErrorFilter) -> Iterator[StoredJob]:
    """Filter by task, and by an exception class (with subclasses) or text in "Type: message"."""
    error_matches = _error_test(error)
    wanted = task and _current_name(task)
    return (
        job
        for job in get_store(queue).jobs(State.DEAD)
        if (task is None or _current_name(job.task) == wanted)
        and error_matches(Failure.from_outcome(job.outcome))
    )


def _current_name(name: str) -> str:
    declaration = registry.find(name)
    return declaration.options.name if declaration else name


def _error_test(error: object) -> Callable[[Failure | None], bool]:
    if error is None:
        return lambda failure: True
    if isinstance(error, str) and error:
        return lambda failure: failure is not None and error in str(failure)
    classes = error if isinstance(error, tuple) else (error,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise InvalidOption(f"error must be an exception class or some text, not {error!r}.")
    names = set(_family_names(classes))
    return lambda failure: failure is not None and failure.type in names


def _family_names(classes: Iterable[type]) -> Iterator[str]:
    for cls in classes:
        yield class_name(cls)
        yield from _family_names(cls.__subclasses__())


def replay(
    queue: str, jobs: Sequence[StoredJob], by: str = "", *, at_once: bool = False
) -> list[Outcome | ReplayRefusal]:
    """Replay jobs as the admin user `by`. With `at_once`, do not wait for an open transaction."""
    alias = choose_database()
    is_deferred = on_commit.in_transaction(alias) and not at_once
    holders = {job.token: holder for job in jobs if (holder := _holder_elsewhere(job))}
    results: dict[str, Outcome | ReplayRefusal] = {
        token: ReplayRefusal.KEY_TAKEN
        for token, holder in holders.items()
        if holder.state is not State.RUNNING
    }
    letters = [(job, _replay_request(job)) for job in jobs if job.token not in results]
    if letters:
        results |= refusals(queue, letters, is_deferred=is_deferred)
    free = [job for job in jobs if job.token not in results]
    parts = _in_parts([request for job, request in letters if job.token not in results], alias)

    def outcomes(replies: Replies) -> Iterator[tuple[StoredJob, Outcome | ReplayRefusal]]:
        return zip(free, chain(*map(_outcomes, replies, map(len, parts))), strict=True)

    def follow_up(replies: Replies) -> None:
        for job, outcome in outcomes(replies):
            # A retry checks only its own queue's keys, so cancel the running job's retries here.
            if outcome is Outcome.APPLIED and (holder := holders.get(job.token)):
                cancel = Cancel(Target(holder.token), winner=job.id, by=by)
                submit([Operation(holder.queue, cancel)], alias, at_once=at_once)
            elif outcome is ReplayRefusal.KEY_TAKEN and is_deferred:
                logger.warning("%s", why_refused(job, outcome))

    if free:
        operations = [Operation(queue, Replay(part, by)) for part in parts]
        replies = submit(operations, alias, follow_up, at_once=at_once)
        results |= {job.token: outcome for job, outcome in outcomes(replies)}
    return [results[job.token] for job in jobs]


def discard(
    queue: str, versions: Mapping[str, int | None], by: str = "", *, at_once: bool = False
) -> list[Outcome]:
    """Discard dead letters by token, sparing any that has died again since the given version."""
    if not versions:
        return []
    alias = choose_database()
    parts = _in_parts(list(versions.items()), alias)
    operations = [Operation(queue, Discard(part, by)) for part in parts]
    replies = submit(operations, alias, at_once=at_once)
    outcomes = []
    for part, reply in zip(parts, replies, strict=True):
        otherwise = Outcome.PENDING if reply is None else Outcome.NOT_FOUND
        gone = set((reply or "").split())
        outcomes += [Outcome.APPLIED if token in gone else otherwise for token, _ in part]
    return outcomes


@dataclass(slots=True)
class BulkAction:
    """Replays or discards batches of dead letters, and counts the outcomes.

    Each method takes jobs of one queue, and returns those that it has changed.
    """

    by: str = ""
    at_once: bool = False
    on_refused: Callable[[StoredJob, ReplayRefusal], None] = lambda job, refusal: None
    outcomes: Counter[Outcome | ReplayRefusal] = field(default_factory=Counter)

    @property
    def changed(self) -> int:
        return sum(self.outcomes[outcome] for outcome in _ACCEPTED)

    def replay(self, jobs: Sequence[StoredJob]) -> list[StoredJob]:
        return self._count(jobs, replay(jobs[0].queue, jobs, self.by, at_once=self.at_once))

    def discard(self, jobs: Sequence[StoredJob], *, same_version: bool = False) -> list[StoredJob]:
        """With `same_version`, spares a job that has died again since it was read."""
        versions = {job.token: job.version if same_version else None for job in jobs}
        outcomes = discard(jobs[0].queue, versions, self.by, at_once=self.at_once)
        return self._count({job.token: job for job in jobs}.values(), outcomes)

    def _count(
        self, jobs: Iterable[StoredJob], outcomes: Sequence[Outcome | ReplayRefusal]
    ) -> list[StoredJob]:
        self.outcomes.update(outcomes)
        changed = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome in _ACCEPTED:
                changed.append(job)
            elif isinstance(outcome, ReplayRefusal):
                self.on_refused(job, outcome)
        return changed


def _in_parts(letters: list[T], alias: str) -> list[list[T]]:
    """Give each dead letter its own outbox row, ordered with its job's other rows."""
    return [[letter] for letter in letters] if aliases.has_outbox(alias) else [letters]


def _outcomes(reply: str | None, count: int) -> list[Outcome | ReplayRefusal]:
    if not reply:
        return [Outcome.PENDING] * count
    return [
        ReplayRefusal.KEY_TAKEN if word == "key_taken" else Outcome(word) for word in reply.split()
    ]


def _replay_request(job: StoredJob) -> ReplayRequest:
    declaration = registry.find(job.task)
    # The worker may know a task that this process does not.
    options = declaration.options if declaration else Options(job.task, priority=job.priority)
    options = options.for_payload(job.payload)
    names = options.names_by_queue().get(job.queue, [job.task])
    keep_millis = options.keep_millis if declaration else None
    return ReplayRequest(job.token, job.version, names, options.priority, keep_millis)


def _holder_elsewhere(job: StoredJob) -> StoredJob | None:
    declaration = registry.find(job.task)
    if job.key is None or declaration is None:
        return None
    return lookup.key_holder(declaration.options, job.key, outside=job.queue)
