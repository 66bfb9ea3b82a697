"""Everything that can keep a job from starting.

To add a cause, write a function that yields it, and list the function in `_CHECKS`. A check states
only what it has read, and its cost does not grow with the number of jobs.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeVar

from django.db import Error
from django.utils.translation import gettext, ngettext, pgettext

from ...broker import (
    Cancel,
    Command,
    Enqueue,
    Inspection,
    ReplayRequest,
    Reschedule,
    Target,
    WorkerRegistry,
    get_server,
    read_limits,
    read_start_conditions,
)
from ...core import fields, ids, registry
from ...core.conf import get_config
from ...core.job import ENDED_STATES, FINISHED_STATES, Failure, Outcome, State, StoredJob
from ...core.journal import Entry, EntryState, Kind
from ...core.labels import exact_span, label
from ...core.rate import Rate
from ...core.text import class_name
from ...core.time_values import format_time
from ...db import pairing, sql, tables
from ...db.audit import checkpoints, installations, lost_jobs
from ...db.outbox import pending
from ...exceptions import UnknownTask
from .. import lookup, pauses, replay_checks
from ..limits import QueueLimits
from ..obstacles import Obstacle, worker_obstacle
from ..replay_checks import ReplayRefusal
from ..run_history import is_started_run, open_entries

T = TypeVar("T")

# A job can have 10,000 prerequisites. So many of them are read from Redis, sought in the outbox and
# the records if Redis lacks them, and named in the sentence.
_READ = 100
_SEARCHED = 3
_NAMED = 3

timestamp = partial(format_time, with_zone=True)


class StepKind(Enum):
    """What a person can do about a cause."""

    RUN_NOW = auto()
    LIFT_HOLD = auto()
    REPLAY = auto()
    DISCARD = auto()
    RESUME = auto()
    START_WORKER = auto()
    CHECK_WORKERS = auto()
    DEPLOY_TASK = auto()
    DECLARE_QUEUE = auto()
    RESTORE = auto()
    ADOPT = auto()


class Step(NamedTuple):
    kind: StepKind
    target: str = ""  # the job's id, or the queue's or task's name


class Cause(NamedTuple):
    """One obstacle. The texts are translated clauses, to follow "because" and "once"."""

    reason: str
    condition: str  # empty if nothing can make the job start
    step: Step | None = None
    until: int = 0  # the millisecond before which the condition is not met, if that is known
    is_due_time: bool = False  # the reason names the time, so on its own it needs no condition


class Situation:
    """A job, with what Redis and the workers of its queue say of it."""

    def __init__(self, job: StoredJob) -> None:
        self.job, self.runner = job, get_server().breaker
        self.workers = WorkerRegistry(self.runner, job.queue).workers()
        self.serving = [worker for worker in self.workers if worker.is_serving]
        # The workers' code sets the limits. Ours stands in where no worker reports them.
        newest = sorted(self.serving, key=lambda worker: -worker.started)
        reported = (worker.limits for worker in newest if worker.limits is not None)
        self.limits = next(reported, QueueLimits(job.queue)())
        self.redis = read_start_conditions(self.runner, job, self.limits, get_config().lease)

    @property
    def is_due(self) -> bool:
        """Whether the job is in line, and so only a limit or its turn is left to wait for."""
        job = self.job
        is_in_line = job.state in (State.READY, State.WAITING, State.SCHEDULED)
        is_in_line = is_in_line and self.redis.is_stored and not job.has(fields.WAITING_SINCE)
        return is_in_line and job.due <= self.redis.now

    @property
    def is_early(self) -> bool:
        """Whether the job's due time is still to come. A replay makes a dead letter due at once."""
        job = self.job
        # A pending job with no delay is dated by a caller's clock, which may be ahead of Redis's.
        if job.state is State.PENDING and job.due <= time.time() * 1000:
            return False
        return job.state is not State.DEAD and job.due > self.redis.now

    def is_later(self, time: int) -> bool:
        """Whether the job would otherwise be free to start before `time`."""
        return time > max(self.redis.now, self.job.due)


