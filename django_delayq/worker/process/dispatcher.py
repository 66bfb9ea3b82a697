"""A child's main loop: collect what has finished, exchange with Redis, start what came back."""

import math
import time
from collections import deque
from queue import SimpleQueue

from ...broker import MAX_BATCH, Claims, Client, Server
from ...core import fields, registry
from ...core.job import EventKind, Settlement, StoredJob
from ...engine.limits import QueueLimits
from ...exceptions import BrokerError, DelayQError
from ..execution import outcomes
from ..execution.attempt import Attempt
from ..execution.connection_budget import connection_shortage
from ..execution.event_loop import EventLoop
from ..execution.executor import Executor
from ..execution.thread_pool import ThreadPool
from ..execution.watchdog import Watchdog
from ..reporting.reporter import Reporter, Settled
from ..runtime.config import LONG_WAIT, STALL_AFTER, WorkerConfig
from ..runtime.db_connections import uses_database
from ..runtime.service import Backoff
from ..runtime.shared_state import INTERRUPT_AFTER, Phase, SharedState
from ..runtime.threads import drain
from .claim_barrier import ClaimBarrier
from .dependency_resolver import DependencyResolver
from .prefetch import Prefetch, hand_back_at, is_overdue
from .queue_poller import QueuePoller
from .recycling import RecyclingLimits
from .scheduler import Scheduler

_LONGEST_SLEEP = 15
_REVIEW_EVERY = 0.2
# Being busy counts as a stall once no job has finished for this long.
_LONG_JOBS = 60


