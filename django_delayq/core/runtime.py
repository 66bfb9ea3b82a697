"""Everything that the package does differently under the test helpers and in eager mode.

Read it as `runtime.current` at each use. It is a global and no context variable, so that every
thread of the process sees the same one.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from django.db.backends.base.base import BaseDatabaseWrapper

from .conf import Config, get_config
from .job import Report
from .time_values import Duration


class InCallerWorker(Protocol):  # eager mode's worker
    def sending(self, job_ids: Iterable[str]) -> AbstractContextManager[None]: ...

    def run_due(self) -> None: ...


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
    held_progress: dict[str, Report] | None = None
    # Called with a job's id, the timeout and the time so far before `result()` sleeps. May raise.
    on_result_wait: Callable[[str, Duration | None, float], None] = lambda *arguments: None
    # Called with a description of each point at which a workflow's run could crash. May raise.
    on_boundary: Callable[[str], None] = lambda description: None
    # Runs the due jobs in the caller, while DELAYQ["EAGER"] is on.
    eager_worker: InCallerWorker | None = None
    # The `Server` that `broker.get_server` has made for this runtime.
    server: Any = field(default=None, init=False)


current = Runtime()
# The default runtime, and then those that `use` has put in force.
_stack = [current]
_NOTHING = nullcontext()


def set_default(runtime: Runtime) -> None:
    """Replace the runtime that is in force outside any `use`."""
    global current
    _stack[0] = runtime
    current = _stack[-1]


@contextmanager
def use(runtime: Runtime) -> Iterator[None]:
    """Put a runtime in force for the whole process until the block ends."""
    global current
    _stack.append(current := runtime)
    try:
        yield
    finally:
        _stack.pop()
        current = _stack[-1]


def eager_worker() -> InCallerWorker | None:
    worker = current.eager_worker
    return worker if worker and get_config().eager else None


def sending(job_ids: Iterable[str] = ()) -> AbstractContextManager[None]:
    """Marks a block that may make jobs due. Eager mode runs them after the outermost such block."""
    worker = eager_worker()
    return worker.sending(job_ids) if worker else _NOTHING
