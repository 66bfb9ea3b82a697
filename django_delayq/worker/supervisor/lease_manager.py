"""Renews the leases and the heartbeat, and settles the jobs of processes that are gone."""

import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from ...broker import Leases, Lookout, Position, Profile, Renewed, Server, ticks
from ...core import registry
from ...core.conf import Config
from ...core.job import EventKind, Settlement, StoredJob
from ...engine.limits import Limits
from ...exceptions import BrokerError
from ..execution import outcomes
from ..execution.attempt import timeout_error
from ..reporting.reporter import Reporter
from ..runtime.config import Plan
from ..runtime.service import Outage
from ..runtime.shared_state import Board
from ..runtime.threads import drain, vital_thread
from ..runtime.wakeups import start_listener
from .child_process import Departure
from .liveness import Pulse
from .spawn import owner_name
from .takeover_grace import Reprieve

_BLOCKED = "Its process was killed, because some job had blocked it past this one's timeout."


class Keeper:
    """A thread in the supervisor, since a task that holds the GIL would stall one in its child."""

    def __init__(
        self,
        plan: Plan,
        server: Server,
        reporter: Reporter,
        on_position: Callable[[str, Position], None],
        boards: Callable[[], dict[str, Board]],
        stall: Callable[[], str],
    ) -> None:
        self.has_alone_process = False
        self.has_suspects = False
        self.awaits_take_over = False
        self.released = 0  # how many jobs it has taken from processes that are gone

        self._profile = _profile(plan, server)
        self._reporter = reporter
        self._on_position = on_position
        self._boards = boards
        self._find_stall = stall
        self._stall = ""
        self._lease = server.config.lease
        self._idle_check = server.config.idle_check
        self._lookout = Lookout(server)
        self._leases = [Leases(server, queue, Limits(queue)) for queue in plan.queues]
        self._outages = {
            queue: Outage(f"renew leases on {queue}", longest_pause=min(2, self._lease / 3))
            for queue in plan.queues
        }
        self._unsettled: dict[str, list[Departure]] = {queue: [] for queue in plan.queues}
        self._vigils = {queue: Vigil(server.config) for queue in plan.queues}
        self._reprieves = _reprieves(plan, server)
        # Only under IDLE_CHECK could another worker's lease begin and run out within a rest.
        followed = plan.queues if self._idle_check else ()
        self._closed = start_listener(server, "lease", followed, self._stir)
        self.pulse = Pulse()
        self._mailbox: SimpleQueue[Departure | threading.Event] = SimpleQueue()
        vital_thread("delayq-keeper", self._run)

    def look_after(self, owners: tuple[str, ...]) -> None:
        is_news = not set(owners) <= set(self._profile.owners)
        self._profile = self._profile._replace(owners=owners)
        if is_news:
            # The roster should name a process before it can die with a job.
            self.catch_up(0)

    def announce_stop(self) -> None:
        self._profile = self._profile._replace(is_stopping=True)
        self.catch_up(0)

    def sign_off(self, timeout: float) -> None:
        """Wait for a last round, which also takes the worker off the roster."""
        self._profile = self._profile._replace(has_left=True)
        self.catch_up(timeout)

    def settle_after(self, departure: Departure) -> None:
        self._mailbox.put(departure)

    def catch_up(self, timeout: float) -> None:
        """Wait for a whole round that starts after this call."""
        done = threading.Event()
        self._mailbox.put(done)
        done.wait(timeout)

    def close(self) -> None:
        self._closed.set()
        self.catch_up(0)

    def _stir(self, queue: str) -> None:
        self._vigils[queue].stir()

    def _run(self) -> None:
        pause = 0.0
        while True:
            self.pulse.back_in(pause)
            waiters = self._read_mail(pause)
            if self._closed.is_set():
                self._lookout.close()
                return
            if (stall := self._find_stall()) != self._stall:
                self._stall = stall
                for vigil in self._vigils.values():
                    vigil.stir()
            found: list[Renewed] = []
            pause = min(self._tend(leases, found) for leases in self._leases)
            self.has_suspects = any(renewed.has_suspects for renewed in found)
            self.awaits_take_over = any(renewed.silent_owners for renewed in found)
            for waiter in waiters:
                waiter.set()

    def _read_mail(self, timeout: float) -> list[threading.Event]:
        waiters = []
        for message in drain(self._mailbox, timeout):
            for vigil in self._vigils.values():
                vigil.stir()
            if isinstance(message, Departure):
                for departures in self._unsettled.values():
                    departures.append(message)
            else:
                waiters.append(message)
        return waiters

    def _tend(self, leases: Leases, found: list[Renewed]) -> float:
        """See to one queue, and return the seconds until it needs seeing to again."""
        outage, departures = self._outages[leases.queue], self._unsettled[leases.queue]
        reprieve, vigil = self._reprieves[leases.queue], self._vigils[leases.queue]
        for board in self._boards().values():
            vigil.notice_claim(board.last_claim)
        if vigil.is_resting and self._seems_unchanged(leases.queue):
            return self._pause_until(vigil.next_duty)
        try:
            while departures:
                self._settle(leases, departures[0].owner, True, partial(_after, departures[0]))
                departures.pop(0)
            renewed = self._renew(leases)
            reprieve.note_answer()
            if outage.seconds:
                reprieve.grant()
            outage.over()
            if renewed.silent_owners and self._may_take_over(reprieve):
                for owner in renewed.silent_owners:
                    self._settle(leases, owner, False, _after_silence)
                renewed = self._renew(leases)
        except BrokerError as error:
            return outage.failed(error)
        self._on_position(leases.queue, renewed.stored)
        found.append(renewed)
        if renewed.next_expiry is not None:
            return self._pause_until(max(time.monotonic() + renewed.next_expiry, reprieve.until))
        return self._pause_until(vigil.next_duty) if vigil.is_resting else self._lease / 3

    def _pause_until(self, moment: float) -> float:
        """Waking costs Redis nothing, and a child may have claimed meanwhile."""
        return min(self._lease / 3, max(moment - time.monotonic(), 0.01))

    def _seems_unchanged(self, queue: str) -> bool:
        if not self._vigils[queue].begin_look():
            return True
        if self.pulse.ask(self._lookout.position, queue) != self._vigils[queue].position:
            return False
        self._reprieves[queue].note_answer()
        return True

    def _may_take_over(self, reprieve: Reprieve) -> bool:
        return self.pulse.ask(reprieve.is_over)

    def _renew(self, leases: Leases) -> Renewed:
        vigil = self._vigils[leases.queue]
        will_rest = vigil.begin_renewal()
        profile = self._profile._replace(stall=self._stall)
        if will_rest and self._idle_check:
            profile = profile._replace(rest=round(self._idle_check * 1000))
        asked = time.monotonic()
        renewed = self.pulse.ask(
            leases.renew, profile.owners, profile, has_alone_process=self.has_alone_process
        )
        for owner, board in self._boards().items():
            if owner in profile.owners:
                self._check_claims(leases, owner, board, asked)
        vigil.end_renewal(renewed)
        return renewed

    def _check_claims(self, leases: Leases, owner: str, board: Board, renewed_at: float) -> None:
        """Tell a child which of its running attempts may go on."""
        running = {
            claim_id: mark
            for claim_id, mark in board.marks().items()
            if mark.queue == leases.queue and mark.deadline and mark.began < renewed_at
        }
        checked = self.pulse.ask(leases.check_claims, owner, running)
        for claim_id, mark in running.items():
            if claim_id in checked.held:
                board.confirm(mark, renewed_at)
            # Nothing may ever run a forgotten job again, so it goes on unless it needs its slot.
            elif claim_id in checked.taken or mark.confirmed < math.inf:
                board.revoke(mark, renewed_at)

    def _settle(
        self, leases: Leases, owner: str, gone: bool, verdict: Callable[[StoredJob], Settlement]
    ) -> None:
        while jobs := self.pulse.ask(leases.orphans, owner, gone=gone):
            settled = self.pulse.ask(leases.settle, [verdict(job) for job in jobs])
            self.released += len(jobs)
            # Another worker may have been first, and has then reported them.
            self._reporter.report(pair for pair in settled if pair[1] is not None)


