"""Waiting for a condition, so that no test sleeps for a guessed time."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None],
    timeout: float = 15,
    message: str | Callable[[], str] | None = None,
) -> T:
    """Return the first true value of `condition`, or fail after `timeout` seconds.

    A callable `message` is called on failure, so it can quote a log as it stands by then.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() >= deadline:
            explanation = (message() if callable(message) else message) or _describe(condition)
            raise AssertionError(f"Still {value!r} after {timeout:g} s: {explanation}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def _describe(condition: Callable[[], object]) -> str:
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
