"""Renews the leases and the heartbeat, and settles the jobs of processes that are gone."""

import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...broker import (
    Client,
    EmptyQueues,
    Leases,
    Position,
    PositionReader,
    Renewed,
    Server,
    WorkerProfile,
    monotonic,
    short_timeout,
    task_digests,
)
from ...broker.empty_queues import LONGEST_SKIP
from ...core import registry
from ...core.conf import Config
from ...core.job import EventKind, Settlement, StoredJob
from ...engine.limits import QueueLimits
from ...exceptions import BrokerError
from ..execution import outcomes
from ..execution.attempt import timeout_error
from ..reporting.reporter import Reporter
from ..runtime.config import WorkerConfig
from ..runtime.service import Backoff, Service
from ..runtime.shared_state import SharedState
from .child_process import ChildExit
from .liveness import ThreadLiveness
from .stalls import Stall
from .takeover_grace import TakeoverGrace

_Settler = Callable[[StoredJob], Settlement]
_BLOCKED = "Its process was killed, because some job had blocked it past this one's timeout."
_FROZEN = "Its process was killed, because some job had blocked it past another's timeout."


class LeaseManager(Service):
    """Runs in the supervisor, since a task that holds the GIL would stall it in a child."""

    is_critical = True

    def __init__(
        self,
        config: WorkerConfig,
        server: Server,
        reporter: Reporter,
        on_position: Callable[[str, Position], None],
        shared_states: Callable[[], dict[str, SharedState]],
        stall: Callable[[], Stall],
    ) -> None:
        super().__init__("leases")
        self.has_isolated_process = False
        self.has_poison_jobs = False
        self.awaits_takeover = False
        self.released = 0  # how many jobs it has taken from processes that are gone

        self._profile = _profile(config, server)
        self._reporter = reporter
        self._on_position = on_position
        self._shared_states = shared_states
        self._find_stall = stall
        self._stall = Stall()
        self._lease = server.config.lease
        self._idle_check = server.config.idle_check
        self._client = Client(server, timeout=short_timeout(server))
        self._position_reader = PositionReader(server, self._client)
        self.empty_queues = EmptyQueues(server, config.queues, self._client, config.name)
        self._limits = {queue: QueueLimits(queue) for queue in config.queues}
        self._leases = [Leases(server, queue, self._limits[queue]) for queue in config.queues]
        self._backoffs = {
            queue: Backoff(f"renew leases on {queue}", longest_pause=min(2, self._lease / 3))
            for queue in config.queues
        }
        self._unsettled: dict[str, list[ChildExit]] = {queue: [] for queue in config.queues}
        self._idle = {queue: IdleState(server.config) for queue in config.queues}
        self._graces: dict[str, TakeoverGrace] = {}
        for queues in server.by_shard(config.queues):
            self._graces |= dict.fromkeys(queues, TakeoverGrace(server, queues[0]))
        self._must_renew = False
        self.liveness = ThreadLiveness()

    def run_once(self) -> float:
        stall = self._find_stall()
        if self._must_renew or stall != self._stall:
            self._must_renew, self._stall = False, stall
            for idle in self._idle.values():
                idle.wake()
        found: list[Renewed] = []
        pause = min(self._maintain(leases, found) for leases in self._leases)
        self.has_poison_jobs = any(renewed.has_poison_jobs for renewed in found)
        self.awaits_takeover = any(renewed.silent_owners for renewed in found)
        if self._profile.has_left:
            for leases in self._leases:
                with suppress(BrokerError):
                    leases.expire_group_limits()
        self.liveness.back_in(pause)
        return pause

    def wake(self) -> None:
        """Ask for a pass that renews on every queue, even an idle one."""
        self._must_renew = True
        super().wake()

    def flush(self, timeout: float) -> None:
        self._must_renew = True
        super().flush(timeout)

    def end_rest(self, queue: str) -> None:
        self._idle[queue].wake()

    def clean_up(self) -> None:
        self._client.close()

    def set_owners(self, owners: tuple[str, ...]) -> None:
        has_new_owner = not set(owners) <= set(self._profile.owners)
        self._profile = self._profile._replace(owners=owners)
        if has_new_owner:
            # The worker registry should list a process before it can die with a job.
            self.wake()

    def announce_stop(self) -> None:
        self._profile = self._profile._replace(is_stopping=True)
        self.wake()

    def sign_off(self, timeout: float) -> None:
        """Wait for a last pass, which also removes the worker from the registry."""
        self._profile = self._profile._replace(has_left=True)
        self.flush(timeout)

    def settle_after(self, child_exit: ChildExit) -> None:
        for child_exits in self._unsettled.values():
            child_exits.append(child_exit)
        self.wake()

    def _maintain(self, leases: Leases, found: list[Renewed]) -> float:
        """Renew and settle on one queue, and return the seconds until it needs that again."""
        backoff, child_exits = self._backoffs[leases.queue], self._unsettled[leases.queue]
        grace, idle = self._graces[leases.queue], self._idle[leases.queue]
        for shared in self._shared_states().values():
            idle.notice_claim(shared.last_claim)
        if idle.is_resting and self._seems_unchanged(leases.queue):
            return self._pause_until(idle.next_check)
        try:
            while child_exits:
                self._settle(leases, child_exits[0].owner, True, partial(_after, child_exits[0]))
                child_exits.pop(0)
            renewed = self._renew(leases)
            grace.record_reply()
            if backoff.seconds:
                grace.grant()
            backoff.reset()
            if renewed.silent_owners and bool(self.liveness.ask(grace.is_over)):
                for owner in renewed.silent_owners:
                    self._settle(leases, owner, False, _after_silence)
                renewed = self._renew(leases)
        except BrokerError as error:
            return backoff.failed(error)
        self._on_position(leases.queue, renewed.stored)
        found.append(renewed)
        if renewed.next_expiry is not None:
            return self._pause_until(max(time.monotonic() + renewed.next_expiry, grace.until))
        return self._pause_until(idle.next_check) if idle.is_resting else self._lease / 3

    def _pause_until(self, moment: float) -> float:
        """Wake at least every third of a lease: it costs Redis nothing, and a child may claim."""
        return min(self._lease / 3, max(moment - time.monotonic(), 0.01))

    def _seems_unchanged(self, queue: str) -> bool:
        if not self._idle[queue].begin_check():
            return True
        if self._idle[queue].is_empty:
            return self._may_skip(queue)
        if self.liveness.ask(self._position_reader.position, queue) != self._idle[queue].position:
            return False
        self._graces[queue].record_reply()
        return True

    def _may_skip(self, queue: str) -> bool:
        return self.liveness.ask(self.empty_queues.may_skip, queue)

    def _renew(self, leases: Leases) -> Renewed:
        idle = self._idle[leases.queue]
        will_rest = idle.begin_renewal()
        profile = self._profile._replace(
            stall=self._stall.text,
            is_stall_partial=self._stall.spares(leases.queue),
            limits=self._limits[leases.queue](),
        )
        if will_rest and self._idle_check:
            profile = profile._replace(rest=round(self._idle_check * 1000))
        elif will_rest and self._may_skip(leases.queue):
            idle.is_empty = True
            profile = profile._replace(rest=LONGEST_SKIP * 1000, heartbeat_queue=profile.queues[0])
        asked = time.monotonic()
        renewed = self.liveness.ask(
            leases.renew, profile.owners, profile, has_isolated_process=self.has_isolated_process
        )
        for owner, shared in self._shared_states().items():
            if owner in profile.owners:
                self._check_claims(leases, owner, shared, asked)
        idle.end_renewal(renewed)
        return renewed

    def _check_claims(
        self, leases: Leases, owner: str, shared: SharedState, renewed_at: float
    ) -> None:
        """Tell a child which of its running attempts may go on."""
        running = {
            claim_id: status
            for claim_id, status in shared.attempts().items()
            if status.queue == leases.queue and status.deadline and status.began < renewed_at
        }
        checked = self.liveness.ask(leases.check_claims, owner, running)
        for claim_id, status in running.items():
            if claim_id in checked.held:
                shared.confirm(status, renewed_at)
            # Redis lost this job, so it may never run again. Let it go on unless it needs a slot.
            elif claim_id in checked.taken or status.confirmed < math.inf:
                shared.revoke(status, renewed_at)

    def _settle(self, leases: Leases, owner: str, gone: bool, settlement_for: _Settler) -> None:
        while jobs := self.liveness.ask(leases.claimed_by, owner, gone=gone):
            settled = self.liveness.ask(leases.settle, [settlement_for(job) for job in jobs])
            self.released += len(jobs)
            # Another worker may have been first, and has then reported them.
            self._reporter.report(pair for pair in settled if pair[1] is not None)