def _reprieves(plan: Plan, server: Server) -> dict[str, Reprieve]:
    reprieves: dict[str, Reprieve] = {}
    for queues in server.by_shard(plan.queues):
        reprieves |= dict.fromkeys(queues, Reprieve(server, queues[0]))
    return reprieves


def _profile(plan: Plan, server: Server) -> Profile:
    return Profile(
        name=owner_name(os.getpid(), secrets.token_hex(3)),
        host=socket.gethostname(),
        pid=os.getpid(),
        queues=plan.queues,
        processes=plan.processes,
        threads=plan.threads,
        started=int(server.clock(plan.queues[0]).not_before(ticks()) * 1000),
        lease=round(server.config.lease * 1000),
    )


def _after_silence(job: StoredJob) -> Settlement:
    return outcomes.lost(job, "Its worker went silent, and its lease ran out.")


def _after(departure: Departure, job: StoredJob) -> Settlement:
    mark = departure.marks.get(job.claim_id)
    if mark is None:
        return Settlement(job, EventKind.RETURNED)
    if job.claim_id in departure.offenders:
        # Unless its timeout reached it, another job may have been holding the GIL or the loop.
        guilty = mark.interrupted or len(departure.marks) == 1
        settlement = _timed_out(job) if guilty else outcomes.lost(job, _BLOCKED)
    elif departure.killed_on_purpose:
        settlement = Settlement(job, EventKind.INTERRUPTED)
    else:
        settlement = outcomes.lost(job, f"Its process {departure.how}.")
    started = mark.began + departure.clock_offset
    return settlement._replace(started=int(started * 1000), duration=departure.at - mark.began)