class Dispatcher:
    def __init__(
        self,
        config: WorkerConfig,
        server: Server,
        owner: str,
        shared: SharedState,
        reporter: Reporter,
    ) -> None:
        self._config = config
        self._shared = shared
        self._reporter = reporter
        self._lease = server.config.lease
        self._longest_sleep = min(_LONGEST_SLEEP, self._lease)
        # It takes finished attempts, the names of queues with news, and None to only wake up.
        self._mailbox: SimpleQueue[Attempt | str | None] = SimpleQueue()

        client, guarded = Client(server, owner), uses_database()
        client.while_waiting = self._after_trying
        self._pollers = {
            queue: QueuePoller(
                Claims(
                    client,
                    queue,
                    self._lease,
                    QueueLimits(queue),
                    isolated=config.isolated,
                    guarded=guarded,
                ),
                ClaimBarrier(config, server, lambda: self._mailbox.put(None)) if guarded else None,
                Scheduler(queue, config),
            )
            for queue in config.queues
        }
        self._resolver = DependencyResolver(reporter, self._mailbox.put)
        self._turns = deque(self._pollers.values())

        self.watchdog = Watchdog(shared)
        self._threads = ThreadPool(config.threads, self.watchdog, self._mailbox.put)
        self._loop = EventLoop(config.coroutines, self.watchdog, self._mailbox.put)
        self._executors: tuple[Executor, ...] = self._threads, self._loop
        self._limits = RecyclingLimits(config, shared, self._executors)

        self._free_indexes = list(range(config.capacity))
        self._indexes: dict[int, int] = {}  # by id() of each StoredJob that is not settled yet
        self._unreported: list[Settled] = []
        self._prefetch = Prefetch(config.threads)
        self._stop_asked = False
        self._swept = False
        self._stall_reason = ""
        self._review_at = 0.0
        self._last_finish = time.monotonic()
        self._supervisor_backoff = Backoff("claim jobs")

    def wake(self, queue: str) -> None:
        """Any thread may call this."""
        self._mailbox.put(queue)

    def stop(self) -> None:
        """A signal handler may call this."""
        self._stop_asked = True
        self._mailbox.put(None)

    def run(self) -> None:
        """Serve until asked to stop, retired, or a burst finds nothing. Then finish what began."""
        while not self._stop_asked and not self._is_done():
            self._step()
        leaving = self._stop_asked or self._limits.is_spent
        self._shared.phase = Phase.LEAVING if leaving else Phase.BURST_DONE
        self.watchdog.shut_down_at(time.monotonic() + self._config.grace)
        for poller in self._turns:
            poller.scheduler.close()
        for executor in self._executors:
            self._hand_back(executor)
        # Claims that never arrived need no waiting for: the supervisor returns them.
        while self._holds_jobs():
            self._step()
        self._catch_up()
        self._resolver.close()

    def _step(self) -> None:
        until = self._next_duty()
        if until > time.monotonic():
            self._catch_up()
            if not self._load():
                # The jobs that come after a lull may be of any kind.
                self._prefetch.forget()
        self._collect(until)
        now = self._shared.back_by = time.monotonic()
        self._limits.review(now)
        for executor in self._executors:
            at = hand_back_at(executor, now)
            if at <= now or (at < math.inf and self._limits.is_spent):
                self._hand_back(executor)
        for poller in self._turns:
            poller.look_at_barrier()
        self._exchange_round(now)
        if self._stall_reason or now >= self._review_at:
            self._review_at, self._stall_reason = now + _REVIEW_EVERY, self._find_stall_reason(now)
            self._shared.note_stall_reason(self._stall_reason)

    def _find_stall_reason(self, now: float) -> str:
        """What keeps this process from claiming. The supervisor tells of it, if it lasts."""
        if self._is_unsupervised():
            if now - self._shared.last_supervised > STALL_AFTER:
                self._supervisor_backoff.failed(DelayQError("The supervisor is stopped or stuck."))
            return "its supervisor is stopped or stuck"
        self._supervisor_backoff.reset()
        if self._stop_asked:
            return ""
        if cause := self._reporter.stall_reason():
            return cause
        if self._loop.is_blocked:
            return "its event loop is blocked"
        if cause := connection_shortage():
            return cause
        if self._free() > 0:
            self._last_finish = now
        elif now - self._last_finish > _LONG_JOBS and any(
            poller.due <= now for poller in self._turns
        ):
            return f"it has no room for more jobs, and none has finished for {_LONG_JOBS} s"
        return next(filter(None, (poller.stall_reason for poller in self._turns)), "")

    def _is_unsupervised(self) -> bool:
        """A suspended supervisor renews no lease, and others would take the jobs over."""
        return time.monotonic() - self._shared.last_supervised > max(self._lease / 2, 0.5)

    def _load(self) -> int:
        return self._threads.load + self._loop.load

    def _holds_jobs(self) -> bool:
        return bool(self._load()) or any(poller.claims.has_settlements for poller in self._turns)

    def _is_done(self) -> bool:
        if self._limits.is_spent:
            # Leaving starts the grace, which must cut no job and no receiver short here.
            if self._holds_jobs():
                return False
            has_reported = self._reporter.flush(0.2)
            self._shared.note_held_up(not has_reported)
            return has_reported
        return self._config.burst and self._burst_is_over()

    def _burst_is_over(self) -> bool:
        now = time.monotonic()
        if self._resolver.is_busy:
            self._swept = False
            return False
        if self._load() or any(poller.is_busy(now) for poller in self._turns):
            return False
        if self._swept:
            return self._mailbox.empty()
        # The last job or a receiver may have enqueued something whose hint is still on the way.
        self._swept = self._reporter.flush(0.2)
        for poller in self._turns:
            poller.due = 0
        return False

    def _room(self) -> int:
        """How many more jobs to claim now."""
        jobs_left = self._limits.jobs_left
        if self._stop_asked or not jobs_left:
            return 0
        free, is_behind = self._free(), bool(self._reporter.stall_reason())
        # No job and yet no room: something that a job left behind blocks the event loop.
        self._shared.note_held_up(is_behind or (free <= 0 and not self._load()))
        if is_behind or self._is_unsupervised():
            return 0
        if self._config.isolated:
            return 0 if self._load() else 1
        # No thread would ever be idle for a limited job, if other jobs kept waiting here.
        prefetch = 0 if any(poller.needs_idle for poller in self._turns) else self._prefetch.count
        return max(0, min(free + prefetch, len(self._free_indexes), jobs_left))

    def _free(self) -> int:
        """Nobody knows which kind the next job is, so there has to be room for either."""
        return min(self._threads.free, self._loop.free)

    def _next_duty(self) -> float:
        wants_jobs, now = self._room() > 0, time.monotonic()
        moments = [poller.next_exchange(wants_jobs) for poller in self._turns]
        moments += [hand_back_at(executor, now) for executor in self._executors]
        # Nothing announces that the reporter, the loop or the supervisor has caught up, or that
        # the gate has waited long enough.
        is_held = self._stall_reason or any(poller.is_at_barrier for poller in self._turns)
        may_sleep = wants_jobs and not is_held
        # Waking up asks Redis nothing, and shows the supervisor that this process still can.
        moments.append(now + (self._longest_sleep if may_sleep else 0.05))
        return min(moments)

    def _collect(self, until: float) -> None:
        now = time.monotonic()
        self._shared.back_by = until = max(until, now)
        for message in drain(self._mailbox, until - now):
            if isinstance(message, Attempt):
                self._finished(message)
            elif message is not None:
                self._pollers[message].due = 0

    def _finished(self, attempt: Attempt) -> None:
        (self._loop if attempt.declaration.is_async else self._threads).load -= 1
        settlement, poller = attempt.settlement, self._pollers[attempt.job.queue]
        poller.claims.settle(settlement)
        if attempt.job.extras and attempt.job.has(fields.SLOT):
            # The exchange that frees the slot can claim the job that waits for it.
            poller.due = 0
        self._prefetch.observe(settlement.duration)
        self._last_finish = self._review_at
        self._swept = False

    def _hand_back(self, executor: Executor) -> None:
        self._prefetch.forget()
        for attempt in executor.take_back():
            self._limits.taken -= 1
            self._pollers[attempt.job.queue].claims.settle(
                Settlement(attempt.job, EventKind.RETURNED)
            )

    def _exchange_round(self, now: float) -> None:
        """Share the room among the queues with due jobs. One that gets some goes to the back."""
        pollers = [poller for poller in self._turns if poller.next_exchange(wants_jobs=True) <= now]
        for poller in pollers:
            if poller.needs_relay(now) and self._room():
                poller.relay(now)
        sharing = sum(poller.due <= now for poller in pollers)
        for poller in pollers:
            want = 0
            if poller.due <= now:
                want = math.ceil(self._room() / sharing)
                sharing -= 1
            is_needed = want or poller.next_exchange(wants_jobs=False) <= now
            if is_needed and self._exchange(poller, want):
                self._turns.remove(poller)
                self._turns.append(poller)

    def _exchange(self, poller: QueuePoller, want: int) -> bool:
        asked = time.monotonic()
        self._shared.back_by = asked + LONG_WAIT
        self._shared.begin_claim()
        try:
            reply = poller.claims.exchange(want, max(0, self._free()))
        except BrokerError as error:
            self._shared.end_claim(may_have_jobs=True)
            self._after_trying()
            if self._config.burst and poller.backoff.seconds > self._lease:
                raise
            poller.not_before = time.monotonic() + poller.backoff.failed(error)
            return False
        self._shared.end_claim(may_have_jobs=bool(reply.jobs))
        now = time.monotonic()
        self._unreported += reply.settled
        if reply.jobs:
            self._start(poller, reply.jobs, asked, now, reply.now - now)
        if len(reply.jobs) < MAX_BATCH:
            self._catch_up()
        if reply.is_paused and not poller.is_paused:
            for executor in self._executors:
                self._hand_back(executor)
        poller.exchanged(reply, want, asked, now)
        # Not sooner, since firing a schedule's tick waits for Redis too.
        self._shared.back_by = time.monotonic()
        if reply.has_chores and poller.claims.may_claim:
            self._resolver.wake_queue(poller.claims.queue)
        self._reporter.report_unattempted(poller.claims.queue, reply)
        return bool(reply.jobs)

    def _after_trying(self) -> None:
        """Once a request has left, or has failed to."""
        # Reaching Redis can take seconds, in which the queue may have been paused or a lease lost.
        for executor in self._executors:
            if is_overdue(executor, time.monotonic()):
                self._hand_back(executor)
        self._catch_up()

    def _catch_up(self) -> None:
        """Start new jobs and report settled ones. After a full batch, a request goes first.

        Redis then works while the jobs run. Woken sooner, they would keep the GIL from the send.
        """
        for executor in self._executors:
            executor.release()
        settled, self._unreported = self._unreported, []
        for settlement, _ in settled:
            if (index := self._indexes.pop(id(settlement.job), None)) is not None:
                self._shared.clear(index)
                self._free_indexes.append(index)
        self._reporter.report(settled)

    def _start(
        self,
        poller: QueuePoller,
        jobs: list[StoredJob],
        asked: float,
        now: float,
        clock_offset: float,
    ) -> None:
        self._shared.clock_offset = clock_offset
        for_threads: list[Attempt] = []
        for_loop: list[Attempt] = []
        for job in jobs:
            declaration = registry.find(job.task)
            if declaration is None:
                poller.claims.settle(outcomes.unknown_task(job))
                continue
            index = self._indexes[id(job)] = self._free_indexes.pop()
            attempt = Attempt(job, declaration, index, now, clock_offset)
            if job.extras and (job.has(fields.SLOT) or job.has(fields.COUNTS_FOR_RATE)):
                attempt.begin_by = asked + self._lease * INTERRUPT_AFTER
                attempt.slot_claimed = asked if job.has(fields.SLOT) else math.inf
            (for_loop if declaration.is_async else for_threads).append(attempt)
        self._limits.taken += len(for_threads) + len(for_loop)
        if for_threads:
            self._threads.submit(for_threads)
        if for_loop:
            self._loop.submit(for_loop)