def find(situation: Situation) -> list[Cause]:
    """Every cause that holds for an unstarted job or a dead letter."""
    job = situation.job
    if queue := job.get(fields.HANDLER_QUEUE):
        return list(_placeholder(situation, Situation(job._replace(queue=str(queue)))))
    causes = [cause for check in _CHECKS for cause in check(situation)]
    # Busy workers are the last thing that a job waits for, and tell nothing until then.
    return causes or list(_busy_workers(situation))


def _from_records(read: Callable[[], T]) -> T | None:
    """Runs a query, or returns None if no records are kept or they cannot be read."""
    with suppress(Error):
        if registry.keeps_records():
            return sql.in_savepoint(tables.records_alias(), read)
    return None


def _not_in_redis(situation: Situation) -> Iterator[Cause]:
    job = situation.job
    if job.state is State.PENDING:
        yield Cause(gettext("it is still in the outbox"), gettext("it has been sent to Redis"))
    elif situation.redis.is_stored:
        if situation.is_due and _from_records(lambda: checkpoints.read(job.queue).is_mending):
            reason = gettext("Redis has lost its last writes to the queue")
            yield Cause(reason, gettext("a worker has restored those writes"))
    elif _from_records(partial(_is_inherited, job)):
        yield Cause(
            gettext("it came with a database that was copied or moved"),
            gettext("“delayq restore” has adopted it"),
            Step(StepKind.ADOPT),
        )
    elif _from_records(installations.restores_unasked):
        condition = gettext("a worker or “delayq restore” has rebuilt it")
        yield Cause(gettext("Redis has lost it"), condition, Step(StepKind.RESTORE))
    else:
        condition = gettext("“delayq restore” has rebuilt it")
        yield Cause(gettext("Redis has lost it"), condition, Step(StepKind.RESTORE))


def _is_inherited(job: StoredJob) -> bool:
    # A copy finds out that it is one when it pairs with its Redis.
    pairing.require()
    known = installations.read()
    record = lost_jobs.all_records(job.queue, [job.id])
    return bool(known and record.filter(installation__in=known.inherited).exists())


def _dead_letter(situation: Situation) -> Iterator[Cause]:
    job = situation.job
    if job.state is not State.DEAD:
        return
    declaration = registry.find(job.task)
    names = declaration.options.names_by_queue().get(job.queue) if declaration else None
    request = ReplayRequest(job.token, job.version, names or [job.task], job.priority, None)
    refusal = replay_checks.refusals(job.queue, [(job, request)], is_deferred=False).get(job.token)
    discard = Step(StepKind.DISCARD, job.id)
    if refusal is ReplayRefusal.MALFORMED:
        yield Cause(gettext("it is a dead letter that holds no call to run"), "", discard)
    elif refusal is ReplayRefusal.EXPIRED:
        reason = gettext("it is a dead letter that had to start by %(time)s")
        yield Cause(reason % {"time": timestamp(job.number(fields.EXPIRES_AT))}, "", discard)
    elif refusal is ReplayRefusal.KEY_TAKEN:
        yield Cause(
            gettext("it is a dead letter whose key another job has taken"),
            gettext("it is replayed after that job has started or been cancelled"),
        )
    elif refusal is Outcome.NOT_FOUND:
        reason = gettext("it is a dead letter whose replay or discard waits in the outbox")
        yield Cause(reason, gettext("a replay has been sent to Redis"))
    else:
        replay = Step(StepKind.REPLAY, job.id) if situation.redis.is_stored else None
        yield Cause(gettext("it is a dead letter"), gettext("it is replayed"), replay)


def _due_time(situation: Situation) -> Iterator[Cause]:
    job = situation.job
    if changes := list(_unsent_changes(situation)):
        yield from changes
        return
    if not situation.is_early:
        return
    if job.state is State.WAITING and is_started_run(job) and not job.has(fields.WAITING_SINCE):
        entries = _from_records(partial(open_entries, job.id))
        reason = _wait(situation, entries[0]) if entries else gettext("it has yet to be woken")
        yield Cause(reason, gettext("its wait is over"), is_due_time=True)
        return
    # A job keeps counts and not its last event, so each wording also holds after a reschedule.
    has_failed, was_postponed = job.has(fields.FAILURES), job.has(fields.POSTPONEMENTS)
    if _was_deferred(job):
        reason = gettext("it was put off until %(time)s")
    elif has_failed and was_postponed:
        reason = gettext("it has failed and been postponed, and is not due until %(time)s")
    elif has_failed:
        reason = gettext("its retry is not due until %(time)s")
    elif was_postponed:
        reason = gettext("its task has postponed it, and it is not due until %(time)s")
    else:
        reason = gettext("it is not due until %(time)s")
    step = Step(StepKind.RUN_NOW, job.id) if situation.redis.is_stored else None
    reason %= {"time": timestamp(job.due)}
    yield Cause(reason, gettext("it is due"), step, job.due, is_due_time=True)


