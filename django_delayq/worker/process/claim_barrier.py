"""Holds a child's claims back until Redis has everything that the database has committed.

After a reconnect, that is whatever Redis may have lost. Before a timer (a scheduled job) starts, it
is the cancels, reschedules and replacements that are still in the outbox. Before an ordered job
starts, it is also the earlier jobs of its group.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import connections, reset_queries

from ... import broker
from ...broker import Argument, ClaimPermit, Claims, Position, Server, SyncStatus
from ...core.text import describe_error, lacks_table
from ...db import pairing
from ...db.audit import checkpoints, installations, lost_jobs
from ...db.outbox import aliases
from ...db.outbox.relay import relay, relay_changes
from ...db.outbox.snapshots import PgSnapshot
from ...db.sql import in_savepoint
from ...engine import erasure, pauses
from ...engine.limits import QueueLimits
from ...engine.recovery import rate_windows
from ...engine.schedules.in_code import restore_watermarks
from ...exceptions import BrokerError
from ..runtime.config import WorkerConfig
from ..runtime.db_connections import close_databases
from ..runtime.logs import logger
from .order_sync import OrderSync
from .spare_threads import SpareThreads

_WAIT_FOR_DATABASE = 3
_WAIT_FOR_RECOVERY = 30
_PAUSE = 0.05
# Once the database has failed, each timer waits only this long for it.
_WAIT_IN_OUTAGE = 0.1
_LOG_EVERY = 30

_threads = SpareThreads("delayq-barrier")


@dataclass(slots=True)
class PermitRequest:
    """A request to pass the barrier. `passed` is False if Redis failed or it was superseded."""

    queue: str
    permit: ClaimPermit
    redis_time: int  # as it was made
    only_relay: bool = False
    made: float = field(default_factory=time.monotonic)
    passed: bool | None = None


class ClaimBarrier:
    """Guards one queue. It queries on another thread, since a database can hang indefinitely."""

    def __init__(self, config: WorkerConfig, server: Server, wake: Callable[[], object]) -> None:
        self.cause = ""  # what the queue waits for, if that is more than the relay
        self._server = server
        self._wake = wake
        self._config = config
        self._lock = threading.Lock()
        self._next: PermitRequest | None = None
        self._is_working = False
        self._last_progress = 0.0
        self._is_database_down = False
        self._log_at = -math.inf
        self._snapshots: dict[str, PgSnapshot | None] = {}
        self._stuck_at: dict[str, Position] = {}
        self._has_outbox = bool(aliases.with_outbox())
        self._order = OrderSync(self)
        self._unsent_ordered: list[int] = []  # in the latest pass, as `OutboxSender` describes

    def needs_relays(self, queue: str) -> bool:
        """Whether timers and limited jobs have to wait for a relay."""
        return self._has_outbox or bool(self._order.task_names(queue))

    def ask(self, claims: Claims, *, only_relay: bool = False) -> PermitRequest:
        """Request a claim permit, or only a relay. This replaces any request not yet started."""
        request = PermitRequest(
            claims.queue, claims.required_permit, claims.redis_time(), only_relay
        )
        with self._lock:
            self._next, was_working, self._is_working = request, self._is_working, True
        if not was_working:
            _threads.add(self._work)
        return request

    def is_decided(self, request: PermitRequest) -> bool:
        if request.passed is None:
            _threads.grow()
            timeout = _WAIT_IN_OUTAGE if self._fails_fast(request) else 2 * _WAIT_FOR_DATABASE
            if time.monotonic() - max(request.made, self._last_progress) > timeout:
                self._is_database_down = True
                self._pass_anyway(request, "The database does not answer.")
        return request.passed is not None

    def run(self, name: str, queue: str, *arguments: Argument) -> Any:
        """Run a Redis script, without counting the wait against the database's timeout."""
        self._last_progress = math.inf
        try:
            return self._server.run(name, queue, *arguments)
        finally:
            self._last_progress = time.monotonic()

    def _fails_fast(self, request: PermitRequest) -> bool:
        return request.only_relay and self._is_database_down

    def _work(self) -> None:
        while True:
            with self._lock:
                request, self._next = self._next, None
                self._is_working = request is not None
            if request is None:
                return
            self._decide(request)
            self._wake()
            reset_queries()
            # Keep the connection open for the next timer, unless a pool does that anyway.
            if not request.only_relay or _any_is_pooled():
                close_databases()

    def _decide(self, request: PermitRequest) -> None:
        progress, answered = _RecoveryProgress(request.queue), request.made
        catch_up = self._relay_changes if request.only_relay else self._catch_up
        while request.passed is None:
            try:
                self._unsent_ordered = []
                if is_done := catch_up(request.queue):
                    generation, began = request.permit.generation, request.redis_time
                    self._order.relayed(request.queue, generation, began, self._unsent_ordered)
                self._is_database_down, self._log_at = False, -math.inf
                if is_done:
                    self.cause, request.passed = "", True
                elif self._is_stuck(request.queue, progress):
                    self._pass_anyway(request, "Redis's lost writes are not being put back.")
                else:
                    self.cause = "for the writes that Redis has lost to be put back"
                answered = time.monotonic()
            except BrokerError as error:
                logger.debug("Cannot relay the outbox to %s yet. %s", request.queue, error)
                self.cause = f"for Redis to take its outbox. {str(error).rstrip('.')}"
                time.sleep(_PAUSE)
                request.passed = False
            except Exception as error:
                close_databases()
                has_waited = time.monotonic() - answered >= _WAIT_FOR_DATABASE
                if has_waited or lacks_table(error) or self._fails_fast(request):
                    self._is_database_down = True
                    self._pass_anyway(request, describe_error(error))
            if request.passed is None:
                time.sleep(_PAUSE)

    def _pass_anyway(self, request: PermitRequest, reason: str) -> None:
        if request.passed is not None:
            return
        self.cause, request.passed = "", True
        if not request.only_relay or time.monotonic() >= self._log_at:
            self._log_at = time.monotonic() + _LOG_EVERY
            logger.error(
                "Claiming from %s without a look at the outbox, so a job may start although its "
                "cancel or reschedule is committed. %s%s",
                request.queue,
                "New jobs of ordered tasks wait. " if self._order.task_names(request.queue) else "",
                reason,
            )

    def _relay_changes(self, queue: str) -> bool:
        failures: list[Exception] = []
        for alias in aliases.in_use():
            with _collecting(failures):
                if aliases.has_table(alias):
                    send = partial(relay_changes, alias, queue, self._snapshots.get(alias), self)
                    relayed = in_savepoint(alias, send)
                    self._snapshots[alias] = relayed.since
                    self._unsent_ordered += relayed.unsent_ordered
        if failures:
            raise failures[0]
        return True

    def _is_stuck(self, queue: str, progress: "_RecoveryProgress") -> bool:
        """Whether recovery has stalled. Later requests do not wait again on the same checkpoint."""
        position = checkpoints.read(queue).position
        if progress.is_stuck():
            self._stuck_at[queue] = position
        return self._stuck_at.get(queue) == position

    def _catch_up(self, queue: str) -> bool:
        """Send Redis all that it lacks, even if one database fails. False while it recovers."""
        failures: list[Exception] = []
        with _collecting(failures):
            pairing.require()
            if not self._is_recovered(queue):
                return False
        with _collecting(failures):
            any_epoch = self._server.config.auto_restore is not False
            pauses.repeat(queue, any_epoch=any_epoch, runner=self)
        with _collecting(failures):
            restore_watermarks(queue, self)
        with _collecting(failures):
            rate_windows.recount(queue, QueueLimits(queue)(), self)
        if self._config.burst:
            # Outside a burst, each database's outbox relay discovers whether it is in use.
            aliases.discover()
        for alias in aliases.in_use():
            with _collecting(failures):
                if aliases.has_table(alias):
                    erasure.cancel_pending(alias)
                    relayed = relay(alias, queue, recheck_sent=True, runner=self)
                    self._unsent_ordered += relayed.unsent_ordered
        if failures:
            raise failures[0]
        # An audit writer may just have stored events from before a loss, and deleted their rows.
        return self._is_recovered(queue)

    def _is_recovered(self, queue: str) -> bool:
        checkpoint = checkpoints.read(queue)
        if broker.find_damage(self, queue):
            return False
        if not checkpoint.exists:
            return True
        loss_check = broker.check_for_loss(self, queue, checkpoint.position)
        if checkpoint.is_mending:
            return False
        if self._config.burst and installations.restores_unasked():
            return loss_check.status is SyncStatus.IN_SYNC and not checkpoint.has_lost_jobs
        # A Redis that was emptied holds no job that the records could overrule.
        return loss_check.status is SyncStatus.IN_SYNC or loss_check.is_fresh_start


class _RecoveryProgress:
    """Tells a slow recovery from a stuck one, since restoring a million jobs takes minutes."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._left: int | None = None
        self._check_at = -math.inf

    def is_stuck(self) -> bool:
        if time.monotonic() < self._check_at:
            return False
        before, self._left = self._left, lost_jobs.count_lost(self._queue)
        self._check_at = time.monotonic() + _WAIT_FOR_RECOVERY
        return self._left == before


@contextmanager
def _collecting(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokerError:
        raise
    except Exception as error:
        failures.append(error)


def _any_is_pooled() -> bool:
    used = connections.all(initialized_only=True)
    return any(database.settings_dict["OPTIONS"].get("pool") for database in used)
