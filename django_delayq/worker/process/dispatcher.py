"""A child's main loop: collect finished attempts, settle and claim, start the claimed jobs.

An exchange is one request to Redis, which both settles a queue's attempts and claims new jobs.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from ...broker import MAX_BATCH, Claims, Client, EmptyQueues, Server, wakeups
from ...core import fields, registry
from ...core.job import EventKind, Settlement, StoredJob
from ...engine.limits import QueueLimits
from ...exceptions import BrokerError
from ..execution import outcomes
from ..execution.attempt import Attempt
from ..execution.event_loop import EventLoop
from ..execution.executor import Executor
from ..execution.thread_pool import ThreadPool
from ..execution.watchdog import Watchdog
from ..reporting.reporter import Reporter, Settled
from ..runtime.config import LONG_WAIT, WorkerConfig
from ..runtime.db_connections import uses_database
from ..runtime.shared_state import INTERRUPT_AFTER, Phase, SharedState
from ..runtime.threads import drain
from .cancel_reader import CancelReader
from .capacity import Capacity
from .claim_barrier import ClaimBarrier
from .deadlock_detector import DeadlockDetector
from .dependency_resolver import DependencyResolver
from .prefetch import hand_back_at, is_overdue
from .queue_poller import QueuePoller
from .scheduler import Scheduler

_LONGEST_SLEEP = 15
_REVIEW_EVERY = 0.2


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
        # Receives finished attempts, the names of queues to check, calls for this thread to make,
        # and None as a bare wake-up.
        self._mailbox: SimpleQueue[Attempt | str | Callable[[], None] | None] = SimpleQueue()

        client, has_barrier = Client(server, owner), uses_database()
        client.while_waiting = self._after_request
        self._wake_all = partial(wakeups.wake_all, server, client)
        self._empty_queues = EmptyQueues(server, config.queues, client)
        self._pollers: dict[str, QueuePoller] = {}
        for queue in config.queues:
            limits, isolated = QueueLimits(queue), config.isolated
            claims = Claims(
                client, queue, self._lease, limits, isolated=isolated, has_barrier=has_barrier
            )
            barrier = ClaimBarrier(config, server, self.wake) if has_barrier else None
            self._pollers[queue] = QueuePoller(claims, barrier, Scheduler(queue, config))
        self._resolver = DependencyResolver(reporter, self._mailbox.put)
        self._turns = deque(self._pollers.values())

        self.watchdog = Watchdog(shared)
        self._threads = ThreadPool(config.threads, self.watchdog, self._mailbox.put)
        self._loop = EventLoop(config.coroutines, self.watchdog, self._mailbox.put)
        self._executors = self._threads, self._loop
        self.deadlock_detector = DeadlockDetector(config, owner, shared, self.watchdog, self._loop)
        self._capacity = capacity = Capacity(config, shared, reporter, self._executors, self._turns)
        self._recycling, self._prefetch = capacity.recycling, capacity.prefetch
        self.cancel_reader = CancelReader(owner, self.watchdog, capacity.load)
        self._free_indexes = capacity.free_indexes
        self._indexes: dict[int, int] = {}  # by id() of each StoredJob that is not settled yet
        self._unreported: list[Settled] = []
        self._has_rechecked = False
        self._stall_reason = ""
        self._review_at = 0.0
        self._last_finish = time.monotonic()

        # The queues for which only this process was woken. It takes their jobs or wakes the others.
        self._woken_alone: set[QueuePoller] = set()
        self.on_wakeup = {"work": self.wake, "cancel": self.cancel_reader.wake_queue}
        if not config.isolated:
            self.on_wakeup["standby"] = partial(self._call_soon, QueuePoller.stand_by)
            self.on_wakeup[wakeups.work_for(owner)] = partial(self._call_soon, self._wake_alone)

    def run(self) -> None:
        """Serve until stopped, recycled or out of work in a burst. Then finish the running jobs."""
        while not self._capacity.is_stopping and not self._is_done():
            self._step()
        leaving = self._capacity.is_stopping or self._recycling.is_due
        self._shared.phase = Phase.LEAVING if leaving else Phase.BURST_DONE
        self.watchdog.shut_down_at(time.monotonic() + self._config.grace)
        for poller in self._turns:
            poller.scheduler.close()
        for executor in self._executors:
            self._hand_back(executor)
        # Do not wait for claims whose reply was lost: the supervisor returns those jobs.
        while self._holds_jobs():
            self._step()
        self._catch_up()
        self._resolver.close()

    def _step(self) -> None:
        """One pass of the main loop."""
        # Wait until a job finishes, a wake-up arrives or something is due, and collect the results.
        until = self._next_due()
        if until > time.monotonic():
            self._catch_up()
            if not self._capacity.load():
                self._prefetch.forget()  # The jobs after a lull may be of any length.
        self._collect(until)
        now = self._shared.busy_until.value = time.monotonic()

        # Hand back the prefetched jobs that have waited too long, or that will not run here.
        self._recycling.review(now)
        for executor in self._executors:
            at = hand_back_at(executor, now)
            if at <= now or (at < math.inf and self._recycling.is_due):
                self._hand_back(executor)

        # Settle and claim, in one exchange with Redis per queue, and start the claimed jobs.
        self._shared.busy_until.value = now + LONG_WAIT
        for poller in self._turns:
            poller.review(self._empty_queues, now)
        self._exchange_all(now)
        self._wake_others()
        self._shared.busy_until.value = time.monotonic()

        if self._stall_reason or now >= self._review_at:
            self._review_at = now + _REVIEW_EVERY
            self._stall_reason, queue = self._capacity.stall_reason(now, self._last_finish)
            self._shared.set_stall_reason(self._stall_reason, queue)

    def wake(self, queue: str | None = None) -> None:
        """Wake the loop, and have it check the queue if one is given. Any thread may call this."""
        self._mailbox.put(queue)

    def stop(self) -> None:
        """Begin a graceful stop. A signal handler may call this."""
        self._capacity.is_stopping = True
        self._mailbox.put(None)

    def _collect(self, until: float) -> None:
        now = time.monotonic()
        self._shared.busy_until.value = until = max(until, now)
        for message in drain(self._mailbox, until - now):
            if isinstance(message, Attempt):
                self._finished(message)
            elif isinstance(message, str):
                self._pollers[message].due = 0
            elif message is not None:
                message()

    def _call_soon(self, function: Callable[[QueuePoller], None], queue: str) -> None:
        self._mailbox.put(partial(function, self._pollers[queue]))

    def _wake_alone(self, poller: QueuePoller) -> None:
        self._woken_alone.add(poller)
        # Redis did not see the jobs of other queues. If there are any, let an idle process compete.
        if not self._capacity.load():
            poller.due = 0

    def _wake_others(self) -> None:
        while self._woken_alone:
            poller = self._woken_alone.pop()
            # Without this wake-up, the others look for jobs when their standby ends.
            if not poller.backoff.reason:
                self._shared.busy_until.value = time.monotonic() + LONG_WAIT
                with suppress(BrokerError):
                    self._wake_all(poller.claims.queue)

    def _finished(self, attempt: Attempt) -> None:
        (self._loop if attempt.declaration.is_async else self._threads).load -= 1
        settlement, poller = attempt.settlement, self._pollers[attempt.job.queue]
        poller.claims.settle(settlement)
        if attempt.job.extras and attempt.job.has(fields.SLOT):
            # The exchange that frees the slot can claim the job that waits for it.
            poller.due = 0
        if settlement.hold and not attempt.job.has(fields.GROUP):
            # Jobs without a group may have been prefetched, and the hold covers them too.
            for executor in self._executors:
                self._hand_back(executor)
        if attempt.has_left_loop_running:
            self._recycling.retire_for_running_loop()
        self._prefetch.observe(settlement.duration)
        self._last_finish = self._review_at
        self._has_rechecked = False

    def _exchange_all(self, now: float) -> None:
        """Share the room among the queues with due jobs. One that gets jobs goes to the back."""
        pollers = [poller for poller in self._turns if poller.next_exchange(wants_jobs=True) <= now]
        for poller in pollers:
            if poller.needs_relay(now) and self._capacity.room():
                poller.relay(now)
        sharing = sum(poller.due <= now for poller in pollers)
        for poller in pollers:
            want = 0
            if poller.due <= now:
                want = math.ceil(self._capacity.room() / sharing)
                sharing -= 1
            is_needed = want or poller.next_exchange(wants_jobs=False) <= now
            if is_needed and self._exchange(poller, want):
                self._turns.remove(poller)
                self._turns.append(poller)

    def _exchange(self, poller: QueuePoller, want: int) -> bool:
        asked = time.monotonic()
        self._shared.busy_until.value = asked + LONG_WAIT
        self._shared.begin_claim()
        try:
            reply = poller.claims.exchange(want, max(0, self._capacity.free()))
        except BrokerError as error:
            self._shared.end_claim(may_have_jobs=True)
            self._after_request()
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
        if reply.wait != 0:
            self._woken_alone.discard(poller)
        if not poller.claims.may_claim:
            # Redis may have lost writes, and an empty queue's pause among them.
            self._empty_queues.poll_all()
        # Set this only now, since firing a schedule's tick waits for Redis too.
        self._shared.busy_until.value = time.monotonic()
        if reply.has_chores and poller.claims.may_claim:
            self._resolver.wake_queue(poller.claims.queue)
        self._reporter.report_exchange(poller.claims.queue, reply)
        return bool(reply.jobs)

    def _start(
        self, poller: QueuePoller, jobs: list[StoredJob], asked: float, now: float, offset: float
    ) -> None:
        self._shared.clock_offset.value = offset
        for_threads: list[Attempt] = []
        for_loop: list[Attempt] = []
        for job in jobs:
            declaration = registry.find(job.task)
            if declaration is None:
                poller.claims.settle(outcomes.unknown_task(job))
                continue
            index = self._indexes[id(job)] = self._free_indexes.pop()
            attempt = Attempt(job, declaration, index, now, offset)
            if job.extras:
                attempt.keep_to_limits(asked, self._lease * INTERRUPT_AFTER)
            (for_loop if declaration.is_async else for_threads).append(attempt)
        self._recycling.taken += len(for_threads) + len(for_loop)
        if for_threads:
            self._threads.submit(for_threads)
        if for_loop:
            self._loop.submit(for_loop)
        self.cancel_reader.catch_up()

    def _after_request(self) -> None:
        """Called once a request has been sent, or has failed to be sent."""
        # Reaching Redis can take seconds, in which the queue may have been paused or a lease lost.
        for executor in self._executors:
            if is_overdue(executor, time.monotonic()):
                self._hand_back(executor)
        self._catch_up()

    def _catch_up(self) -> None:
        """Start the staged attempts, and report the settled ones."""
        # After a full batch, this is put off until the next request is sent, so that Redis works
        # while the jobs run. Started any sooner, the jobs would hold the GIL and delay the request.
        for executor in self._executors:
            executor.start_staged()
        settled, self._unreported = self._unreported, []
        for settlement, _ in settled:
            if (index := self._indexes.pop(id(settlement.job), None)) is not None:
                self._shared.clear(index)
                self._free_indexes.append(index)
        self._reporter.report(settled)

    def _hand_back(self, executor: Executor) -> None:
        self._prefetch.forget()
        for attempt in executor.take_back():
            self._recycling.taken -= 1
            claims = self._pollers[attempt.job.queue].claims
            claims.settle(Settlement(attempt.job, EventKind.RETURNED))

    def _next_due(self) -> float:
        wants_jobs, now = self._capacity.room() > 0, time.monotonic()
        moments = [poller.next_exchange(wants_jobs) for poller in self._turns]
        moments += [hand_back_at(executor, now) for executor in self._executors]
        # Poll while held up: nothing signals that the reporter, the event loop or the supervisor
        # has caught up, or that the claim barrier has timed out.
        is_held = self._stall_reason or any(poller.is_at_barrier for poller in self._turns)
        may_sleep = wants_jobs and not is_held
        # Waking up asks Redis nothing, and shows the supervisor that this process still can.
        moments.append(now + (min(_LONGEST_SLEEP, self._lease) if may_sleep else 0.05))
        return min(moments)

    def _holds_jobs(self) -> bool:
        return bool(self._capacity.load()) or any(
            poller.claims.has_settlements for poller in self._turns
        )

    def _is_done(self) -> bool:
        if self._recycling.is_due:
            # Leaving starts the grace period, and recycling must cut no job or receiver short.
            if self._holds_jobs():
                return False
            has_reported = self._reporter.flush(0.2)
            self._shared.set_held_up(not has_reported)
            return has_reported
        return self._config.burst and self._burst_is_over()

    def _burst_is_over(self) -> bool:
        now = time.monotonic()
        if self._resolver.is_busy:
            self._has_rechecked = False
            return False
        if self._capacity.load() or any(poller.is_busy(now) for poller in self._turns):
            return False
        if self._has_rechecked:
            return self._mailbox.empty()
        # The last job or a receiver may have enqueued a job whose wake-up is still on its way.
        self._has_rechecked = self._reporter.flush(0.2)
        for poller in self._turns:
            poller.due = 0
        return False
