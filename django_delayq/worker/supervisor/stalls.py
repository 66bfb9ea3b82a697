"""What keeps a worker from claiming jobs, for its log and for the admin."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..runtime.config import STALL_AFTER
from ..runtime.logs import logger
from .child_process import ChildProcess

_RETIRING = "No process can start until a retiring one has finished its jobs."


class Stall(NamedTuple):
    text: str = ""  # empty if nothing keeps a process from claiming
    is_partial: bool = False  # another process goes on claiming
    queue: str = ""  # the only queue that it concerns, if it does not concern them all

    def spares(self, queue: str) -> bool:
        """Whether the worker goes on claiming the queue's jobs in spite of this stall."""
        return self.is_partial or self.queue not in ("", queue)


class Stalls:
    def __init__(self) -> None:
        self._no_process = ""
        self._failing_since = self._retiring_since = math.inf
        self._logged: dict[int, str] = {}  # by pid

    @property
    def failing_for(self) -> float:
        """How long starts have been failing while no process serves."""
        return time.monotonic() - self._failing_since

    def record_failed_start(self, problem: str) -> None:
        self._no_process = problem
        self._failing_since = min(self._failing_since, time.monotonic())

    def record_retiring(self, *, are_all: bool) -> None:
        """Record whether retiring processes leave no room for one that claims."""
        now = time.monotonic()
        self._retiring_since = min(self._retiring_since, now) if are_all else math.inf
        if now - self._retiring_since > STALL_AFTER and self._no_process != _RETIRING:
            self._no_process = _RETIRING
            logger.warning("%s", _RETIRING)

    def record_serving(self) -> None:
        self._no_process, self._failing_since = "", math.inf

    def describe(self, children: Sequence[ChildProcess]) -> Stall:
        """Describe the first stall. Any thread may call this."""
        causes = _causes(children)
        is_partial = any(_takes_jobs(child) and child.pid not in causes for child in children)
        for child in children:
            if cause := causes.get(child.pid):
                text = f"Process {child.pid} keeps jobs waiting, because {cause}."
                reported = child.shared.stall_reason
                return Stall(text, is_partial, reported.queue if reported.cause == cause else "")
        return Stall(self._no_process)

    def log(self, children: Iterable[ChildProcess]) -> None:
        before, self._logged = self._logged, _causes(children)
        for child in children:
            if (cause := self._logged.get(child.pid)) == before.get(child.pid):
                continue
            if cause:
                logger.warning("Process %d keeps jobs waiting, because %s.", child.pid, cause)
            elif not child.is_leaving:
                logger.info("Process %d is no longer held up.", child.pid)


def _takes_jobs(child: ChildProcess) -> bool:
    return not (child.is_retiring or child.is_leaving or child.config.isolated)


def _causes(children: Iterable[ChildProcess]) -> dict[int, str]:
    staying = (child for child in children if not child.is_leaving)
    return {child.pid: cause for child in staying if (cause := child.liveness.stall())}
