"""The worker's logger, which writes on a thread of its own so that it never blocks."""

import functools
import logging
import os
import sys
from contextlib import suppress
from typing import Any

from .threads import SerialExecutor


@functools.cache
def log_executor() -> SerialExecutor:
    return SerialExecutor("delayq-log")


class _Unblocking(logging.LoggerAdapter[logging.Logger]):
    """Queues records, so that a stalled pipe or handler delays no settlement or lease renewal.

    `through=` takes a wrapper for the call that handles the record. `exc_info` is ignored.
    """

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        target = self.logger
        if target.isEnabledFor(level):
            record = target.makeRecord(target.name, level, __file__, 0, msg, args, None)
            # makeRecord would raise for a field that a project's record factory sets too.
            vars(record).update(kwargs.get("extra", ()))
            handle = functools.partial(target.handle, record)
            through = kwargs.get("through")
            log_executor().add(functools.partial(through, handle) if through else handle)


logger = _Unblocking(logging.getLogger("django_delayq.worker"))


def configure_logging(verbosity: int) -> None:
    package = logging.getLogger("django_delayq")
    # A child imports the package before LOGGING is applied, which may disable what it finds.
    for name in logging.root.manager.loggerDict.copy():
        if name.partition(".")[0] == package.name:
            logging.getLogger(name).disabled = False
    if package.level == logging.NOTSET:
        package.setLevel(logging.DEBUG if verbosity > 1 else logging.INFO)
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
        package.addHandler(handler)


def release_logging_locks() -> None:
    """Release any logging lock that an interruption made this thread leave held."""
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    handlers = [handler for each in loggers for handler in getattr(each, "handlers", ())]
    for lock in [getattr(logging, "_lock", None), *(handler.lock for handler in handlers)]:
        # They are reentrant, and refuse a thread that does not hold them.
        with suppress(RuntimeError):
            while lock is not None:
                lock.release()


def abandon_closed_output() -> None:
    """Point a closed stdout or stderr at /dev/null, or multiprocessing fails to flush it."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