def _profile(config: WorkerConfig, server: Server) -> WorkerProfile:
    return WorkerProfile(
        name=config.name,
        host=socket.gethostname(),
        pid=os.getpid(),
        queues=config.queues,
        processes=config.processes,
        threads=config.threads,
        started=int(server.clock(config.queues[0]).not_before(monotonic()) * 1000),
        lease=round(server.config.lease * 1000),
        tasks=task_digests(registry.names()),
    )


def _after_silence(job: StoredJob) -> Settlement:
    return outcomes.lost(job, "Its worker went silent, and its lease ran out.")


def _after(child_exit: ChildExit, job: StoredJob) -> Settlement:
    status = child_exit.attempts.get(job.claim_id)
    if status is None:
        return Settlement(job, EventKind.RETURNED)
    if job.claim_id in child_exit.offenders:
        # Unless its timeout reached it, another job may have been holding the GIL or the loop.
        guilty = status.interrupted or len(child_exit.attempts) == 1
        settlement = _timed_out(job) if guilty else outcomes.lost(job, _BLOCKED)
        # Beside other jobs, the next attempt might freeze those too.
        settlement = settlement._replace(isolate=child_exit.was_frozen or not status.interrupted)
    elif child_exit.was_frozen:
        # This may be the culprit, with time left. Counting the loss isolates it the second time.
        settlement = outcomes.lost(job, _FROZEN)
    elif child_exit.killed_on_purpose:
        settlement = outcomes.interrupted(job)
    else:
        settlement = outcomes.lost(job, f"Its process {child_exit.how}.")
    started = status.began + child_exit.clock_offset
    return settlement._replace(started=int(started * 1000), duration=child_exit.at - status.began)


