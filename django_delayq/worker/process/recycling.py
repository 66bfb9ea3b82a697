"""Retires a child that has reached `--max-jobs` or `--max-memory`, or has a leftover event loop."""

import ctypes
import math
import os
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress

from ..execution.executor import Executor
from ..runtime.config import WorkerConfig
from ..runtime.logs import logger
from ..runtime.shared_state import Retirement, SharedState

_MEASURE_EVERY = 0.01
_PROC_PIDTASKINFO = 4
MB = 1024 * 1024


class RecyclingLimits:
    """Tracks what a child may still do before it retires. Not thread-safe."""

    def __init__(
        self, config: WorkerConfig, shared: SharedState, executors: Sequence[Executor]
    ) -> None:
        self.taken = 0  # jobs given to an executor and not taken back
        self.is_due = False
        self._shared = shared
        self._executors = executors
        self._max_jobs = config.max_jobs or sys.maxsize
        self._max_size = (config.max_memory or math.inf) * MB
        self._fresh_size = resident_size() if config.max_memory else 0
        self._measure_at = 0.0 if config.max_memory else math.inf

    @property
    def jobs_left(self) -> int:
        return 0 if self.is_due else self._max_jobs - self.taken

    def review(self, now: float) -> None:
        if self.is_due:
            return
        # A job that waits for its turn may yet be handed back, and would then not count.
        if self.taken >= self._max_jobs and not self._any_waiting():
            self._retire(Retirement(size=0, fresh_size=self._fresh_size))
        # Wait for one finished job, or too low a limit would replace children and run nothing.
        elif now >= self._measure_at and self._any_finished():
            self._measure_at = now + _MEASURE_EVERY
            if (size := resident_size()) > self._max_size:
                self._retire(Retirement(size, self._fresh_size))

    def retire_for_running_loop(self) -> None:
        """End the process, and with it whatever the loop drives, such as Playwright's browser."""
        if not self.is_due:
            self._retire(Retirement(0, self._fresh_size, has_loop_running=True))

    def _any_waiting(self) -> bool:
        return any(executor.waiting_since() is not None for executor in self._executors)

    def _any_finished(self) -> bool:
        return self.taken > sum(executor.load for executor in self._executors)

    def _retire(self, retirement: Retirement) -> None:
        self.is_due = True
        self._shared.retire(retirement)


def log_retirement(pid: int, config: WorkerConfig, retirement: Retirement) -> None:
    size, fresh_size = retirement.size / MB, retirement.fresh_size / MB
    if retirement.has_loop_running:
        logger.info("Process %d is recycled: a task has left an event loop running.", pid)
    elif not size:
        logger.info("Process %d is recycled: it has reached --max-jobs %d.", pid, config.max_jobs)
    elif fresh_size <= (config.max_memory or 0):
        message = "Process %d is recycled: it holds %.0f MB, over --max-memory %d."
        logger.info(message, pid, size, config.max_memory)
    else:
        logger.warning(
            "Process %d is recycled: it held %.0f MB before its first job, over --max-memory %d. "
            "Raise the limit, or every process is replaced as soon as it has finished a job.",
            pid,
            fresh_size,
            config.max_memory,
        )


def resident_size() -> int:
    """This process's resident bytes or, where those cannot be read, their peak so far."""
    if sys.platform == "darwin":
        # struct proc_taskinfo has 96 bytes, and starts with the virtual and the resident size.
        info = (ctypes.c_uint64 * 12)()
        size = ctypes.sizeof(info)
        read = ctypes.CDLL(None).proc_pidinfo
        if read(os.getpid(), _PROC_PIDTASKINFO, ctypes.c_uint64(0), info, size) == size:
            return int(info[1])
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as statm:
        return int(statm.read(256).split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
