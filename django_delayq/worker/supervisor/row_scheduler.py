"""Fires the schedules that are rows, for the queues that the worker serves."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from ...broker import EventStream, Ownership, Server, monotonic
from ...broker.schedules import mark_rows_fired
from ...db import pairing, schedule_owners, schedules, sql, tables
from ...db.audit import checkpoints, consumer, installations, reconciliation
from ...db.outbox.relay import relay
from ...engine.schedules import firing, stalls, wrong_clock
from ...exceptions import BrokerError
from ..runtime.config import WorkerConfig
from ..runtime.db_connections import with_reconnect
from ..runtime.logs import logger
from ..runtime.service import Backoff, Service

# The outbox relay reports the first ticks once a second, so nearer ones are timed here.
_NEAR = 2
_TAKE_UP_EVERY = 60
_MARK_EVERY = 5
_NOTE_EVERY_MILLIS = 600_000
# A due row that another transaction has locked is tried again after this many seconds.
_LOCKED_PAUSE = 0.05


class RowScheduler(Service):
    """Holds no schedule in memory. Sleeps until the outbox relay finds that a tick is near."""

    def __init__(self, config: WorkerConfig, server: Server) -> None:
        super().__init__("schedules", Backoff("fire the schedules in the database"))
        self.is_idle = threading.Event()  # nothing more is due, or nothing can be fired
        self.last_progress = time.monotonic()
        self._server = server
        self._queues = config.queues
        self._until = config.ticks_until
        self._installation: str | None = None
        self._take_up_at = 0.0
        self._noted_at = dict.fromkeys(self._queues, 0)
        self._unmarked: set[str] = set()  # the queues that have fired since Redis was told
        self._mark_at = 0.0
        self._is_held = False
        self._stranded: dict[str, str] = {}

    def columns(self) -> list[sql.Column]:
        """What the outbox relay adds to its query, and passes to `on_first_ticks`."""
        if self._installation is None:
            return []
        return schedules.first_tick_columns(self._installation, self._queues)

    def on_first_ticks(self, ticks: Sequence[int | None]) -> None:
        for queue, tick in zip(self._queues, ticks, strict=False):
            clock = self._server.clock(queue)
            if tick is not None and tick / 1000 - clock.not_before(monotonic()) < _NEAR:
                self.wake()

    def run_once(self) -> float:
        wait = math.inf
        try:
            wait = with_reconnect(self._fire)
        finally:
            self.last_progress = time.monotonic()
            if wait > 0:
                self.is_idle.set()
        mark_at = self._mark_at if self._unmarked else math.inf
        return min(wait, min(self._take_up_at, mark_at) - time.monotonic())

    def _fire(self) -> float:
        """Fire one batch for each queue. Returns the seconds until there is more to do."""
        known = pairing.require()
        installation = known.id if known else ""
        if time.monotonic() >= self._take_up_at:
            former_owners = schedule_owners.to_take_up(known) if known else ()
            firing.take_up(installation, former_owners, self._queues)
            for queue in self._queues:
                with suppress(BrokerError):
                    wrong_clock.restart_schedules(installation, queue)
            self._warn_of_stranded()
            self._take_up_at = time.monotonic() + _TAKE_UP_EVERY
        ticks = schedules.first_ticks(installation, self._queues)
        # Not before the table has been read: without it, the outbox relay's query would fail.
        self._installation = installation
        waits = {q: self._seconds_until(q, t) for q, t in ticks.items() if t <= self._until * 1000}
        due = [queue for queue, wait in waits.items() if wait <= 0]
        if self._unmarked and time.monotonic() >= self._mark_at:
            self._mark_at = time.monotonic() + _MARK_EVERY
            for queue in self._unmarked.difference(due):
                with suppress(BrokerError):
                    self._mark_fired(installation, queue)
        if ticks and not self._may_fire():
            return math.inf
        failure = None
        for queue in due:
            try:
                fired_until = self._fired_until(queue)
                now = min(self._server.breaker.run("read_clock", queue) // 1000, self._until * 1000)
                self._note_firing(queue, int(now))
                count = firing.fire_due(installation, queue, int(now), fired_until)
                self._unmarked.add(queue)
                waits[queue] = 0 if count else _LOCKED_PAUSE
            except BrokerError as error:
                # One node of a cluster must not stop the other queues' schedules.
                failure, waits[queue] = error, math.inf
        wait = min(waits.values(), default=math.inf)
        if failure:
            wait = min(wait, self.backoff.failed(failure))
        return wait if wait < _NEAR else math.inf

    def _mark_fired(self, installation: str, queue: str) -> None:
        """Tell Redis how far the rows have fired, in case the database goes back in time."""
        now = self._server.breaker.run("read_clock", queue) // 1000
        first = schedules.first_ticks(installation, [queue]).get(queue, now + 1)
        # A job that is only in the outbox would be lost with its tick's commit.
        alias, runner = tables.schedules_alias(), self._server.breaker
        if not relay(alias, queue, recheck_sent=False, runner=runner).held_back:
            mark_rows_fired(runner, queue, min(now, first - 1))
            self._unmarked.remove(queue)

    def _note_firing(self, queue: str, now: int) -> None:
        if abs(now - self._noted_at[queue]) > _NOTE_EVERY_MILLIS:
            wrong_clock.note_firing(queue, now)
            self._noted_at[queue] = now

    def _seconds_until(self, queue: str, tick: int) -> float:
        self._server.set_clock(queue)
        return tick / 1000 - self._server.clock(queue).not_after(monotonic()) / 1e6

    def _fired_until(self, queue: str) -> int:
        """Check that Redis is still this database's, and how far it has seen the queue's ticks."""
        owner, known = Ownership(self._server.breaker, queue).look(), installations.read()
        if known and owner.token not in ("", known.token, known.earlier_token):
            raise self._server.ownership_error()
        if reconciliation.has_gone_back(checkpoints.read(queue), owner.stored):
            # Storing events begins by reconciling, which the audit writer may not have reached.
            consumer.store_all_so_far(EventStream(self._server, queue))
        return reconciliation.fired_until(queue)

    def _may_fire(self) -> bool:
        was_held, self._is_held = self._is_held, not installations.may_fire_schedules()
        if self._is_held and not was_held:
            logger.error(stalls.NEW_REDIS)
        return not self._is_held

    def _warn_of_stranded(self) -> None:
        earlier, self._stranded = self._stranded, stalls.stranded_warnings()
        for owner in self._stranded.keys() - earlier.keys():
            logger.error("%s", self._stranded[owner])