def _timed_out(job: StoredJob) -> Settlement:
    declaration = registry.find(job.task)
    if declaration is None:
        # The child ran newer code than the supervisor has.
        return outcomes.lost(job, "It ignored its timeout, so its process was killed.")
    options = declaration.options.for_payload(job.payload)
    error = timeout_error(options.timeout)
    error.add_note("It did not react to being interrupted, so its process was killed.")
    return outcomes.raised(job, error, options, {})


class IdleState:
    """Lets the lease manager rest, skipping renewals, while nobody holds a job of the queue.

    A rest begins only after a renewal has announced it in the worker registry. An empty queue's
    rest lasts until `EmptyQueues` asks for a poll.
    """

    def __init__(self, config: Config) -> None:
        self.position = Position()
        self.rests_until = -math.inf
        self.is_empty = False
        # Short enough to stay alive in the registry, and to see a new lease before it can expire.
        self._rest = config.idle_check or config.lease * 2 / 3
        # Data loss sends no wake-up, so check for it during a rest, unless IDLE_CHECK is set.
        self._check_every = math.inf if config.idle_check else config.lease / 3
        self._began = self._check_at = -math.inf
        self._is_woken = False
        self._was_quiet = False

    def wake(self) -> None:
        """End the rest. Any thread may call this."""
        self._is_woken = True

    def notice_claim(self, moment: float) -> None:
        # The claim may be on any queue. On an empty one, the next check finds its lease.
        if moment >= self._began and not self.is_empty:
            self.wake()

    @property
    def is_resting(self) -> bool:
        # Rests that end a moment apart share a pass.
        return not self._is_woken and time.monotonic() < self.rests_until - self._rest / 50

    @property
    def next_check(self) -> float:
        return min(self._check_at, self.rests_until)

    def begin_check(self) -> bool:
        """Return whether a loss check is due. A pass for another queue does not make it so."""
        if (now := time.monotonic()) < self._check_at:
            return False
        self._check_at = now + self._check_every
        return True

    def begin_renewal(self) -> bool:
        """Returns whether a rest will follow, unless the renewal finds something."""
        self._began, self.rests_until = time.monotonic(), -math.inf
        self._check_at, self.is_empty = self._began + self._check_every, False
        if self._is_woken:
            self._is_woken = self._was_quiet = False
        return self._was_quiet

    def end_renewal(self, renewed: Renewed) -> None:
        self.is_empty = self.is_empty and renewed.is_quiet
        if self._was_quiet and renewed.is_quiet:
            self.rests_until = math.inf if self.is_empty else self._began + self._rest
        self._was_quiet, self.position = renewed.is_quiet, renewed.stored
