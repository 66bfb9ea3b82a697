"""A worker's options from the command line, and the constants that its processes share."""

import math
import signal
from dataclasses import dataclass, field

from ...core import worker_names

# The most jobs that a process holds beyond those it can run.
MAX_PREFETCH = 256
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# How long a wait for Redis, the database or a project's import may last before it counts as stuck.
# No timeout covers a DNS lookup, and an outage must not get workers restarted.
LONG_WAIT = 300
# A shorter wait is not worth a log line or a warning in the admin.
STALL_AFTER = 5


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    queues: tuple[str, ...]
    processes: int
    threads: int
    coroutines: int
    grace: float
    burst: bool
    verbosity: int
    max_jobs: int | None = None
    max_memory: int | None = None  # in MB
    stop_at: float = math.inf  # by time.monotonic()
    is_command: bool = False  # the process was started with runqueue on its command line
    isolated: bool = False  # runs poison jobs, suspected of killing their process, one at a time
    # By Redis's clock, in seconds. With a short interval, a burst would otherwise never end.
    ticks_until: float = math.inf
    name: str = field(default_factory=worker_names.new_name)

    @property
    def capacity(self) -> int:
        """How many jobs a process can hold: running, prefetched, and finished but not settled."""
        return self.threads + self.coroutines + 2 * MAX_PREFETCH


class WorkerError(Exception):
    """The worker cannot go on. The message is for the person who started it."""


def require_posix() -> None:
    """Refuse a system that cannot run workers. Call this before importing `worker.supervisor`."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise WorkerError(
            "Workers need a POSIX system, such as Linux or macOS. On Windows, run them in WSL or "
            'in a container, or set DELAYQ["EAGER"] = True for development.'
        ) from None
