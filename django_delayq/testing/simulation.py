"""The `Simulation` that a test gets as `delayq`."""

import copy
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import TypeVar, Unpack

from asgiref.sync import sync_to_async
from django.core import mail
from django.db import connections

from ..broker.connection.fake import FakeTopology
from ..core import exception_groups, runtime
from ..core.job import State
from ..core.options import Options
from ..core.text import suggest
from ..core.time_values import Duration, from_millis, to_millis, to_positive_seconds
from ..db import sql, tables
from ..db.outbox import aliases
from ..exceptions import ConfigurationError, DelayQError, InvalidOption
from ..worker.in_process import steps, transactions
from ..worker.in_process.eager_worker import EagerWorker
from ..worker.runtime.db_connections import uses_database
from . import crashes, snapshots
from .clock import StoppedClock
from .runner import SimulatedWorker
from .schedules import has_rows, noting_count_from, start_rows_at
from .snapshots import Conditions, JobSnapshot, Pattern

T = TypeVar("T")

# Hides these frames in pytest. unittest's equivalent would also cut off a task's own frames.
__tracebackhide__ = True


class Simulation:
    """Redis, the workers and the clock, for one test. The mixin and the fixture make one.

    `max_attempts` is how many attempts one call of `run` or `advance` may make.
    """

    max_attempts = 2000

    def __init__(self, aliases: Collection[str]) -> None:
        self._aliases = aliases
        self._redis = FakeTopology()
        self._clock = StoppedClock(int(time.time()) * 1000)
        self._allowed: tuple[type[BaseException], ...] = ()
        self._schedules: list[Options] | None = None
        self._kept_rows: set[int] = set()
        self._is_running = False

    def run(self) -> list[JobSnapshot]:
        """Run what is due now, and what that makes due. Returns each job as its attempt left it."""
        return self._run_until(self._clock.millis)

    def advance(self, duration: Duration | None = None, /, **parts: float) -> list[JobSnapshot]:
        """Move the clock, and run each job at its moment. The keywords are timedelta's."""
        if (duration is None) == (not parts):
            raise TypeError("advance() takes either a duration or keywords, such as minutes=30.")
        span = timedelta(**parts) if duration is None else duration
        if isinstance(span, datetime):
            raise InvalidOption("advance() takes a duration. For a moment, use advance_to().")
        seconds = to_positive_seconds(span, "The time to advance by", zero=True)
        return self._run_until(self._clock.millis + snapshots.whole_millis(seconds))

    def advance_to(self, moment: datetime) -> list[JobSnapshot]:
        millis = to_millis(moment, "The moment to advance to")
        if millis < self._clock.millis:
            raise InvalidOption(
                f"Cannot advance to {moment}, since it is {from_millis(self._clock.millis)} "
                "already. To choose where a test starts, use start_at()."
            )
        return self._run_until(millis)

    async def arun(self) -> list[JobSnapshot]:
        return await sync_to_async(self.run)()

    async def aadvance(
        self, duration: Duration | None = None, /, **parts: float
    ) -> list[JobSnapshot]:
        return await sync_to_async(self.advance)(duration, **parts)

    async def aadvance_to(self, moment: datetime) -> list[JobSnapshot]:
        return await sync_to_async(self.advance_to)(moment)

    def crash_everywhere(self, scenario: Callable[[], T]) -> T:
        """Fail if a crash at any one boundary of a workflow or a loop changes a scenario's outcome.

        `scenario` enqueues, runs the jobs and returns the outcome. It is called many times, each
        from the present jobs, clock and rows, and leaves them unchanged. Returns the outcome.
        """
        self._require_can_run()
        return crashes.compare(scenario, self._undone)

    def start_at(self, moment: datetime) -> None:
        """Set the clock, to the past as well, before anything is enqueued or run."""
        millis = to_millis(moment, "The moment to start at")
        self._clock.require_control()
        if not self._redis.is_empty:
            raise DelayQError(
                "start_at() must come before the first job and the first run(), also before those "
                "of fixtures and setUpTestData(). To go on from here, use advance_to()."
            )
        self._clock.move_to(millis)
        self._kept_rows.clear()
        sql.outside_event_loop(lambda: start_rows_at(millis))

    def allow_failures(self, *errors: type[BaseException]) -> AbstractContextManager[object]:
        """Let these errors lead to retries and dead letters, instead of failing the test.

        Without any, that is every Exception but AssertionError. It holds until the test ends, or
        the `with` block, if it is used as one.
        """
        for error in errors:
            if not (isinstance(error, type) and issubclass(error, BaseException)):
                raise TypeError(f"allow_failures() takes exception classes, not {error!r}.")
        undo = ExitStack()
        undo.callback(setattr, self, "_allowed", self._allowed)
        self._allowed += errors or (Exception,)
        return undo

    def only_schedules(self, *tasks: object) -> None:
        """From now on, fire only these tasks' schedules, rows included. Without any, fire none."""
        self._schedules = [snapshots.declaration_of(task).options for task in tasks]

    def jobs(self, task: object = None, *, state: State | str | None = None) -> list[JobSnapshot]:
        """The jobs that have yet to start, by due time. `state="dead"` gives the dead letters."""
        if state is not None and state not in snapshots.LISTED:
            hint = suggest(state, map(str, snapshots.LISTED))
            raise InvalidOption(
                f"Cannot list {str(state)!r} jobs. {hint} Finished jobs are in JobRecord."
            )
        jobs = snapshots.listed(snapshots.UNSTARTED if state is None else [State(state)])
        if task is None:
            return [job for job in jobs if not steps.is_bookkeeping(job.task)]
        return list(filter(Pattern(task, {}, self._clock.millis).matches, jobs))

    def assert_scheduled(self, task: object, **conditions: Unpack[Conditions]) -> JobSnapshot:
        """Fail unless a job that meets the conditions has yet to start. Returns the first."""
        pattern, jobs = Pattern(task, conditions, self._clock.millis), self.jobs()
        for job in filter(pattern.matches, jobs):
            return job
        others = f"These are queued:{snapshots.as_lines(jobs)}" if jobs else "Nothing is queued."
        raise AssertionError(f"Found no job of {pattern}. {others}{_why_missing(task)}")

    def assert_not_scheduled(self, task: object, **conditions: Unpack[Conditions]) -> None:
        pattern = Pattern(task, conditions, self._clock.millis)
        if jobs := list(filter(pattern.matches, self.jobs())):
            raise AssertionError(
                f"Expected no job of {pattern}, but found:{snapshots.as_lines(jobs)}"
            )

    @classmethod
    @contextmanager
    def _start(cls, aliases: Collection[str]) -> Iterator["Simulation"]:
        """Start a simulation. `aliases` are the databases that the test may use, or "__all__"."""
        simulation = cls(list(connections) if aliases == "__all__" else aliases)
        with transactions.emulating_commits(), simulation._in_force(continues=False):
            yield simulation

    @contextmanager
    def _branch(self) -> Iterator["Simulation"]:
        """Put a copy of this simulation in force for a block, leaving this one unchanged."""
        branch = copy.copy(self)
        branch._redis, branch._clock = self._redis.copy(), StoppedClock(self._clock.millis)
        branch._kept_rows = self._kept_rows.copy()
        with branch._in_force(continues=True):
            yield branch

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Undo what a block does to this simulation, the databases and Django's test mailbox."""
        with ExitStack() as stack:
            branch = stack.enter_context(self._branch())
            # The block knows only this object, so let it stand for the branch.
            stack.callback(setattr, self, "__dict__", vars(self))
            self.__dict__ = vars(branch)
            for alias in self._aliases:
                stack.enter_context(transactions.rolled_back(alias))
            if hasattr(mail, "outbox"):
                stack.callback(setattr, mail, "outbox", mail.outbox)
                mail.outbox = mail.outbox.copy()
            yield

    @contextmanager
    def _in_force(self, *, continues: bool) -> Iterator[None]:
        own_connections = connections.all()
        simulated = runtime.Runtime(
            make_server=self._redis.server,
            databases=self._aliases,
            ignores_test_transaction=True,
            shared_connections=lambda: [db for db in own_connections if db.in_atomic_block],
            held_progress={},
            on_result_wait=_refuse_to_wait,
            eager_worker=EagerWorker(self._redis, self._is_allowed, lambda: self._is_running),
        )
        # A failure in an earlier test says nothing about this one.
        aliases.cache.read_failed_at.clear()
        with (
            runtime.use(simulated),
            self._clock.in_force(continues=continues),
            noting_count_from(self._kept_rows),
        ):
            yield

    def _run_until(self, end: int) -> list[JobSnapshot]:
        self._require_can_run()
        runner = SimulatedWorker(
            self._redis, self._clock, self._schedules, self._is_allowed, self.max_attempts
        )
        self._is_running = True
        try:
            runner.run_until(end, self._kept_rows)
        finally:
            self._is_running = False
        return runner.ran

    def _require_can_run(self) -> None:
        if self._is_running:
            raise DelayQError("A task cannot run jobs or move the clock. Leave that to the test.")
        if sql.is_on_event_loop():
            raise DelayQError("In an async test, await arun(), aadvance() or aadvance_to().")
        for alias in transactions.open_aliases():
            raise DelayQError(
                f"Jobs cannot run inside the test's atomic() block on the database {alias!r}, "
                "since a worker would not see its writes. Run them after the block."
            )
        if uses_database() and (alias := tables.records_alias()) not in self._aliases:
            raise ConfigurationError(
                f"The jobs' records are in the database {alias!r}, which this test may not use. "
                "Add it to the test's `databases`."
            )
        self._clock.require_control()

    def _is_allowed(self, error: BaseException) -> bool:
        members = exception_groups.members(error)
        # A mock's assertion, or Django's about a forbidden database, must fail the test.
        has_assertion = any(isinstance(each, AssertionError) for each in members)
        if has_assertion and AssertionError not in self._allowed:
            return False
        allowed = self._allowed
        if steps.has_failed_with(error, allowed):
            return True
        return isinstance(error, allowed) or all(isinstance(each, allowed) for each in members)


def _why_missing(task: object) -> str:
    if transactions.open_aliases():
        return "\nA job is queued only once its atomic() block has ended."
    if transactions.has_unrun_hooks():
        return (
            "\nIf an on_commit() callback enqueues it: a TestCase runs those only under "
            "captureOnCommitCallbacks(execute=True). A plain enqueue() waits for the commit too."
        )
    options = snapshots.declaration_of(task).options
    if sql.outside_event_loop(lambda: has_rows(options)):
        return "\nA schedule has no job before its tick. Check get_schedule(key).next_at instead."
    return ""


def _refuse_to_wait(job_id: str, timeout: Duration | None, waited: float) -> None:
    """Nothing runs while result() waits in a test, so it fails at once."""
    raise (DelayQError if timeout is None else TimeoutError)(
        f"Job {job_id} has not ended, and in a test it runs only in delayq.run() or "
        "delayq.advance(). Call one of them before result()."
    )
