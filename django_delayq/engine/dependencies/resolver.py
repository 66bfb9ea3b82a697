"""Links dependents to their prerequisites, and notifies them when a prerequisite ends.

Each such pending update, a chore, stays in Redis until it is done, so a worker may die at any line.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...broker import (
    Cancel,
    Dependencies,
    Ending,
    Notification,
    Target,
    UnresolvedJob,
    get_server,
    get_store,
)
from ...broker.dependencies import CONDITIONAL
from ...core import fields, handlers, ids
from ...core.conf import get_config
from ...core.job import FINISHED_STATES, Failure, State, StoredJob
from ...core.text import WHY_NO_JOB, class_name
from ...db.outbox.sender import OutboxSender
from ...exceptions import DelayQError, UnknownPrerequisite
from . import placeholders, prerequisites
from .prerequisites import SearchResult

# A dependent is linked again after as long as it has waited, within these bounds in seconds. _RETRY
# is for an unreachable prerequisite. _RECHECK only repairs a link that Redis has lost.
_RETRY = (0.05, 10)
_RECHECK = (60, 3600)

OnDeath = Callable[[StoredJob, DelayQError], object]
# Wraps an iterator that queries the database, so that a worker can give it a deadline.
Iterate = Callable[[Iterator[Any]], Iterator[Any]]


def do_chores(queue: str, on_death: OnDeath, iterate: Iterate = iter) -> bool:
    """Do one batch of the queue's due chores, and return whether there may be more."""
    own = _dependencies(queue)
    chores = own.chores(get_config().lease)
    endings = {token: ending for token, ending, _ in chores.ends}
    failure: Exception | None = None
    try:
        _notify(queue, endings, {token: dependents for token, _, dependents in chores.ends})
    except DelayQError as error:
        # Carry on, since it may be only another queue that is unreachable.
        failure = error
    if chores.unresolved_jobs:
        waiting = _Dependents(queue, chores.now, on_death, iterate)
        waiting.link(chores.unresolved_jobs)
        own.relink(chores.held_until, waiting.delays())
        failure = failure or waiting.failure
    if failure:
        raise failure
    return chores.has_more or bool(chores.ends)


def _dependencies(queue: str) -> Dependencies:
    return Dependencies(get_server(), queue)


def _notify(
    queue: str, endings: Mapping[str, Ending], dependents: Mapping[str, Sequence[str]]
) -> None:
    """Notify the dependents of ended jobs in `queue`, and only then let Redis forget them."""
    notifications: dict[str, list[Notification]] = defaultdict(list)
    of_deaths: dict[str, list[Notification]] = defaultdict(list)
    for token, (state, outcome) in endings.items():
        job_id, end_state = ids.join(queue, token), State.SUCCEEDED
        if state is not State.SUCCEEDED:
            end_state, outcome = State.CANCELLED, prerequisites.failed_outcome(job_id, state)
        for their_queue, tokens in ids.by_queue(dependents[token]).items():
            notifications[their_queue].append(Notification(tokens, job_id, end_state, outcome))
        conditional = (
            each.removeprefix(CONDITIONAL)
            for each in dependents[token]
            if each.startswith(CONDITIONAL)
        )
        for their_queue, tokens in ids.by_queue(conditional).items():
            notifications[their_queue].append(relink := Notification(tokens, job_id, "relink", b""))
            if state is State.DEAD:
                of_deaths[their_queue].append(relink)
    for their_queue, theirs in notifications.items():
        _dependencies(their_queue).notify(theirs)
    _dependencies(queue).mark_notified({token: dependents[token] for token in endings})
    # Another worker may have linked a dependent to a replayed dead letter meanwhile. The line above
    # removes that link too, so have those dependents linked once more.
    for their_queue, theirs in of_deaths.items():
        _dependencies(their_queue).notify(theirs)


def _search_and_send(queue: str, tokens: Sequence[str]) -> Iterator[SearchResult]:
    """Search for jobs, and send any found in an outbox, since its queue may have no worker."""
    for found in prerequisites.search(queue, tokens):
        if found.job and found.job.state is State.PENDING:
            OutboxSender(queue, None).send([ids.partition_of_token(found.token)])
        yield found


def _as_outcome(error: DelayQError) -> bytes:
    return Failure.cleaned(class_name(type(error)), str(error)).to_outcome()


