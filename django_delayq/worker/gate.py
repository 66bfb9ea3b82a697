"""Holds a child's claims back until Redis has heard all that the database knows.

A timer that fell due during an outage may have a cancel waiting in the outbox, or one that Redis
had and lost.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .. import pairing, ticking
from ..audit import checkpoints, installations, losses, pauses, starts
from ..broker import (
    STALL_SECONDS,
    Argument,
    Clearance,
    Position,
    Server,
    Verdict,
    compare,
    find_damage,
)
from ..exceptions import BrokerError
from ..outbox import databases
from ..outbox.relay import relay
from ..terms import Limits
from ..wording import database_trouble, lacks_table
from .backlog import Backlog
from .databases import close_databases
from .logs import logger
from .plan import Plan

_WAIT_FOR_DATABASE = 3
_WAIT_FOR_MENDING = 30
_PAUSE = 0.05


@dataclass(slots=True)
class Request:
    """`passed` is None until it is decided, and False if Redis failed or it is out of date."""

    queue: str
    clearance: Clearance
    made: float = field(default_factory=time.monotonic)
    passed: bool | None = None


class Gate:
    """The work is on a thread of its own, since a database can hang for any length of time."""

    def __init__(self, plan: Plan, server: Server, wake: Callable[[], object]) -> None:
        self._server = server
        self._wake = wake
        self._plan = plan
        self._requests = Backlog("delayq-gate")
        self._last_progress = 0.0
        self._was_held_up = False
        self._stuck_at: dict[str, Position] = {}

    def ask(self, queue: str, clearance: Clearance) -> Request:
        request = Request(queue, clearance)
        self._requests.add(partial(self._decide, request))
        return request

    def is_decided(self, request: Request) -> bool:
        silence = time.monotonic() - max(request.made, self._last_progress)
        if request.passed is None and silence > 2 * _WAIT_FOR_DATABASE:
            _pass_anyway(request, "The database does not answer.")
        return request.passed is not None

    def run(self, name: str, queue: str, *arguments: Argument) -> Any:
        """Runs the thread's scripts, so that waiting for Redis is not held against the database."""
        self._last_progress, asked = math.inf, time.monotonic()
        try:
            return self._server.run(name, queue, *arguments)
        finally:
            self._last_progress = time.monotonic()
            self._was_held_up |= self._last_progress - asked > STALL_SECONDS

    def _decide(self, request: Request) -> None:
        mending, answered = _Mending(request.queue), request.made
        while request.passed is None:
            try:
                self._was_held_up = False
                if self._catch_up(request.queue):
                    # While Redis kept this look waiting, callers may have turned to the outbox.
                    if not self._was_held_up:
                        request.passed = True
                elif self._is_stuck(request.queue, mending):
                    _pass_anyway(request, "Redis's lost writes are not being put back.")
                answered = time.monotonic()
            except BrokerError as error:
                logger.debug("Cannot relay the outbox to %s yet. %s", request.queue, error)
                time.sleep(_PAUSE)
                request.passed = False
            except Exception as error:
                close_databases()
                if lacks_table(error) or time.monotonic() - answered >= _WAIT_FOR_DATABASE:
                    _pass_anyway(request, database_trouble(error))
            if request.passed is None:
                time.sleep(_PAUSE)
        self._wake()
        close_databases()

    def _is_stuck(self, queue: str, mending: "_Mending") -> bool:
        """A later request does not wait all over again for a checkpoint that has not moved."""
        position = checkpoints.read(queue).position
        if mending.is_stuck():
            self._stuck_at[queue] = position
        return self._stuck_at.get(queue) == position

    def _catch_up(self, queue: str) -> bool:
        """An outbox that can be read is relayed, even if another database fails."""
        failures: list[Exception] = []
        with _noting(failures):
            pairing.require()
            if not self._is_mended(queue):
                return False
        with _noting(failures):
            pauses.repeat(
                queue, any_epoch=self._server.config.auto_restore is not False, runner=self
            )
        with _noting(failures):
            ticking.restore_watermarks(queue, self)
        with _noting(failures):
            starts.recount(queue, Limits(queue)(), self)
        if self._plan.burst:
            # A worker that stays has a thread for each database.
            databases.discover()
        for alias in databases.in_use():
            with _noting(failures):
                if databases.has_table(alias):
                    relay(alias, queue, thorough=True, runner=self)
        if failures:
            raise failures[0]
        # An auditor may just have stored events from before a setback, and deleted their rows.
        return self._is_mended(queue)

    def _is_mended(self, queue: str) -> bool:
        standing = checkpoints.read(queue)
        if find_damage(self, queue):
            return False
        if not standing.exists:
            return True
        lineage = compare(self, queue, standing.position)
        if standing.is_mending:
            return False
        if self._plan.burst and installations.restores_unasked():
            return lineage.verdict is Verdict.SOUND and not standing.has_lost_jobs
        # A Redis that was emptied holds no job that the records could overrule.
        return lineage.verdict is Verdict.SOUND or lineage.is_fresh_start


class _Mending:
    """Watches the count of lost jobs, since putting a million back takes minutes."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._left: int | None = None
        self._look_at = -math.inf

    def is_stuck(self) -> bool:
        if time.monotonic() < self._look_at:
            return False
        before, self._left = self._left, losses.count_notes(self._queue)
        self._look_at = time.monotonic() + _WAIT_FOR_MENDING
        return self._left == before


@contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokerError:
        raise
    except Exception as error:
        failures.append(error)


def _pass_anyway(request: Request, trouble: str) -> None:
    if request.passed is None:
        request.passed = True
        logger.warning(
            "Claiming from %s without a look at the outbox, so a job may start although its cancel "
            "or move is committed. %s",
            request.queue,
            trouble,
        )