def _wait(situation: Situation, entry: Entry) -> str:
    """What a run that is asleep waits for."""
    if entry.kind == Kind.STEP:
        found, _ = _look_up(situation, [entry.step_job])
        if entry.state == EntryState.CANCELLING:
            reason = gettext("it was cancelled, and the job %(job)s of its step %(task)s must end")
        else:
            reason = gettext("it waits for its step %(task)s, which is the job %(job)s")
        job = _with_state(found[0]) if found else entry.step_job
        return reason % {"task": entry.name, "job": job}
    if entry.kind == Kind.SLEEP:
        reason = gettext("it sleeps until %(time)s")
    elif entry.deadline is None:
        reason = gettext("it waits for the message %(names)s, with no deadline")
    else:
        reason = gettext("it waits for the message %(names)s until %(time)s")
    names = pgettext("between names", " or ").join(f"“{name}”" for name in entry.name.split())
    return reason % {"names": names, "time": timestamp(entry.deadline or 0)}


def _unsent_changes(situation: Situation) -> Iterator[Cause]:
    """The job's cancels, replacements and reschedules that Redis does not have yet."""
    job = situation.job
    if job.state is State.DEAD or not (situation.redis.is_stored or job.state is State.PENDING):
        return
    partition = ids.partition_of_token(job.token)
    commands = pending.commands(job.queue, [partition], uncommitted_too=False)[partition]
    for command in _after_enqueue(job, commands):
        match command:
            case Cancel(only_unstarted=True) if job.attempts:
                continue
            case Cancel(target) | Reschedule(target) if is_started_run(job):
                # Either only wakes the run, so it keeps nothing from a run that is due.
                if target.matches(job) and situation.is_early:
                    reason = gettext("the call that wakes it waits in the outbox")
                    yield Cause(reason, gettext("that call has been sent to Redis"))
                continue
            case Enqueue() if job.has(fields.WORKFLOW):
                continue
            case Cancel(target, only_running=False) if target.matches(job):
                reason = gettext("its cancellation waits in the outbox")
            case Enqueue(on_conflict="replace", key=str(key)) if Target(key, command.names).matches(
                job
            ):
                reason = gettext("a job that replaces it waits in the outbox")
            case Reschedule(target) if target.matches(job) and situation.is_early:
                yield Cause(gettext("a new due time waits in the outbox"), gettext("it is due"))
                continue
            case _:
                continue
        # Only a change that commits before the due time is sure to win.
        if not situation.is_early:
            reason = gettext("%(reason)s, unless a worker claims the job first") % {
                "reason": reason
            }
        yield Cause(reason, "")
        return


def _after_enqueue(job: StoredJob, commands: list[Command]) -> list[Command]:
    for position, command in enumerate(commands):
        if isinstance(command, Enqueue) and job.token in dict(command.jobs):
            return commands[position + 1 :]
    return commands


