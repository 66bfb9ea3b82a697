"""Stores Redis's audit events as records, and prunes old ones, off the path of jobs and leases."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from ...broker import Client, Condition, EmptyQueues, EventStream, Position, Server, StreamBusy
from ...core.text import describe_error
from ...db import pairing, sql, tables
from ...db.audit import checkpoints
from ...db.audit.consumer import store_for_a_turn
from ...engine import pruning
from ...exceptions import BrokerError
from ..runtime.config import WorkerConfig
from ..runtime.db_connections import close_databases, with_reconnect
from ..runtime.errors import explain
from ..runtime.logs import logger
from ..runtime.service import Backoff, Service
from ..runtime.threads import critical_thread
from .recovery import RecoveryService

_CHECK_EVERY = 0.1
# How long one queue, or pruning, may keep the others waiting.
_TURN = 0.5
_PRUNE_EVERY = 3600
_FOLLOW_EVERY = 5


class AuditWriter(Service):
    batching_delay = 0.1  # makes one transaction of what would be many

    def __init__(self, config: WorkerConfig, server: Server) -> None:
        super().__init__("audit", Backoff("store audit records", longest_pause=5))
        self._streams = {queue: EventStream(server, queue) for queue in config.queues}
        self._recoveries = {queue: RecoveryService(server, queue) for queue in config.queues}
        self._pending = set(config.queues)
        self._busy_until: dict[str, float] = {}  # of the queues that another writer is storing
        self._client = Client(server)
        self._empty_queues = EmptyQueues(server, config.queues, self._client)
        self._is_sharded = server.topology.is_sharded
        self._prune_at = self._follow_at = 0.0

    def run_once(self) -> float:
        """Give each queue that has events a turn, and then give pruning one."""
        pause, error, now = 0.0, None, time.monotonic()
        due = {queue for queue, each in self._recoveries.items() if each.due <= now}
        for queue in due | self._pending.copy():
            if now < self._busy_until.get(queue, 0):
                continue
            if not (is_routine := queue not in self._pending):
                self._pending.discard(queue)
            try:
                self._follow_database()
                is_skipped = is_routine and with_reconnect(partial(self._may_skip, queue))
                if not is_skipped and not _store_for_a_turn(self._streams[queue]):
                    self._pending.add(queue)
                self._recoveries[queue].check(self._streams[queue].condition)
            except StreamBusy:
                self._pending.add(queue)
                self._busy_until[queue] = time.monotonic() + _TURN
            except Exception as failure:
                self._pending.add(queue)
                error = failure
        if isinstance(error, BrokerError) and self._is_sharded:
            # Keep the pause short: until they are recorded, the other shards' jobs have only Redis.
            pause = min(self.backoff.failed(error), 2 * self.batching_delay)
        elif error is not None:
            raise error
        else:
            self._prune_for_a_turn()
            if self._pending:
                # Steady load never lets the service sleep. A backlog's turn takes longer than this.
                pause = max(0, now + self.batching_delay - time.monotonic())
        self.closed.wait(pause)
        if self._pending or time.monotonic() >= self._prune_at:
            return 0
        return min(recovery.due for recovery in self._recoveries.values()) - time.monotonic()

    def finish(self, error_timeout: float, give_up: Callable[[], bool]) -> str | None:
        """Close, store the events so far, and return what went wrong, if anything did.

        It gives up after `error_timeout` seconds of errors, or when `give_up` returns True.
        """
        self.close()
        problems = ["There was no more time."]

        def store_rest() -> None:
            self.join()
            problems[:] = filter(
                None, (_store_rest(s, error_timeout) for s in self._streams.values())
            )
            close_databases()

        thread = critical_thread("delayq-last-audit", store_rest)
        while thread.is_alive() and not give_up():
            thread.join(_CHECK_EVERY)
        return problems[0] if problems else None

    def close(self) -> None:
        super().close()
        for recovery in self._recoveries.values():
            recovery.close()

    def compare(self, queue: str, stored: Position) -> None:
        """Wake if Redis's position went back. A flush, or a failover behind a proxy, is silent."""
        known = self._streams[queue].last_stored
        if known and not stored.follows(known):
            self.wake_queue(queue)

    def wake_queue(self, queue: str) -> None:
        self._busy_until.pop(queue, None)
        self._empty_queues.woken(queue)
        self._pending.add(queue)
        self.wake()

    def clean_up(self) -> None:
        self._client.close()
        super().clean_up()

    def _may_skip(self, queue: str) -> bool:
        """Whether the queue is still empty, and the database still at the position agreed on."""
        stream = self._streams[queue]
        return (
            self._empty_queues.may_skip(queue)
            and stream.condition is Condition.UNCHANGED
            and checkpoints.read(queue).position == stream.last_stored
        )

    def _follow_database(self) -> None:
        if time.monotonic() >= self._follow_at:
            sql.in_savepoint(tables.records_alias(), pairing.follow_database)
            self._follow_at = time.monotonic() + _FOLLOW_EVERY

    def _prune_for_a_turn(self) -> None:
        now = time.monotonic()
        if now < self._prune_at:
            return
        try:
            if any(time.monotonic() > now + _TURN for _ in pruning.in_batches()):
                return
            for recovery in self._recoveries.values():
                recovery.remind()
        except Exception as error:
            close_databases()
            logger.warning("Cannot prune old records and markers. %s", explain(error))
        self._prune_at = now + _PRUNE_EVERY


def _store_for_a_turn(stream: EventStream) -> bool:
    return with_reconnect(partial(store_for_a_turn, stream, _TURN))


def _store_rest(stream: EventStream, error_timeout: float) -> str | None:
    backoff = Backoff("store the last audit records", longest_pause=0.5, level=logging.DEBUG)
    # Other processes may go on adding events, so stop at the one that is newest now.
    until = math.inf
    while True:
        try:
            oldest, newest = stream.span() or (math.inf, 0)
            until = min(until, newest)
            if oldest > until:
                return None
            _store_for_a_turn(stream)
            backoff.reset()
        except StreamBusy:
            time.sleep(_CHECK_EVERY)
        except Exception as error:
            close_databases()
            if backoff.seconds >= error_timeout:
                return describe_error(error)
            time.sleep(backoff.failed(error))