@dataclass(slots=True)
class _Dependents:
    """Dependents of one queue, linked together since they often share their prerequisites."""

    queue: str
    now: int
    on_death: OnDeath
    iterate: Iterate
    jobs: dict[str, StoredJob] = field(default_factory=dict)  # by id
    unresolved: set[str] = field(default_factory=set)  # ids of those that need another try soon
    failure: Exception | None = None

    def link(self, unresolved_jobs: Iterable[UnresolvedJob]) -> None:
        wanted: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for job, met in unresolved_jobs:
            self.jobs[job.id] = job
            if job.has(fields.HIDDEN_PREREQUISITES):
                self._link_conditional(job)
                continue
            for queue, tokens in ids.by_queue(self._unmet(job, met)).items():
                for token in tokens:
                    wanted[queue][token].append(job.id)
        for queue, dependents in wanted.items():
            try:
                self._link_to(queue, dependents)
            except Exception as error:
                self.failure = error
                self.unresolved.update(*dependents.values())

    def delays(self) -> dict[str, float]:
        def delay(job: StoredJob) -> float:
            least, most = _RETRY if job.id in self.unresolved else _RECHECK
            return min(max(self._age(job), least), most)

        return {job.token: delay(job) for job in self.jobs.values()}

    def _age(self, job: StoredJob) -> float:
        return (self.now - job.number(fields.WAITING_SINCE)) / 1000

    def _unmet(self, job: StoredJob, met: int) -> list[str]:
        job_ids = job.prerequisites
        if len(set(filter(ids.split, job_ids))) != job.get(fields.PREREQUISITE_COUNT):
            self._make_dead_letter(job, "-", "Its payload does not list its prerequisites.")
            return []
        return prerequisites.unmet(job) if met else job_ids

    def _link_to(self, queue: str, dependents: Mapping[str, Sequence[str]]) -> None:
        if not (unknown := self._watch(queue, dependents)):
            return
        endings, arrived = {}, []
        for token, job, is_certain in self.iterate(_search_and_send(queue, unknown)):
            if job and job.state in FINISHED_STATES:
                endings[token] = Ending(job.state, job.outcome)
            elif job:
                arrived.append(token)
            else:
                self._handle_missing(ids.join(queue, token), dependents[token], is_certain)
        _notify(queue, endings, dependents)
        # Those that Redis still lacks have been lost, and come back with a restore.
        for token in self._watch(queue, {token: dependents[token] for token in arrived}):
            self.unresolved.update(dependents[token])

    def _watch(self, queue: str, dependents: Mapping[str, Sequence[str]]) -> list[str]:
        """Link the dependents, notify them of ended jobs, and return tokens that Redis lacks."""
        found = _dependencies(queue).watch(dependents, link=True)
        _notify(
            queue, {token: end for token, end in found.items() if end and end.state}, dependents
        )
        return [token for token, end in found.items() if end is None]

    def _link_conditional(self, job: StoredJob) -> None:
        try:
            if job.has(fields.HANDLER_QUEUE):
                self._hand_over(job)
            else:
                self._check_condition(job)
        except Exception as error:
            self.failure = error
            self.unresolved.add(job.id)

    def _hand_over(self, placeholder: StoredJob) -> None:
        self.unresolved.add(placeholder.id)
        for handler_id in self.iterate(placeholders.hand_over(placeholder)):
            get_store(self.queue).apply(Cancel(Target(placeholder.token), winner=handler_id))

    def _check_condition(self, job: StoredJob) -> None:
        """Release or cancel a job that has `when`, if all its prerequisites have ended by now."""
        job_ids = job.prerequisites
        states = self._endings(job, job_ids, link=False)
        if unended := [job_id for job_id, (state, _) in states.items() if state is None]:
            # All must end, so subscribing to one is enough. By the time a random one ends, half of
            # the others have ended too, on average.
            chosen = self._endings(job, [random.choice(unended)], link=True)
            if not any(state for state, _ in chosen.values()):
                return
        if job.id in self.unresolved:
            return
        endings = self._endings(job, job_ids, link=True)
        if job.id in self.unresolved or not all(state for state, _ in endings.values()):
            return

        have_succeeded = all(state is State.SUCCEEDED for state, _ in endings.values())
        if have_succeeded and job.get(fields.CONDITION) == "failed":
            get_store(self.queue).apply(Cancel(Target(job.token)))
        else:
            kept = (prerequisites.as_kept(*each) for each in endings.items())
            outcomes = [Notification([job.token], name, "keep", outcome) for name, outcome in kept]
            release = Notification([job.token], job.id, State.SUCCEEDED, b"")
            _dependencies(self.queue).notify([*outcomes, release])
        for queue, tokens in ids.by_queue(job_ids).items():
            _dependencies(queue).mark_notified({token: [job.id] for token in tokens})

    def _endings(self, job: StoredJob, job_ids: Iterable[str], *, link: bool) -> dict[str, Ending]:
        """Read a conditional job's prerequisites, and have Redis keep their ends for another day.

        With `link`, it also reads their outcomes and subscribes the job to those that have not
        ended. It leaves out any that cannot be found now, and marks the job as unresolved.
        """
        endings: dict[str, Ending] = {}
        dependent = [CONDITIONAL + job.id if link else job.id]
        for queue, tokens in ids.by_queue(job_ids).items():
            found = _dependencies(queue).watch(dict.fromkeys(tokens, dependent), link=link)
            endings |= {ids.join(queue, token): end for token, end in found.items() if end}
            if not (unknown := [token for token, end in found.items() if end is None]):
                continue
            for token, other, is_certain in self.iterate(_search_and_send(queue, unknown)):
                if other and other.state in FINISHED_STATES:
                    endings[other.id] = Ending(other.state, other.outcome)
                elif other:
                    self.unresolved.add(job.id)
                else:
                    self._handle_missing(ids.join(queue, token), [job.id], is_certain)
        return endings

    def _handle_missing(self, job_id: str, dependents: Sequence[str], is_certain: bool) -> None:
        """Give up on a prerequisite after one lease, since another database may yet commit it."""
        for job in map(self.jobs.__getitem__, dependents):
            self.unresolved.add(job.id)
            if is_certain and self._age(job) >= get_config().lease:
                self._make_dead_letter(job, job_id, f"Its prerequisite {job_id} {WHY_NO_JOB}")

    def _make_dead_letter(self, job: StoredJob, prerequisite: str, reason: str) -> None:
        error = UnknownPrerequisite(reason)
        outcome = _as_outcome(error)
        handling = handlers.for_death(job, outcome)
        if _dependencies(self.queue).make_dead_letter(job.token, prerequisite, outcome, handling):
            self.on_death(job, error)