def _timed_out(job: StoredJob) -> Settlement:
    declaration = registry.find(job.task)
    if declaration is None:
        # The child ran newer code than the supervisor has.
        return outcomes.lost(job, "It ignored its timeout, so its process was killed.")
    options = declaration.options.for_payload(job.payload)
    error = timeout_error(options.timeout)
    error.add_note("It did not react to being interrupted, so its process was killed.")
    return outcomes.raised(job, error, options.retry, {})


class Vigil:
    """While nobody holds a job of the queue, there is no lease to renew and none to watch.

    The keeper then rests, but only after a renewal has told the roster so.
    """

    def __init__(self, config: Config) -> None:
        self.position = Position()
        self.rests_until = -math.inf
        # Soon enough to stay alive on the roster, and to see a new lease before it can run out.
        self._rest = config.idle_check or config.lease * 2 / 3
        # A loss of data sends no hint, so it is looked for during a rest, unless IDLE_CHECK is set.
        self._look_after = math.inf if config.idle_check else config.lease / 3
        self._began = self._look_at = -math.inf
        self._is_stirred = False
        self._is_calm = False

    def stir(self) -> None:
        """Any thread may call this."""
        self._is_stirred = True

    def notice_claim(self, moment: float) -> None:
        if moment >= self._began:
            self.stir()

    @property
    def is_resting(self) -> bool:
        # Rests that end a moment apart share a round.
        return not self._is_stirred and time.monotonic() < self.rests_until - self._rest / 50

    @property
    def next_duty(self) -> float:
        return min(self._look_at, self.rests_until)

    def begin_look(self) -> bool:
        """Returns whether one is due. Another queue's round is no reason for one."""
        if (now := time.monotonic()) < self._look_at:
            return False
        self._look_at = now + self._look_after
        return True

    def begin_renewal(self) -> bool:
        """Returns whether a rest will follow, unless the renewal finds something."""
        self._began, self.rests_until = time.monotonic(), -math.inf
        self._look_at = self._began + self._look_after
        if self._is_stirred:
            self._is_stirred = self._is_calm = False
        return self._is_calm

    def end_renewal(self, renewed: Renewed) -> None:
        if self._is_calm and renewed.is_quiet:
            self.rests_until = self._began + self._rest
        self._is_calm, self.position = renewed.is_quiet, renewed.stored
