"""Eager mode's worker: each caller runs the jobs that are due once it has sent its own."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ...broker import get_server
from ...broker.connection.fake import FakeTopology
from ...core import fields, registry
from ...core.job import ENDED_STATES, EventKind, Settlement, State, StoredJob
from ...core.runtime_context import running_attempt, task_transaction
from ...core.time_values import Duration, to_seconds
from ...db import sql
from ...db.outbox import on_commit
from ...engine import lookup
from ...exceptions import DelayQError
from . import attempts
from .claims import AllClaims, do_chores, error_of
from .failures import Failures

# Deeper jobs run after the job that enqueued them, or a long chain would overflow the stack.
_MAX_DEPTH = 10
# How often a chain may reach that depth in one call, before it counts as endless.
_MAX_ROUNDS = 200
# How long result() waits for a timer if it has no timeout, in seconds.
_DEFAULT_WAIT = 10


@dataclass(eq=False)
class _Call:
    """A call of the package, such as an enqueue(), or all such calls of one transaction."""

    parent: "_Call | None"  # the call that is running the job which makes this one
    job_ids: set[str] = field(default_factory=set)  # of the jobs that it has enqueued
    waits_for_result: bool = False
    rounds: int = 0  # how often a chain of its jobs has reached _MAX_DEPTH
    failures: Failures = field(default_factory=Failures)

    def with_ancestors(self) -> list["_Call"]:
        return [self, *(self.parent.with_ancestors() if self.parent else ())]


class _RunOnCommit(on_commit.CommitHook):
    def __init__(self, alias: str, call: _Call, run: Callable[[_Call], None]) -> None:
        super().__init__(alias, (), partial(run, call))
        self.call = call


_sending: ContextVar[_Call | None] = ContextVar("delayq_eager_sending", default=None)
_running: ContextVar[_Call | None] = ContextVar("delayq_eager_running", default=None)


class EagerWorker:
    """Runs each job in the call that enqueued it, and any other due job in whichever comes next.

    Redis hands out jobs in its own order, so a call may claim a job of another thread, or of an
    enclosing call. It leaves that job in `_claimed` for its owner. No task runs under the lock.
    """

    def __init__(
        self,
        redis: FakeTopology,
        is_allowed: Callable[[BaseException], bool] = lambda error: False,
        is_suspended: Callable[[], bool] = lambda: False,
    ) -> None:
        self._redis = redis
        self._is_allowed = is_allowed
        self._is_suspended = is_suspended
        self._lock = threading.RLock()
        self._claims: AllClaims | None = None
        self._claimed: list[StoredJob] = []
        self._deaths: list[Settlement] = []
        # By job id. A rollback drops the commit hook, and with it the call.
        self._owners: WeakValueDictionary[str, _Call] = WeakValueDictionary()
        self._busy: set[_Call] = set()
        self._checked_at = self._next_due = math.inf  # by Redis's clock

    @contextmanager
    def sending(self, job_ids: Iterable[str]) -> Iterator[None]:
        """Run the due jobs after the outermost such block. `job_ids` are those that it enqueues."""
        enclosing = _sending.get()
        call = enclosing or _Call(_running.get())
        self._give(job_ids, call)
        token = _sending.set(call)
        try:
            yield
        except BaseException:
            if not enclosing:
                self._release(call)
            raise
        finally:
            _sending.reset(token)
        if not enclosing:
            self._run_when_committed(call)

    def run_due(self) -> None:
        if _open_transaction() is None:
            sql.outside_event_loop(partial(self._run, _Call(_running.get(), waits_for_result=True)))

    def require_progress(self, job_id: str, timeout: Duration | None, waited: float) -> None:
        """Let result() wait only for another thread's job, or for a timer that is soon due."""
        own = _Call(_running.get()).with_ancestors()
        longest_wait = _DEFAULT_WAIT if timeout is None else to_seconds(timeout, "timeout")
        with self._lock:
            now = time.time()
            clock_moves = abs(now - self._checked_at) > 1e-6
            if self._busy.difference(own) or (
                clock_moves and self._next_due - now <= longest_wait - waited
            ):
                return
        # Another thread may have finished the job since result() read it.
        queue, _, token = job_id.rpartition(".")
        if (job := lookup.by_token(queue, token)) and job.state in ENDED_STATES:
            return
        raise (DelayQError if timeout is None else TimeoutError)(
            f'Job {job_id} has not ended. Under DELAYQ["EAGER"] no worker runs, and a delay or a '
            "retry never starts early. Move the clock first, as with delayq.advance() or freezegun."
        )

    def _give(self, job_ids: Iterable[str], call: _Call) -> None:
        with self._lock:
            for job_id in job_ids:
                call.job_ids.add(job_id)
                self._owners[job_id] = call

    def _release(self, call: _Call) -> None:
        with self._lock:
            self._busy.discard(call)
            for job_id in call.job_ids:
                self._owners.pop(job_id, None)

    def _run_when_committed(self, call: _Call) -> None:
        calls, atomic_task = call.with_ancestors(), task_transaction.get()
        attempt = running_attempt.get()
        if call.parent and attempt and attempt.job.has(fields.WORKFLOW):
            # A step's job runs once its run is waiting, or its error would be taken for the run's.
            self._give(call.job_ids, call.parent)
        elif len(calls) > _MAX_DEPTH:
            calls[-1].rounds += 1
            self._release(call)
        elif self._is_suspended() or (atomic_task and atomic_task.thread is not None):
            # Whoever runs the current job runs these next. In an atomic task's commit hook, their
            # errors would be taken for that task's.
            self._release(call)
        elif database := _open_transaction():
            self._defer(call, database)
        else:
            sql.outside_event_loop(partial(self._run, call))

    def _defer(self, call: _Call, database: BaseDatabaseWrapper) -> None:
        """Run the jobs on commit, after all the transaction's operations: one may cancel them."""
        hooks = database.run_on_commit
        for index in reversed(range(len(hooks))):
            if isinstance(hook := hooks[index][1], _RunOnCommit):
                self._give(call.job_ids, hook.call)
                hooks.append(hooks.pop(index))
                return
        _RunOnCommit(database.alias, call, self._run_when_committed).register()

    def _run(self, call: _Call) -> None:
        try:
            while job := self._next_job(call):
                self._attempt(job, call)
                self._report_deaths(call)
            self._report_deaths(call)
        finally:
            self._release(call)
        call.failures.raise_first(call.job_ids)

    def _attempt(self, job: StoredJob, call: _Call) -> None:
        settlement, steps = attempts.run(job, time.time(), _context_inside(call))
        with self._lock:
            state = self._current_claims().settle(settlement)
        for step in steps:
            self._keep_error(step, State.DEAD if step.dead else State.SCHEDULED, call)
        self._report(settlement, state, call)
        if call.rounds > _MAX_ROUNDS:
            raise DelayQError(
                f"Stopped after a chain of {_MAX_ROUNDS * _MAX_DEPTH:,} jobs, each enqueued by the "
                f'one before. Does {job.task} enqueue itself without end? Under DELAYQ["EAGER"] '
                "that needs a delay."
            )

    def _report_deaths(self, call: _Call) -> None:
        with self._lock:
            deaths, self._deaths = self._deaths, []
        for death in deaths:
            self._report(death, State.DEAD, call)

    def _report(self, settlement: Settlement, state: State | None, call: _Call) -> None:
        attempts.send_signals(settlement, state, _context_inside(call))
        self._keep_error(settlement, state, call)

    def _keep_error(self, settlement: Settlement, state: State | None, call: _Call) -> None:
        """Keep the attempt's error for the end of the call."""
        job, error = settlement.job, error_of(settlement, state)
        # An expected error is an answer to the call that enqueued the job, and to no other.
        if settlement.kind is EventKind.DISCARDED and job.id in call.job_ids and not job.step:
            error = settlement.error
        if error is not None and self._is_allowed(error):
            error = None
        if not isinstance(error, Exception | None):
            raise error
        call.failures.add(settlement, state, error)

    def _next_job(self, call: _Call) -> StoredJob | None:
        with self._lock:
            self._busy.add(call)
            passed = 0
            while passed < len(self._claimed) or self._claim_more():
                if self._may_run(self._claimed[passed], call):
                    return self._claimed.pop(passed)
                passed += 1
            # Under the lock, so that no other call leaves a job for this one after its last check.
            self._release(call)
            return None

    def _may_run(self, job: StoredJob, call: _Call) -> bool:
        owner = self._owners.get(job.id)
        if call.waits_for_result:
            return owner is None or owner in call.with_ancestors()
        return owner is call or (owner is None and call.parent is None)

    def _claim_more(self) -> bool:
        """Claim a due job of any queue, and return whether there was one."""
        claims, next_due, has_more = self._current_claims(), math.inf, False
        for queue in registry.queue_names():
            if not self._redis.has(claims.server.key(queue, "meta")):
                continue
            reply = claims.claim_one(queue)
            self._claimed += reply.jobs
            if reply.jobs:
                return True
            if reply.has_chores or reply.expired:
                self._deaths += do_chores(queue)
                has_more = True
            elif reply.wait == 0:
                # The script has used up its budget, or moved a job to the lane of a new limit.
                has_more = True
            elif reply.wait is not None:
                next_due = min(next_due, reply.now + reply.wait)
        if has_more:
            # Chores may also have freed a job of a queue which has had its turn.
            return self._claim_more()
        self._checked_at, self._next_due = time.time(), next_due
        return False

    def _current_claims(self) -> AllClaims:
        server = get_server()
        if self._claims is None or self._claims.server is not server:
            self._claims = AllClaims(server)
        return self._claims


def _context_inside(call: _Call) -> Context:
    context = Context()
    context.run(_running.set, call)
    return context


def _open_transaction() -> BaseDatabaseWrapper | None:
    """A database on which the caller has an atomic() block of its own."""
    databases = connections.all(initialized_only=True)
    return next((database for database in databases if on_commit.is_open(database.alias)), None)