def _prerequisites(situation: Situation) -> Iterator[Cause]:
    job = situation.job
    # A job that died while it waited goes back to waiting when it is replayed.
    is_waiting = job.has(fields.WAITING_SINCE)
    if not is_waiting and not (job.state is State.PENDING and job.prerequisites):
        return
    when = job.get(fields.CONDITION)
    job_ids = [each for each in job.prerequisites if when or each not in situation.redis.met]
    found, missing = _look_up(situation, job_ids[:_READ])
    unread = len(job_ids[_READ:])
    over = ENDED_STATES if when else {State.SUCCEEDED}
    # Name a failed one or a dead letter first, since no wait gets the job past those.
    awaited = sorted(
        (other for other in found if other.state not in over),
        key=lambda other: (other.state not in FINISHED_STATES, other.state is not State.DEAD),
    )
    if awaited:
        # Redis does not count the ends of a conditional job's prerequisites.
        yield _awaited(awaited, len(awaited) + (0 if when else unread), when)
    elif missing:
        reason = gettext("its prerequisite %(id)s cannot be found") % {"id": missing[0]}
        yield Cause(reason, gettext("that job has turned up and ended as it requires"))
    elif unread:
        reason = gettext("it waits for some of its %(n)d prerequisites")
        yield Cause(reason % {"n": len(job.prerequisites)}, _awaited_end(when))
    elif when == "failed" and [other.state for other in found] == [State.SUCCEEDED] * len(job_ids):
        yield Cause(gettext("it runs only after a failure, and its prerequisites succeeded"), "")
    elif job.state is State.WAITING:
        reason = gettext("no worker has yet seen all its prerequisites end")
        yield Cause(reason, gettext("a worker has checked them"))


def _look_up(situation: Situation, job_ids: Sequence[str]) -> tuple[list[StoredJob], list[str]]:
    """The prerequisites that were found, and the ids of those that were sought in vain."""
    found = {
        other.id: other
        for queue, tokens in ids.by_queue(job_ids).items()
        for other in Inspection(situation.runner, queue).summaries(tokens)
    }
    missing = []
    for job_id in [job_id for job_id in job_ids if job_id not in found][:_SEARCHED]:
        with suppress(Error):
            if (parts := ids.split(job_id)) and (other := lookup.by_token(*parts)):
                found[job_id] = other
            else:
                missing.append(job_id)
    return [found[job_id] for job_id in job_ids if job_id in found], missing


def _with_state(job: StoredJob) -> str:
    return gettext("%(id)s (%(state)s)") % {"id": job.id, "state": label(job.state).lower()}


def _awaited(awaited: Sequence[StoredJob], count: int, when: str | None) -> Cause:
    first = awaited[0]
    if first.state in FINISHED_STATES:
        return Cause(
            gettext("its prerequisite %(job)s did not succeed") % {"job": _with_state(first)}, ""
        )
    shown = awaited[:_NAMED]
    jobs = pgettext("between clauses", ", ").join(map(_with_state, shown))
    if count > len(shown):
        reason = gettext("it waits for its prerequisites %(jobs)s and at least %(n)d more")
    else:
        reason = ngettext(
            "it waits for its prerequisite %(jobs)s",
            "it waits for its prerequisites %(jobs)s",
            count,
        )
    reason %= {"jobs": jobs, "n": count - len(shown)}
    if first.state is State.DEAD:
        condition = gettext("each dead prerequisite is replayed and all have succeeded")
        return Cause(reason, condition, Step(StepKind.REPLAY, first.id))
    return Cause(reason, _awaited_end(when))


def _awaited_end(when: str | None) -> str:
    if when == "failed":
        return gettext("its prerequisites have all ended and at least one has not succeeded")
    if when:
        return gettext("its prerequisites have all ended, even as dead letters")
    return gettext("its prerequisites have all succeeded")


def _placeholder(situation: Situation, handler: Situation) -> Iterator[Cause]:
    """The causes for a job that only stands in for a handler's job in another queue."""
    reason = gettext("it is an on_dead handler that has yet to be enqueued in the queue “%(name)s”")
    condition = gettext("a worker of the queue “%(name)s” has enqueued it")
    yield from _not_in_redis(situation)
    yield Cause(reason % {"name": handler.job.queue}, condition % {"name": situation.job.queue})
    yield from (*_workers(situation), *_pause(handler), *_workers(handler), *_task(handler))


def _pause(situation: Situation) -> Iterator[Cause]:
    queue, redis = situation.job.queue, situation.redis
    # A restore brings back a pause along with the jobs.
    if redis.is_paused or (not redis.is_stored and _from_records(partial(pauses.is_lost, queue))):
        reason = gettext("the queue “%(name)s” is paused") % {"name": queue}
        yield Cause(reason, gettext("the queue is resumed"), Step(StepKind.RESUME, queue))


