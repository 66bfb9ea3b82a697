"""Tells an outage from a bug in the worker's own threads, and describes either for the log."""

import traceback

from django.core.exceptions import ImproperlyConfigured
from django.db import Error

from ...broker import StreamBusy
from ...core.text import describe_error
from ...db.audit.checkpoints import ConcurrentUpdate
from ...exceptions import DelayQError

_OUTAGES = (DelayQError, Error, OSError, ImproperlyConfigured, StreamBusy, ConcurrentUpdate)


def explain(error: BaseException) -> str:
    """Describe an outage in one line, or a bug by its traceback.

    A bug's message may quote job arguments, and with `exc_info` Sentry would send local variables.
    """
    if isinstance(error, Exception) and is_outage(error):
        return " ".join(describe_error(error).split())
    chain = filter(None, [error.__cause__ or error.__context__, error])
    parts = ("".join([*traceback.format_tb(e.__traceback__), type(e).__name__]) for e in chain)
    return "\nTraceback (most recent call last):\n".join(["This may be a bug.", *parts])


def is_outage(error: Exception) -> bool:
    """Whether the error is about a store or the environment. Any other is taken for a bug."""
    return isinstance(error, _OUTAGES) or error.args == ("can't start new thread",)
