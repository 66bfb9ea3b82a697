"""Checks each outbox once a second, and sends the rows that callers could not."""

import threading
import time
from collections.abc import Sequence
from functools import partial

from ...db import sql
from ...db.outbox import aliases, erasures, table
from ...db.outbox.relay import relay
from ...engine import erasure
from ..runtime.db_connections import close_databases, with_reconnect
from ..runtime.logs import logger
from ..runtime.service import Backoff, Service
from ..runtime.threads import critical_thread
from .row_scheduler import RowScheduler

_EVERY = 1
# A child rechecks sent rows after any sign of a loss. This covers the times when it could not.
_RECHECK_EVERY = 60
_BACKLOG = 100


class OutboxRelay(Service):
    """Relays one database, so that a database that hangs holds up no other.

    A queue that has a backlog, or has just failed, is relayed on an extra thread. So are erasures.
    The same query reads the first ticks for a `scheduler`, so that an idle worker makes no other.
    """

    def __init__(
        self, queues: Sequence[str], alias: str, scheduler: RowScheduler | None = None
    ) -> None:
        backoff = Backoff(f"relay the outbox of the database {alias!r}", longest_pause=_EVERY)
        super().__init__(f"relay-{alias}", backoff)
        self._alias = alias
        self._scheduler = scheduler
        # Erasures are polled like one more queue.
        recheck_at = time.monotonic() + _RECHECK_EVERY
        self._recheck_at = dict.fromkeys([*queues, erasures.QUEUE], recheck_at)
        self._threads: dict[str, threading.Thread] = {}
        self._failures: dict[str, Exception] = {}

    def start(self, delay: float = 0) -> None:
        super().start(_EVERY)  # The children relay as they start.

    def run_once(self) -> float:
        try:
            with_reconnect(self._relay_queues)
        except Exception:
            self._recheck_at = dict.fromkeys(self._recheck_at, 0)
            raise
        failure = next(iter(self._failures.copy().values()), None)
        return self.backoff.failed(failure) if failure else _EVERY

    def _relay_queues(self) -> None:
        if not aliases.has_table(self._alias):
            close_databases()
            return
        now = time.monotonic()
        recheck_sent = {
            queue: now >= at or queue in self._failures
            for queue, at in self._recheck_at.items()
            if not self._is_busy(queue)
        }
        counts = self._poll(recheck_sent)
        if any(counts.values()):
            # Do this even while Redis is down, so that claim barriers check this outbox afterwards.
            aliases.mark_in_use(self._alias)
        for queue, count in counts.items():
            if recheck_sent[queue]:
                self._recheck_at[queue] = now + _RECHECK_EVERY
            if not count:
                self._failures.pop(queue, None)
            elif queue == erasures.QUEUE:
                self._threads[queue] = critical_thread(f"delayq-erase-{self._alias}", self._erase)
            elif count < _BACKLOG and queue not in self._failures:
                self._relay(queue, recheck_sent[queue])
            else:
                work = partial(self._relay_on_extra_thread, queue, recheck_sent[queue])
                self._threads[queue] = critical_thread(f"delayq-relay-{self._alias}-{queue}", work)

    def _poll(self, sent_too: dict[str, bool]) -> dict[str, int]:
        """Count each queue's rows, and tell the scheduler of the first ticks."""
        columns = [
            table.count_column(self._alias, queue, _BACKLOG, sent_too=is_all)
            for queue, is_all in sent_too.items()
        ]
        columns += self._scheduler.columns() if self._scheduler else []
        found = sql.fetch_columns(self._alias, columns)
        if self._scheduler:
            self._scheduler.on_first_ticks(found[len(sent_too) :])
        return dict(zip(sent_too, found, strict=False))

    def _is_busy(self, queue: str) -> bool:
        return queue in self._threads and self._threads[queue].is_alive()

    def _erase(self) -> None:
        started = time.monotonic()
        try:
            erasure.finish(self._alias)
        except Exception as error:
            self._failures[erasures.QUEUE] = error
        else:
            self._failures.pop(erasures.QUEUE, None)
        close_databases()
        # An erasure is repeated until its last job has ended, and must not keep a thread busy.
        self.closed.wait(time.monotonic() - started)

    def _relay_on_extra_thread(self, queue: str, recheck_sent: bool) -> None:
        started = time.monotonic()
        held_back = self._relay(queue, recheck_sent)
        close_databases()
        if held_back:
            # Rows that a full Redis holds back must not keep a thread busy for good.
            self.closed.wait(time.monotonic() - started)

    def _relay(self, queue: str, recheck_sent: bool) -> int:
        """Relay one queue, and return how many rows are still waiting."""
        try:
            relayed = relay(self._alias, queue, recheck_sent=recheck_sent)
        except Exception as error:
            self._failures[queue] = error
            return 0
        self._failures.pop(queue, None)
        if relayed.sent:
            logger.debug("Relayed %d operations to %s.", relayed.sent, queue)
        return relayed.held_back