def _order(situation: Situation) -> Iterator[Cause]:
    job, redis = situation.job, situation.redis
    if not situation.is_due:
        return
    for head in Inspection(situation.runner, job.queue).summaries(list(filter(None, [redis.head]))):
        if group := job.get(fields.GROUP):
            reason = gettext("job %(job)s comes before it in its group “%(group)s”")
        else:
            reason = gettext("job %(job)s comes before it in its task's order")
        yield Cause(
            reason % {"job": _with_state(head), "group": group},
            gettext("each earlier job has finished or become a dead letter"),
            until=head.due if head.due > redis.now else 0,
        )
    if redis.awaits_sync:
        yield Cause(
            gettext("an earlier job of its group may not be in Redis yet"),
            gettext("a worker has sent the outbox and any lost ordered jobs are restored"),
        )


def _overlap(situation: Situation) -> Iterator[Cause]:
    redis = situation.redis
    if situation.is_due and redis.lock_holder:
        reason = gettext("the job %(id)s of the same schedule is still running")
        condition = gettext("no other job of its schedule is running or ahead of it")
        yield Cause(reason % {"id": ids.join(situation.job.queue, redis.lock_holder)}, condition)
    elif situation.is_due and redis.is_lock_waiter and not situation.is_later(redis.recovery_ends):
        yield Cause(
            gettext("the jobs of its schedule run one at a time"), gettext("its turn comes")
        )


def _concurrency(situation: Situation) -> Iterator[Cause]:
    job, taken = situation.job, situation.redis.slots_taken
    limit = read_limits(situation.limits, job.task).concurrency
    if situation.is_due and limit and taken >= limit and not situation.redis.head:
        if group := job.get(fields.GROUP):
            reason = gettext("its group “%(group)s” is at its concurrency limit of %(n)d")
        else:
            reason = gettext("its task is at its concurrency limit of %(n)d")
        yield Cause(reason % {"group": group, "n": limit}, gettext("a slot is free for it"))


def _hold(situation: Situation) -> Iterator[Cause]:
    if situation.is_later(ends := situation.redis.hold_ends):
        if group := situation.job.get(fields.GROUP):
            reason = gettext("a job has put its group “%(group)s” on hold") % {"group": group}
        else:
            reason = gettext("a job has put its task on hold")
        condition = gettext("the hold ends at %(time)s") % {"time": timestamp(ends)}
        # A job that is not due has a step of its own, and a run's due time overrides no hold.
        can_lift = situation.is_due and not is_started_run(situation.job)
        step = Step(StepKind.LIFT_HOLD, situation.job.id) if can_lift else None
        yield Cause(reason, condition, step, until=ends)


def _rates(situation: Situation) -> Iterator[Cause]:
    limits = read_limits(situation.limits, situation.job.task)
    group = situation.job.get(fields.GROUP)

    def cause(reason: str, rate: Rate | None, opens: int) -> Iterator[Cause]:
        if rate and situation.is_later(opens):
            values = {"n": rate.starts, "period": exact_span(rate.seconds * 1000), "group": group}
            condition = gettext("that rate allows another start (from %(time)s)")
            yield Cause(reason % values, condition % {"time": timestamp(opens)}, until=opens)

    yield from cause(
        gettext("its group “%(group)s” has used up its rate limit of %(n)d per %(period)s")
        if group
        else gettext("the jobs without a group have used up their rate of %(n)d per %(period)s"),
        limits.group_rate,
        situation.redis.group_rate_opens,
    )
    yield from cause(
        gettext("its task has used up its rate limit of %(n)d per %(period)s"),
        limits.rate,
        situation.redis.task_rate_opens,
    )
    yield from cause(
        gettext("its queue has used up its rate limit of %(n)d per %(period)s"),
        read_limits(situation.limits).rate,
        situation.redis.queue_rate_opens,
    )


def _limit_recovery(situation: Situation) -> Iterator[Cause]:
    if situation.is_later(ends := situation.redis.recovery_ends):
        reason = gettext("Redis may have lost count of its limits")
        condition = gettext("the safety pause ends at %(time)s") % {"time": timestamp(ends)}
        yield Cause(reason, condition, until=ends)


