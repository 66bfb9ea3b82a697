"""Everything that the package does differently under the test helpers, as one object.

Read it as `runtime.current` at each use. It is a global and no context variable, so that every
thread of the process sees the same one.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from .conf import Config
from .job import Progress, StoredJob
from .time_values import Duration


@dataclass(slots=True)
class Runtime:
    """The defaults are production's."""

    # Makes the broker's `Server`, instead of connecting to the Redis that the settings name.
    make_server: Callable[[Config], Any] | None = None
    # The only databases that may be used, if not all. The others count as having no outbox.
    databases: Collection[str] | None = None
    # Whether to send operations as if a TestCase's enclosing transaction were not there.
    ignores_test_transaction: bool = False
    # Returns the connections that a helper thread must borrow to see the test's uncommitted rows.
    shared_connections: Callable[[], list[BaseDatabaseWrapper]] = list
    # If set, collects progress reports for `progress.send_held`, and no thread sends them.
    held_progress: dict[str, tuple[StoredJob, Progress]] | None = None
    # Called with a job's id and the timeout before `result()` starts to wait. It may raise.
    on_result_wait: Callable[[str, Duration | None], None] = lambda job_id, timeout: None
    # The `Server` that `broker.get_server` has made for this runtime.
    server: Any = field(default=None, init=False)


current = Runtime()


@contextmanager
def use(runtime: Runtime) -> Iterator[None]:
    """Put a runtime in force for the whole process until the block ends."""
    global current
    previous, current = current, runtime
    try:
        yield
    finally:
        current = previous
