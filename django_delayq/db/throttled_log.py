"""Logs a recurring warning at most once every 30 seconds."""

import logging
import time
from weakref import WeakKeyDictionary

from ..broker import Server, get_server

logger = logging.getLogger("django_delayq.outbox")

_AGAIN_AFTER = 30
_quiet_until: WeakKeyDictionary[Server, dict[str, float]] = WeakKeyDictionary()


def log_throttled(message: str, *arguments: object, level: int = logging.WARNING) -> None:
    quiet_until, now = _quiet_until.setdefault(get_server(), {}), time.monotonic()
    if now >= quiet_until.get(message, 0):
        quiet_until[message] = now + _AGAIN_AFTER
        logger.log(level, message, *arguments)
