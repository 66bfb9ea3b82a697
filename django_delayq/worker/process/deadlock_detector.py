"""Makes `result()` raise in the jobs of this process that would otherwise wait for ever."""

import time
from collections import Counter
from collections.abc import Collection

from ...broker import WorkerRegistry, get_server, share_waits
from ...core import fields, registry
from ...core.deadlocks import Wait, find_deadlocks
from ...core.job import State, StoredJob
from ...core.runtime_context import ResultWait, result_waits
from ..execution.attempt import Attempt
from ..execution.event_loop import EventLoop
from ..execution.watchdog import Watchdog
from ..runtime.config import WorkerConfig
from ..runtime.service import Backoff, Service
from ..runtime.shared_state import Phase, SharedState

_CHECK_EVERY = 0.25
_SHARED_FOR = 1
# Other processes' waits may be out of date, so a deadlock must outlast them to count.
_SIGHTINGS = 5
# A wait this close to its own timeout is about to free its thread anyway.
_ENDS_SOON = 5
_MOST_PREREQUISITES = 100


class DeadlockDetector(Service):
    """Asks Redis nothing unless a job of this process has been waiting for a result."""

    def __init__(
        self,
        config: WorkerConfig,
        owner: str,
        shared: SharedState,
        watchdog: Watchdog,
        loop: EventLoop,
    ) -> None:
        super().__init__("deadlocks", Backoff("check waiting jobs for a deadlock"))
        self._config = config
        self._owner = owner
        self._shared = shared
        self._watchdog = watchdog
        self._loop = loop
        self._sightings: Counter[ResultWait] = Counter()

    def run_once(self) -> float:
        earlier, self._sightings = self._sightings, Counter()
        # A process that is stopping is about to hand its jobs back.
        if self._shared.phase is Phase.SERVING and result_waits and (waits := self._own_waits()):
            own = [*waits.values(), *self._waits_for_loop(waits)]
            everyones = share_waits(get_server().breaker, self._owner, own, _SHARED_FOR)
            causes = find_deadlocks(everyones, _owners_of)
            for call, wait in waits.items():
                if wait in causes:
                    self._sightings[call] = earlier[call] + 1
                    if self._sightings[call] >= _SIGHTINGS:
                        call.deadlock = causes[wait]
        return _CHECK_EVERY

    def _own_waits(self) -> dict[ResultWait, Wait]:
        running = {id(attempt.job): attempt for attempt in self._watchdog.running()}
        now = time.monotonic()
        calls = {
            call: running[id(call.waiter)]
            for call in result_waits.copy()
            # A thread that a task has started can outlive its attempt.
            if id(call.waiter) in running
            and call.began + _CHECK_EVERY < now < call.deadline - _ENDS_SOON
        }
        blockers = self._blockers(calls, running.values())
        return {
            call: _describe(attempt.job, call.awaited, attempt in blockers, call.deadline - now)
            for call, attempt in calls.items()
            if call.awaited
        }

    def _waits_for_loop(self, waits: dict[ResultWait, Wait]) -> list[Wait]:
        """While result() blocks the event loop, every other async job waits for its caller."""
        return [
            Wait(attempt.job.id, wait.waiter)
            for call, wait in waits.items()
            if call.thread == self._loop.thread
            for attempt in self._watchdog.running()
            if attempt.declaration.is_async and attempt.job is not call.waiter
        ]

    def _blockers(
        self, calls: dict[ResultWait, Attempt], running: Collection[Attempt]
    ) -> set[Attempt]:
        """The waiting attempts of which one must go on before this process claims again."""
        on_loop = {attempt for call, attempt in calls.items() if call.thread == self._loop.thread}
        if on_loop and self._loop.is_blocked:
            return on_loop
        waiting = set(calls.values())
        is_full = self._config.isolated or self._shared.retirement is not None
        for is_async, size in (False, self._config.threads), (True, self._config.coroutines):
            attempts = {each for each in running if each.declaration.is_async == is_async}
            if len(attempts) >= size:
                if attempts <= waiting:
                    return attempts
                is_full = True
        # The jobs that wait for results hold the connections that the others are in line for.
        is_idle = all(each in waiting or each.awaits_connection for each in running)
        return waiting if is_full and is_idle else set()


def _describe(
    waiter: StoredJob, awaited: StoredJob, blocks_process: bool, seconds_left: float
) -> Wait:
    held_slot = _limit_of(waiter)[0] if waiter.has(fields.SLOT) else ""
    wait = Wait(waiter.id, awaited.id, blocks_process, held_slot, seconds_left=seconds_left)
    if awaited.state is State.RUNNING:
        return wait
    slot, concurrency = _limit_of(awaited)
    after = awaited.prerequisites[:_MOST_PREREQUISITES] if awaited.state is State.WAITING else ()
    return wait._replace(
        queue=awaited.queue,
        slot=slot,
        concurrency=concurrency,
        prerequisites=tuple(after),
        is_ordered=awaited.has(fields.IS_ORDERED),
    )


def _limit_of(job: StoredJob) -> tuple[str, int]:
    """A name for the concurrency limit that the job counts towards, and that limit or 0."""
    declaration = registry.find(job.task)
    if declaration is None or not declaration.options.concurrency:
        return "", 0
    options = declaration.options
    return f"{job.queue} {options.name} {job.get(fields.GROUP) or ''}", options.concurrency or 0


def _owners_of(queue: str) -> list[str]:
    workers = WorkerRegistry(get_server().breaker, queue).workers()
    return [owner for worker in workers if worker.is_alive for owner in worker.owners]
