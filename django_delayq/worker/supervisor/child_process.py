"""The supervisor's handle on one child process: starts it, stops it and enforces its limits."""

import itertools
import math
import os
import signal
import time
from contextlib import suppress
from multiprocessing import resource_tracker
from typing import NamedTuple

from ...core.conf import get_config
from ...core.worker_names import owner_name
from ..process.recycling import log_retirement
from ..runtime.config import STOP_SIGNALS, WorkerConfig
from ..runtime.logs import abandon_closed_output, logger
from ..runtime.project import Project
from ..runtime.shared_state import KILL_AFTER, AttemptStatus, Phase, SharedState
from . import spawn
from .freezes import FreezeDetector
from .liveness import ChildLiveness

# How long an interrupted task gets for its `finally` blocks before its process is killed.
TIMEOUT_MARGIN = 3
SHUTDOWN_MARGIN = 1

_numbers = itertools.count(1)


class ChildExit(NamedTuple):
    """What is known of a child that has ended."""

    owner: str
    how: str
    killed_on_purpose: bool
    attempts: dict[str, AttemptStatus]
    offenders: frozenset[str]  # the claims that were past their timeout
    was_frozen: bool
    at: float
    clock_offset: float


class ChildProcess:
    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.is_retiring = False
        self.shared = SharedState(config.capacity)
        self._kill_at = math.inf
        self._killed = False
        self._kept_slot = False
        self._is_frozen = False
        self._offenders: frozenset[str] = frozenset()

        number = next(_numbers)
        theirs, self._lifeline = spawn.context.Pipe(duplex=False)
        project = Project.of_this_process(config.is_command)
        self._process = spawn.context.Process(
            target=spawn.child_main, args=(config, number, self.shared, theirs, project)
        )
        # The child inherits the mask, so a stop signal waits until it has a handler. Starting
        # multiprocessing's helper process would lift the mask, so that comes first.
        resource_tracker.ensure_running()
        abandon_closed_output()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            project.start(self._process)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        assert self._process.pid is not None
        self.pid, self.sentinel = self._process.pid, self._process.sentinel
        self.owner = owner_name(config.name, self.pid, number)
        self.liveness = ChildLiveness(self.pid, self.shared)
        self._freezes = FreezeDetector(self.pid, self.shared)

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    @property
    def has_booted(self) -> bool:
        return self.shared.phase is not Phase.BOOTING

    @property
    def has_finished_burst(self) -> bool:
        return self.shared.phase is Phase.BURST_DONE

    @property
    def is_leaving(self) -> bool:
        return self._kill_at < math.inf

    def notice_retirement(self) -> bool:
        """Return True, once, when the child has passed a recycling limit."""
        if self.is_retiring or (retirement := self.shared.retirement) is None:
            return False
        self.is_retiring = True
        log_retirement(self.pid, self.config, retirement)
        return True

    def ask_to_stop(self) -> None:
        if not self.is_leaving:
            self._kill_at = time.monotonic() + self.config.grace + SHUTDOWN_MARGIN
            if self.shared.phase < Phase.LEAVING:
                self._process.terminate()

    def kill(self) -> None:
        self._offenders = self._offenders or _past(self.shared.attempts(), time.monotonic())
        self._killed = True
        self._kill_group()
        self._process.kill()

    def enforce_limits(self) -> bool:
        """Stop or kill an overdue child. True, once, if a task ignores an interruption."""
        now = self.shared.last_supervised.value = time.monotonic()
        attempts = self.shared.attempts()
        stuck = _past(attempts, now - TIMEOUT_MARGIN)
        found = bool(stuck and not self._offenders)
        if found:
            # Whatever runs late from here on may only be waiting for the offender's GIL.
            self._offenders = _past(attempts, now)
        if stuck or self.shared.phase >= Phase.LEAVING:
            self.ask_to_stop()
        # The child's watchdog cannot act while a task holds the GIL.
        overdue = now - get_config().lease * KILL_AFTER
        self._kept_slot |= any(status.confirmed <= overdue for status in attempts.values())
        self._is_frozen |= self._freezes.is_frozen(attempts.values(), now) and bool(stuck)
        # The grace period is for the other jobs, so it ends once none of them can finish.
        is_hopeless = self._is_frozen or (stuck and len(stuck) == len(attempts))
        if self._kept_slot or now >= self._kill_at or is_hopeless:
            self.kill()
        return found

    def reap(self) -> ChildExit:
        """Clean up after the process, which has ended."""
        code = self.exit_code or 0
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        if self._kept_slot or self.shared.phase is Phase.KILLED:
            self._killed = True
            logger.warning(
                "Process %d was killed, because a job did not stop while its lease on a "
                "concurrency slot ran out.",
                self.pid,
            )
        self._kill_group()
        self._lifeline.close()
        self._process.close()
        attempts, now = self.shared.attempts(), time.monotonic()
        offset = self.shared.clock_offset.value
        return ChildExit(
            self.owner, how, self._killed, attempts, self._offenders, self._is_frozen, now, offset
        )

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def _past(attempts: dict[str, AttemptStatus], moment: float) -> frozenset[str]:
    return frozenset(
        claim for claim, status in attempts.items() if status.deadline and status.deadline <= moment
    )


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
