"""Looks into each outbox once a second, and sends what its callers could not."""

import threading
import time
from collections.abc import Sequence

from django.db import Error, reset_queries

from ..exceptions import BrokerError
from ..outbox import databases, table
from ..outbox.relay import relay
from ..wording import database_trouble
from .databases import close_databases
from .fatal import vital_thread
from .logs import logger
from .outage import Outage

_EVERY = 1
# A child makes a thorough round after any sign of a loss. This is for when it could not.
_THOROUGH_EVERY = 60


class Relayer:
    """One thread per database, so that one which hangs holds up no other."""

    def __init__(self, queues: Sequence[str], alias: str) -> None:
        self._queues = queues
        self._alias = alias
        self._outage = Outage(f"relay the outbox of the database {alias!r}", longest_pause=_EVERY)
        self._closed = threading.Event()
        vital_thread(f"delayq-relay-{alias}", self._run)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        pause, thorough_at = float(_EVERY), time.monotonic() + _THOROUGH_EVERY
        while not self._closed.wait(pause):
            started = time.monotonic()
            thorough = started >= thorough_at or bool(self._outage.seconds)
            try:
                held_back = self._round_on_any_connection(thorough)
            except BrokerError as error:
                pause = self._outage.failed(error)
            except Exception as error:
                close_databases()
                pause = self._outage.failed(database_trouble(error))
            else:
                self._outage.over()
                thorough_at = started + _THOROUGH_EVERY if thorough else thorough_at
                # Rows that a full Redis holds back must not keep this thread busy for good.
                pause = max(_EVERY, time.monotonic() - started) if held_back else _EVERY
            reset_queries()
        close_databases()

    def _round_on_any_connection(self, thorough: bool) -> int:
        try:
            return self._round(thorough)
        except Error:
            # The database may only have dropped this connection while it was idle.
            close_databases()
            return self._round(thorough)

    def _round(self, thorough: bool) -> int:
        """Returns how many rows are still waiting."""
        if not databases.has_table(self._alias):
            close_databases()
            return 0
        waiting = (table.all_queues if thorough else table.unsent_queues)(self._alias)
        if waiting:
            # Even while Redis is down, so that the gates look here when it is back.
            databases.note_use(self._alias)
        held_back, failure = 0, None
        for queue in waiting.intersection(self._queues):
            try:
                relayed = relay(self._alias, queue, thorough=thorough)
            except BrokerError as error:
                failure = error
                continue
            held_back += relayed.held_back
            if relayed.sent:
                logger.debug("Relayed %d operations to %s.", relayed.sent, queue)
        if failure:
            raise failure
        return held_back
