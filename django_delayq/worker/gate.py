"""Holds a child's claims back until Redis has heard all that the database knows.

A timer that fell due during an outage may have a cancel waiting in the outbox, or one that Redis
had and lost.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..audit import checkpoints
from ..broker import Argument, Clearance, Server, Verdict, compare
from ..exceptions import BrokerError
from ..outbox import databases
from ..outbox.relay import relay
from ..wording import database_trouble, lacks_table
from .backlog import Backlog
from .databases import close_databases
from .logs import logger
from .plan import Plan

_WAIT_FOR_DATABASE = 3
_WAIT_FOR_MENDING = 60
_PAUSE = 0.05


@dataclass(slots=True)
class Request:
    """`passed` is None until it is decided, and False if Redis failed meanwhile."""

    queue: str
    clearance: Clearance
    made: float = field(default_factory=time.monotonic)
    passed: bool | None = None


class Gate:
    """The work is on a thread of its own, since a database can hang for any length of time."""

    def __init__(self, plan: Plan, server: Server, wake: Callable[[], object]) -> None:
        self._server = server
        self._wake = wake
        self._awaits_restore = plan.burst and server.config.auto_restore
        self._requests = Backlog("delayq-gate")
        self._last_progress = 0.0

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
        self._last_progress = math.inf
        try:
            return self._server.run(name, queue, *arguments)
        finally:
            self._last_progress = time.monotonic()

    def _decide(self, request: Request) -> None:
        while request.passed is None:
            trouble, patience = "Redis's lost writes are still being put back.", _WAIT_FOR_MENDING
            try:
                if self._catch_up(request.queue):
                    request.passed = True
                    break
            except BrokerError as error:
                logger.debug("Cannot relay the outbox to %s yet. %s", request.queue, error)
                time.sleep(_PAUSE)
                request.passed = False
                break
            except Exception as error:
                trouble, patience = database_trouble(error), _WAIT_FOR_DATABASE
                patience = 0 if lacks_table(error) else patience
                close_databases()
            if time.monotonic() - request.made >= patience:
                _pass_anyway(request, trouble)
            else:
                time.sleep(_PAUSE)
        self._wake()
        close_databases()

    def _catch_up(self, queue: str) -> bool:
        """An outbox that can be read is relayed, even if another database fails."""
        failure = None
        try:
            if not self._is_mended(queue):
                return False
        except BrokerError:
            raise
        except Exception as error:
            failure = error
        for alias in databases.with_outbox():
            try:
                if databases.has_table(alias):
                    relay(alias, queue, thorough=True, runner=self)
            except BrokerError:
                raise
            except Exception as error:
                failure = error
        if failure:
            raise failure
        return True

    def _is_mended(self, queue: str) -> bool:
        standing = checkpoints.read(queue)
        if not standing.exists:
            return True
        return (
            compare(self, queue, standing.position).verdict is Verdict.SOUND
            and not standing.is_mending
            and not (self._awaits_restore and standing.has_lost_jobs)
        )


def _pass_anyway(request: Request, trouble: str) -> None:
    if request.passed is None:
        request.passed = True
        logger.warning(
            "Claiming from %s without a look at the outbox, so a job may start although its cancel "
            "or move is committed. %s",
            request.queue,
            trouble,
        )
