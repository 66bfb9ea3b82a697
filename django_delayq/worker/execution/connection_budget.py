"""Makes a job wait for a database connection, instead of taking one that the site needs.

The wait is inside Django's connect(), so a job that never queries pays nothing for it.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ...broker import Dependencies, get_server
from ...core.runtime_context import running_job, waiting_for_result
from ...db.sql import is_on_event_loop
from ...exceptions import BrokerError
from ..runtime.logs import logger
from . import connection_limits
from .attempt import Attempt
from .watchdog import Watchdog

_ASK_EVERY = 0.5
_ANSWER_LASTS = 1
_SCARCE_FOR = 60
# A job that waits in result() signals that several times a second. Each signal counts this long.
_AWAITS_FOR = 2
_WARN_AFTER = 1
_WARN_EVERY = 60

_Connect = Callable[[], Any]
_budgets: dict[str, "ConnectionBudget"] = {}


def budget_connections(watchdog: Watchdog) -> None:
    """Install the budgets in a child, before any job runs. They cover threads started later."""
    pool_sizes = connection_limits.widen_pools()
    create, pid = connections.create_connection, os.getpid()
    for database in connections.all():
        if database.vendor in ("postgresql", "mysql"):
            alias = database.alias
            _budgets[alias] = ConnectionBudget(alias, pool_sizes.get(alias), watchdog)

    def create_budgeted(alias: str) -> BaseDatabaseWrapper:
        database: Any = create(alias)
        if (budget := _budgets.get(alias)) is None:
            return database  # type: ignore[no-any-return]
        connect, close = database.get_new_connection, database.close

        def connect_in_turn(parameters: Any) -> Any:
            # The worker's own threads and a task's forks do not wait. Nor may the event loop, which
            # the jobs that hold the connections need in order to finish.
            attempt = watchdog.attempt_of(running_job.get()) if os.getpid() == pid else None
            if attempt is None or is_on_event_loop():
                return connect(parameters)
            return budget.connect(database, attempt, lambda: connect(parameters))

        def close_and_release() -> None:
            try:
                close()
            finally:
                if os.getpid() == pid:
                    budget.release(database)

        database.get_new_connection, database.close = connect_in_turn, close_and_release
        return database  # type: ignore[no-any-return]

    def on_result_wait(queue: str, token: str, **_: object) -> None:
        attempt = watchdog.attempt_of(running_job.get()) if os.getpid() == pid else None
        if attempt and any(map(is_scarce, _budgets)) and _has_connection(attempt):
            attempt.awaits_result_until = time.monotonic() + _AWAITS_FOR
            with suppress(BrokerError):
                Dependencies(get_server().breaker, queue).mark_needed(token, _AWAITS_FOR)

    connections.create_connection = create_budgeted  # type: ignore[method-assign]
    waiting_for_result.connect(on_result_wait, weak=False)


def connection_shortage() -> str:
    """The stall reason while jobs of this process wait for a connection, or an empty string."""
    for alias, budget in _budgets.items():
        if budget.is_short:
            return f"it is short of connections to the database {alias!r}"
    return ""


def is_scarce(alias: str) -> bool:
    """Whether jobs have lately had to wait, so that no thread should keep a connection."""
    return alias in _budgets and time.monotonic() < _budgets[alias].scarce_until


class ConnectionBudget:
    """Hands out connections to one database to this process's jobs, in order of arrival.

    The first job in line connects. If that exceeds the room that the server was last seen to have,
    the job queries the server's limits, and disconnects and waits if there is no room. If all the
    holders wait in result(), a job that they wait for skips the line.
    """

    def __init__(self, alias: str, pool_size: int | None, watchdog: Watchdog) -> None:
        self.scarce_until = -math.inf
        self._alias = alias
        self._pool_size = pool_size
        self._watchdog = watchdog
        self._lock = Lock()
        self._line: deque[Event] = deque()
        self._holders: WeakKeyDictionary[BaseDatabaseWrapper, Attempt] = WeakKeyDictionary()
        self._room = 1  # how many they may hold without asking, until `_room_until`
        self._room_until = self._ask_at = self._warn_at = -math.inf

    @property
    def is_short(self) -> bool:
        return bool(self._line) and time.monotonic() < self.scarce_until

    def connect(self, database: BaseDatabaseWrapper, attempt: Attempt, connect: _Connect) -> Any:
        turn, arrived = Event(), time.monotonic()
        try:
            self._join(turn)
            # A pool can block in the first try, so with one the timeout pauses from the start.
            connection = None if self._pool_size else self._try(database, attempt, connect, turn)
            if connection is not None:
                return connection
            with self._watchdog.paused(attempt):
                while (connection := self._try(database, attempt, connect, turn)) is None:
                    attempt.awaits_connection = bool(self._holders)
                    turn.wait(_ASK_EVERY / 2)
                    turn.clear()
                    if attempt.interruption:
                        # Cancelling an async job does not reach its thread.
                        raise attempt.interruption
                    self._warn_if_long(arrived)
            return connection
        except BaseException:
            self.release(database)
            raise
        finally:
            attempt.awaits_connection = False
            self._leave(turn)

    def release(self, database: BaseDatabaseWrapper) -> None:
        with self._lock:
            if self._holders.pop(database, None) and self._line:
                self._line[0].set()

    def holders(self) -> list[Attempt]:
        """The running attempts that hold a connection. An ended one leaves it to its thread."""
        with self._lock:
            return list(filter(self._watchdog.is_running, self._holders.values()))

    def _try(
        self, database: BaseDatabaseWrapper, attempt: Attempt, connect: _Connect, turn: Event
    ) -> Any:
        """A connection, or None if the job has to wait."""
        # Jobs that waited for a second connection could each hold what the other needs.
        if _has_connection(attempt):
            self._hold(database, attempt)
            return connect()
        # Check twice, since another needed job may have gone ahead while Redis was queried.
        is_needed = self._is_stuck() and _is_needed(attempt) and self._is_stuck()
        if not is_needed and self._line[0] is not turn:
            return None
        has_room = is_needed or len(self._holders) < self._known_room()
        if not has_room and not self._should_query_limits():
            self.scarce_until = time.monotonic() + _SCARCE_FOR
            return None

        self._hold(database, attempt)
        if has_room:
            self._leave(turn)
        try:
            connection = connect()
        except Exception as error:
            if not connection_limits.is_refusal(error):
                raise
            self._record_shortage(len(self._holders) - 1)
        else:
            if has_room or self._pool_size or self._may_keep(database, connection):
                return connection
            connection.close()
        self.release(database)
        self._join(turn, first=True)
        return None

    def _is_stuck(self) -> bool:
        """Whether every holder waits for another job's result."""
        holders, now = self.holders(), time.monotonic()
        return bool(holders) and all(now < holder.awaits_result_until for holder in holders)

    def _known_room(self) -> int:
        return self._room if time.monotonic() < self._room_until else self._pool_size or 1

    def _should_query_limits(self) -> bool:
        return time.monotonic() >= self._ask_at and not (self._pool_size and self.holders())

    def _may_keep(self, database: BaseDatabaseWrapper, connection: Any) -> bool:
        held = len(self._holders)
        allowance = connection_limits.allowance(database, connection, held)
        if allowance < held:
            self._record_shortage(max(allowance, 1))
            # However full the server is, one job may always run.
            return len(self.holders()) <= 1
        # Grow in small steps, since other processes may be growing into the same room.
        self._room = held + (allowance - held) // 8
        self._room_until = time.monotonic() + _ANSWER_LASTS
        return True

    def _record_shortage(self, room: int) -> None:
        now = time.monotonic()
        self._room, self._room_until = room, now + _ANSWER_LASTS
        self._ask_at, self.scarce_until = now + _ASK_EVERY, now + _SCARCE_FOR

    def _hold(self, database: BaseDatabaseWrapper, attempt: Attempt) -> None:
        with self._lock:
            self._holders[database] = attempt

    def _join(self, turn: Event, *, first: bool = False) -> None:
        with self._lock:
            if turn not in self._line:
                self._line.insert(0 if first else len(self._line), turn)

    def _leave(self, turn: Event) -> None:
        with self._lock, suppress(ValueError):
            self._line.remove(turn)
            if self._line:
                self._line[0].set()

    def _warn_if_long(self, arrived: float) -> None:
        now = time.monotonic()
        if now >= max(arrived + _WARN_AFTER, self._warn_at):
            self._warn_at = now + _WARN_EVERY
            logger.warning(
                "Jobs are waiting for a connection to the database %r, since %s. In this process "
                "%d wait and %d have one. Waiting spends neither retries nor timeouts.",
                self._alias,
                "its pool has none free" if self._pool_size else "its server has few left",
                len(self._line),
                len(self._holders),
            )


def _has_connection(attempt: Attempt) -> bool:
    return any(attempt in budget.holders() for budget in _budgets.values())


def _is_needed(attempt: Attempt) -> bool:
    with suppress(BrokerError):
        return Dependencies(get_server().breaker, attempt.job.queue).is_needed(attempt.job.token)
    return False
