"""Stores audit events and prunes old records, away from the path of jobs and leases."""

import logging
import math
import threading
import time
from collections.abc import Callable

from django.db import Error, reset_queries

from ...broker import EventStream, Position, Server, StreamBusy
from ...core.text import database_trouble
from ...db import pairing, sql, tables
from ...db.audit.consumer import store_pending
from ...engine import pruning
from ...exceptions import BrokerError
from ..runtime.config import Plan
from ..runtime.db_connections import close_databases
from ..runtime.logs import logger
from ..runtime.service import Outage
from ..runtime.threads import vital_thread
from ..runtime.wakeups import start_listener
from .recovery import Restorer

# Waiting this long after a hint makes one transaction of what would be many.
_GATHER = 0.1
_CLOSE_DATABASES_AFTER = 5
# How long one queue, or pruning, may keep the others waiting.
_TURN = 0.5
_PRUNE_EVERY = 3600
_FOLLOW_EVERY = 5


class Auditor:
    def __init__(self, plan: Plan, server: Server) -> None:
        self._streams = {queue: EventStream(server, queue) for queue in plan.queues}
        self._pending = set(plan.queues)
        self._is_sharded = server.topology.is_sharded
        self._prune_at = self._follow_at = 0.0
        self._woken = threading.Event()
        self._outage = Outage("store audit records", longest_pause=5)
        self._closed = start_listener(server, "audit", plan.queues, self._hint)
        self._restorers = {queue: Restorer(server, queue, self._closed) for queue in plan.queues}
        self._thread = vital_thread("delayq-auditor", self._run)

    def finish(self, patience: float, give_up: Callable[[], bool]) -> str | None:
        """Close, and store the events so far. Returns what went wrong, if anything did.

        It gives up after `patience` seconds of errors, or when `give_up` says so.
        """
        self.close()
        problems = ["There was no more time."]

        def store_rest() -> None:
            self._thread.join()
            problems[:] = filter(None, (_store_rest(s, patience) for s in self._streams.values()))
            close_databases()

        thread = vital_thread("delayq-last-audit", store_rest)
        while thread.is_alive() and not give_up():
            thread.join(_GATHER)
        return problems[0] if problems else None

    def close(self) -> None:
        self._closed.set()
        self._woken.set()

    def compare(self, queue: str, stored: Position) -> None:
        """A flush sends no hint, nor does a failover behind a proxy that keeps its connections."""
        known = self._streams[queue].last_stored
        if known and not stored.follows(known):
            self._hint(queue)

    def _hint(self, queue: str) -> None:
        self._pending.add(queue)
        self._woken.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._woken.clear()
            if self._closed.wait(self._round()):
                break
            if self._pending or time.monotonic() >= self._prune_at:
                continue
            self._sleep()
            self._closed.wait(_GATHER)
        close_databases()

    def _sleep(self) -> None:
        longest = min(restorer.look_at for restorer in self._restorers.values()) - time.monotonic()
        if not self._woken.wait(min(longest, _CLOSE_DATABASES_AFTER)):
            close_databases()
            self._woken.wait(longest - _CLOSE_DATABASES_AFTER)

    def _round(self) -> float:
        """Give each queue with events a turn, and return the seconds to pause afterwards."""
        pause, error, now = 0.0, None, time.monotonic()
        self._pending.update(
            queue for queue, restorer in self._restorers.items() if restorer.look_at <= now
        )
        for queue in list(self._pending):
            self._pending.discard(queue)
            try:
                self._follow_database()
                if not _store_for_a_turn(self._streams[queue]):
                    self._pending.add(queue)
                self._restorers[queue].look(self._streams[queue].condition)
            except StreamBusy:
                self._pending.add(queue)
                pause = _TURN
            except Exception as failure:
                self._pending.add(queue)
                error = failure
        reset_queries()
        if isinstance(error, BrokerError) and self._is_sharded:
            # The other nodes' jobs have only Redis until they are recorded.
            return min(self._outage.failed(error), 2 * _GATHER)
        if error is not None:
            close_databases()
            return self._outage.failed(database_trouble(error))
        self._outage.over()
        self._prune_for_a_turn()
        return pause

    def _follow_database(self) -> None:
        if time.monotonic() >= self._follow_at:
            sql.harmlessly(tables.records_alias(), pairing.follow_database)
            self._follow_at = time.monotonic() + _FOLLOW_EVERY

    def _prune_for_a_turn(self) -> None:
        now = time.monotonic()
        if now < self._prune_at:
            return
        try:
            if any(time.monotonic() > now + _TURN for _ in pruning.in_batches()):
                return
            for restorer in self._restorers.values():
                restorer.remind()
        except Exception as error:
            close_databases()
            logger.warning("Cannot prune old records and markers. %s", database_trouble(error))
        self._prune_at = now + _PRUNE_EVERY


def _store_for_a_turn(stream: EventStream) -> bool:
    end = time.monotonic() + _TURN
    try:
        return store_pending(stream, lambda: time.monotonic() < end)
    except Error:
        # The database may only have dropped this connection while it was idle.
        close_databases()
        return store_pending(stream, lambda: time.monotonic() < end)


def _store_rest(stream: EventStream, patience: float) -> str | None:
    outage = Outage("store the last audit records", longest_pause=0.5, level=logging.DEBUG)
    # Other processes may go on adding events, so the work ends at the newest of this moment.
    until = math.inf
    while True:
        try:
            oldest, newest = stream.span() or (math.inf, 0)
            until = min(until, newest)
            if oldest > until:
                return None
            _store_for_a_turn(stream)
            outage.over()
        except StreamBusy:
            time.sleep(_GATHER)
        except Exception as error:
            close_databases()
            if outage.seconds >= patience:
                return database_trouble(error)
            time.sleep(outage.failed(error))
