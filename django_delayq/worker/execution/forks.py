"""Keeps a process that a task has forked from behaving like the worker it is a copy of."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress

from ..runtime.config import STOP_SIGNALS

_is_fork = False
_before = threading.local()


def prepare_for_forks() -> None:
    """Give forks default signal handling back, or multiprocessing could not terminate them."""

    def block() -> None:
        # Block across the fork, since a signal can arrive before the handlers are reset.
        _before.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _before.mask)

    def in_fork() -> None:
        global _is_fork
        if not _is_fork:
            _is_fork = True
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_fork)


def exit_if_fork(error: BaseException | None = None) -> None:
    """Exit if this is a task's fork, which would otherwise go on to run the worker's jobs again."""
    if not _is_fork:
        return
    status = 0
    with suppress(BaseException):
        if isinstance(error, SystemExit):
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
        elif error is not None:
            status = 1
            traceback.print_exception(error)
        sys.stdout.flush()
    os._exit(status)
