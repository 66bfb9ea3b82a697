"""Handles Ctrl-C in subcommands that work in batches."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.core.management.base import CommandError

# What a shell reports for a command that Ctrl-C has ended.
_SIGINT_EXIT_STATUS = 128 + signal.SIGINT


@contextmanager
def resumable(so_far: Callable[[], str], *, is_repeatable: bool = True) -> Iterator[None]:
    """Turns Ctrl-C into an error that says what was done and how to continue."""
    try:
        yield
    except KeyboardInterrupt:
        how = "again" if is_repeatable else "again with the ids that are left"
        raise CommandError(
            f"Interrupted. {so_far()} To continue, run the command {how}.",
            returncode=_SIGINT_EXIT_STATUS,
        ) from None


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Defers one Ctrl-C to the end of the block, so a finished batch is counted, but not two."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: _restore_handler())
    try:
        yield
    finally:
        was_pressed = _restore_handler()
    if was_pressed:
        raise KeyboardInterrupt


def _restore_handler() -> bool:
    """Restores Python's Ctrl-C handler, and returns whether it was already in place."""
    return signal.signal(signal.SIGINT, signal.default_int_handler) is signal.default_int_handler
