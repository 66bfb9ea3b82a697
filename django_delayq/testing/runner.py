"""A worker for all queues that runs one job at a time, and moves the clock instead of sleeping."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextvars import Context

from ..broker import EventStream, get_server
from ..broker.connection.fake import FakeTopology
from ..core import registry
from ..core.conf import get_config
from ..core.job import EventKind, Settlement, State, StoredJob
from ..core.options import Options
from ..db.audit.consumer import store_pending
from ..engine import erasure
from ..worker.in_process import attempts
from ..worker.in_process.claims import AllClaims, do_chores, error_of
from ..worker.in_process.steps import is_bookkeeping
from ..worker.runtime.db_connections import uses_database
from .clock import StoppedClock
from .schedules import SimulatedScheduler
from .snapshots import JobSnapshot


class SimulatedWorker:
    """Serves one call of run() or advance(). `schedules` has the tasks whose ticks fire."""

    def __init__(
        self,
        redis: FakeTopology,
        clock: StoppedClock,
        schedules: Collection[Options] | None,
        is_allowed: Callable[[BaseException], bool],
        max_attempts: int,
    ) -> None:
        self.ran: list[JobSnapshot] = []
        self._attempts: Counter[str] = Counter()  # by task
        self._redis = redis
        self._clock = clock
        self._schedules = schedules
        self._is_allowed = is_allowed
        self._max_attempts = max_attempts
        self._server = get_server()
        self._claims = AllClaims(self._server)
        self._idle_until: dict[str, float] = {}
        self._stored: set[str] = set()  # the queues that have no events to store

    def run_until(self, end: int, kept_rows: Collection[int]) -> None:
        """The schedules whose ids are in `kept_rows` keep their timers, whatever those say."""
        scheduler = SimulatedScheduler(self._schedules, end, self._max_attempts)
        scheduler.start(self._clock.millis, kept_rows)
        try:
            while True:
                following = self._run_due(scheduler)
                if self._clock.millis == end:
                    return
                # A later task may read the records.
                self._store_events()
                self._clock.move_to(int(min(following, end)))
        finally:
            self._store_events()
            # A job that was forgotten while it ran has ended by now.
            erasure.finish_all()
            self._claims.close()

    def _run_due(self, scheduler: SimulatedScheduler) -> float:
        """Run everything that is due, and return the millisecond at which there is more to do."""
        now = self._clock.millis
        scheduler.fire(now)
        following: float = now
        while following <= now:
            # A task can declare another queue, by importing a module.
            following = min(map(self._run_next, registry.queue_names()))
        return min(following, scheduler.next_tick(now))

    def _run_next(self, queue: str) -> float:
        """Run the queue's next job. Returns the millisecond at which it may have more to do."""
        now = self._clock.millis
        if not self._was_touched(queue) and now < self._idle_until.get(queue, now):
            return self._idle_until[queue]
        reply = self._claims.claim_one(queue)
        for job in reply.jobs:
            self._attempt(job, reply.now)
        if reply.jobs or reply.has_chores or reply.expired:
            for death in do_chores(queue):
                self._report(death, State.DEAD)
            return now
        self._was_touched(queue)
        wait = math.inf if reply.wait is None else round(reply.wait * 1000)
        self._idle_until[queue] = now + wait
        return now + wait

    def _was_touched(self, queue: str) -> bool:
        """Whether any script has run on the queue since this was last asked."""
        if touched := self._redis.take_touch(self._server.key(queue, "meta")):
            self._stored.discard(queue)
        return touched

    def _attempt(self, job: StoredJob, now: float) -> None:
        if self._attempts.total() == self._max_attempts:
            self._claims.settle(Settlement(job, EventKind.RETURNED))
            [(task, count)] = self._attempts.most_common(1)
            raise AssertionError(
                f"Stopped after {self._max_attempts:,} attempts, {count:,} of them of {task}. Does "
                "it enqueue itself without end? If so many are meant, raise delayq.max_attempts."
            )
        self._attempts[job.task] += 1
        settlement, steps = attempts.run(job, now, Context())
        self._report(settlement, self._claims.settle(settlement), steps)

    def _report(
        self, settlement: Settlement, state: State | None, steps: Sequence[Settlement] = ()
    ) -> None:
        job = settlement.job
        if not is_bookkeeping(job.task):
            ended = job._replace(state=state or job.state, outcome=settlement.outcome)
            self.ran.append(JobSnapshot._of(ended))
        attempts.send_signals(settlement, state, Context())
        for step in steps:
            self._raise_unless_allowed(step.job, error_of(step, None))
        self._raise_unless_allowed(job, error_of(settlement, state))

    def _raise_unless_allowed(self, job: StoredJob, error: BaseException | None) -> None:
        if error is not None and not self._is_allowed(error):
            call = f"{'the step ' if job.step else ''}{JobSnapshot._of(job)._call()}"
            error.add_note(
                f"This is from attempt {job.attempts} of {call}. To see what a worker makes of it, "
                "call delayq.allow_failures() first."
            )
            raise error

    def _store_events(self) -> None:
        # Eager mode looks finished jobs up in the stream, so their events must stay there.
        if get_config().eager or not uses_database():
            return
        for queue in registry.queue_names():
            if self._was_touched(queue) or queue not in self._stored:
                store_pending(EventStream(self._server, queue))
                self._was_touched(queue)
                self._stored.add(queue)
