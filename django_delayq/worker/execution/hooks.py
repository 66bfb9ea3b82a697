"""Restores the context that a job carries, such as its language, around an attempt."""

import functools
from contextlib import ExitStack
from contextvars import ContextVar
from types import TracebackType

from ...core import hooks
from ...exceptions import Suspended
from ..runtime.logs import logger
from .attempt import Attempt
from .forks import exit_if_fork

# For the package's own hooks, which need more than `current_job()` provides.
hooked_attempt: ContextVar[Attempt] = ContextVar("delayq_hooked_attempt")


def needs_hooks(attempt: Attempt) -> bool:
    return bool(attempt.context or hooks.listed_hooks())


def hooks_may_block() -> bool:
    listed = hooks.listed_hooks()
    return bool(listed) and not all(hook.async_safe for hook in listed)


class HookScope:
    """Enters the context hooks. A generator would add frames of its own to the task's traceback."""

    __slots__ = ("_attempt", "_stack")

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def __enter__(self) -> None:
        # An inline step has its run's context already, and a second restore() could end that.
        is_inline = self._attempt.is_inline
        values = {} if is_inline else dict(self._attempt.context)
        with ExitStack() as stack:
            stack.callback(hooked_attempt.reset, hooked_attempt.set(self._attempt))
            for hook in hooks.all_hooks():
                value = values.pop(hook.name, None)
                hooks.enter(stack, hook, hook.wrap_step() if is_inline else hook.restore(value))
            for name in values:
                _warn_of_missing_hook(name)
            self._stack = stack.pop_all()

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # A process that the task has forked shares the hooks' connections, and must not reset them.
        exit_if_fork(error)
        if error is None:
            self._stack.close()
        elif isinstance(error := self._attempt.true_error(error), Suspended):
            # A hook would report a workflow's wait as an error.
            self._attempt.suspension = error
            self._stack.close()
        else:
            self._stack.__exit__(type(error), error.with_traceback(trace), trace)


@functools.lru_cache(100)
def _warn_of_missing_hook(name: str) -> None:
    logger.warning(
        'Jobs carry the context %r, but no hook in DELAYQ["CONTEXT"] has that name. '
        "They run without it.",
        name,
    )


def flush_hooks() -> None:
    for hook in hooks.listed_hooks():
        try:
            hook.flush()
        except Exception as error:
            logger.warning("The flush() of the hook %r raised %s.", hook.name, type(error).__name__)