def _isolation(situation: Situation) -> Iterator[Cause]:
    if situation.is_due and situation.redis.is_isolated:
        reason = gettext("it must run alone after its process died or hung")
        yield Cause(reason, gettext("a worker has a separate process free for it"))


def _workers(situation: Situation) -> Iterator[Cause]:
    queue, serving = situation.job.queue, situation.serving
    start, named = Step(StepKind.START_WORKER, queue), {"name": queue}
    if get_config().eager:
        condition = gettext("a later call in the same process runs the due jobs")
        yield Cause(gettext("eager mode has no worker"), condition)
    elif serving:
        if worker_obstacle(serving) is Obstacle.STALLED:
            reason = gettext("every worker of the queue is held up (%(name)s: %(cause)s)")
            yield Cause(
                reason % {"name": serving[0].name, "cause": serving[0].stall.removesuffix(".")},
                gettext("a worker is able to claim jobs"),
                Step(StepKind.CHECK_WORKERS),
            )
    elif queue not in registry.queue_names():
        yield Cause(
            gettext("the queue “%(name)s” is not declared and has no worker") % named,
            gettext("the queue is declared and has a worker"),
            Step(StepKind.DECLARE_QUEUE, queue),
        )
    elif any(worker.is_alive for worker in situation.workers):
        reason = gettext("the workers of the queue “%(name)s” are stopping") % named
        yield Cause(reason, gettext("a worker is started"), start)
    else:
        reason = gettext("no worker serves the queue “%(name)s”") % named
        yield Cause(reason, gettext("a worker is started"), start)


def _task(situation: Situation) -> Iterator[Cause]:
    job = situation.job
    answers = {worker.knows(job.task) for worker in situation.serving}
    if answers == {False}:
        reason = gettext("no worker of the queue knows the task %(task)s") % {"task": job.task}
    elif _was_deferred(job) and True not in answers:
        reason = gettext("the last worker that claimed it did not know its task")
    else:
        return
    step = Step(StepKind.DEPLOY_TASK, job.task)
    yield Cause(reason, gettext("a worker that has the task claims it"), step)


def _was_deferred(job: StoredJob) -> bool:
    failure = Failure.from_outcome(job.outcome)
    is_last_error = failure is not None and failure.type == class_name(UnknownTask)
    return is_last_error and not job.has(fields.POSTPONEMENTS)


def _busy_workers(situation: Situation) -> Iterator[Cause]:
    workers, ahead = situation.serving, situation.redis.jobs_ahead
    condition, check = gettext("its turn comes"), Step(StepKind.CHECK_WORKERS)
    # A worker's threads may be taken by the jobs of its other queues.
    owners = [owner for worker in workers for owner in worker.owners]
    held = Counter[str]()
    for queue in {queue for worker in workers for queue in worker.queues}:
        held.update(WorkerRegistry(situation.runner, queue).count_claims(owners))
    # A worker that has just woken is listed as idle until its next heartbeat.
    if all(worker.is_resting for worker in workers) and not held.total():
        reason = gettext("the idle workers of the queue have not woken up")
        yield Cause(reason, gettext("a worker is able to claim jobs"), check)
        return
    if all(
        worker.is_held_up
        or sum(map(held.__getitem__, worker.owners)) >= worker.processes * worker.threads
        for worker in workers
    ):
        reason = ngettext(
            "the workers of the queue are busy with %(n)d job",
            "the workers of the queue are busy with %(n)d jobs",
            held.total(),
        )
        yield Cause(reason % {"n": held.total()}, condition, check)
    if ahead:
        reason = ngettext(
            "at least %(n)d job is ahead of it", "at least %(n)d jobs are ahead of it", ahead
        )
        yield Cause(reason % {"n": ahead}, condition, check)


# In the order in which the sentence names their causes.
_CHECKS: tuple[Callable[[Situation], Iterator[Cause]], ...] = (
    _not_in_redis,
    _dead_letter,
    _due_time,
    _prerequisites,
    _pause,
    _order,
    _overlap,
    _concurrency,
    _hold,
    _rates,
    _limit_recovery,
    _isolation,
    _workers,
    _task,
)
