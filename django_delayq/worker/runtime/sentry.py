"""Completes the event that Sentry's logging integration makes of the log line about a job.

`exc_info` on the record would do that too, but would send the arguments in each frame and the
unmasked message along, there and to every other handler. The SDK is used only where the project
has imported it.
"""

import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from types import FrameType
from typing import Any

from ...core.job import Settlement
from ...core.redaction.errors import Redactor

_TAGS = "job_id", "task", "queue"
_MOST_ERRORS = 10
_MOST_FRAMES = 100
_LINES_AROUND = 3

Event = dict[str, Any]


def _sdk() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    # Version 1 of the SDK has no isolation scopes, and so gets the plain log line.
    return sdk if hasattr(sdk, "isolation_scope") else None


def describing(
    fields: Mapping[str, object], settlement: Settlement | None = None
) -> Callable[[Callable[[], None]], None]:
    """Return a wrapper for the logger's `through=`, which adds the job's details to the event.

    It is a closure, since the SDK may send the repr of each variable on the log thread's stack.
    """

    def complete(event: Event, hint: object) -> Event:
        if settlement and settlement.error is not None and settlement.cause is not None:
            redactor = Redactor(settlement.job, settlement.arguments)
            # Sentry names the issue after the last error, which for a group is the deciding member.
            seen: set[int] = set()
            related = chain(_chain(settlement.cause, seen), _chain(settlement.error, seen))
            errors = list(islice(related, _MOST_ERRORS))
            event["exception"] = {"values": [_exception(e, redactor) for e in reversed(errors)]}
        # The SDK would add this thread's variables, which on a job's thread hold its arguments.
        event["threads"] = {"values": []}
        # By default Sentry groups by the stack, which tasks may share, or by the log template.
        cause = fields["error_type"] or fields["outcome"]
        event["fingerprint"] = ["django-delayq", fields["task"], cause]
        event["transaction"] = fields["task"]
        event.setdefault("tags", {}).update({name: fields[name] for name in _TAGS})
        return event

    def through(handle: Callable[[], None]) -> None:
        if (sdk := _sdk()) is None:
            return handle()
        with sdk.isolation_scope() as scope:
            # This thread's breadcrumbs are log lines about other jobs.
            scope.clear_breadcrumbs()
            scope.add_event_processor(complete)
            return handle()

    return through


def flush(timeout: float) -> None:
    """Send pending events. The SDK's own exit hook may never run if a task has left a thread."""
    if sdk := _sdk():
        sdk.flush(timeout)


def _chain(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """The error, and then those that led to it."""
    if id(error) in seen:
        return
    seen.add(id(error))
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _chain(member, seen)
    earlier = error.__cause__ if error.__suppress_context__ else error.__context__
    if earlier is not None:
        yield from _chain(earlier, seen)


def _exception(error: BaseException, redactor: Redactor) -> Event:
    cls = type(error)
    exception: Event = {
        "type": cls.__qualname__,
        "module": None if cls.__module__ == "builtins" else cls.__module__,
        "value": redactor.message(error),
        "mechanism": {"type": "django-delayq", "handled": False},
    }
    if places := list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]:
        exception["stacktrace"] = {"frames": [_frame(*place, redactor) for place in places]}
    return exception


def _frame(frame: FrameType, number: int | None, redactor: Redactor) -> Event:
    path = frame.f_code.co_filename
    described: Event = {
        "abs_path": path,
        "filename": path,
        "module": frame.f_globals.get("__name__"),
        "function": frame.f_code.co_name,
        "lineno": number,
    }
    lines = linecache.getlines(path)
    if number and number <= len(lines):
        first = max(0, number - 1 - _LINES_AROUND)
        shown = [redactor.source(line.rstrip()) for line in lines[first : number + _LINES_AROUND]]
        at = number - 1 - first
        described.update(
            pre_context=shown[:at], context_line=shown[at], post_context=shown[at + 1 :]
        )
    return described
