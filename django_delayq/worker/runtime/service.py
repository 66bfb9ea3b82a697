"""Retrying for ever, with backoff, and with two log lines for each outage."""

import logging
import random
import time

from .logs import logger

_FIRST_PAUSE = 0.05


class Backoff:
    def __init__(
        self, activity: str, longest_pause: float = 2, level: int = logging.WARNING
    ) -> None:
        self._activity = activity
        self._longest_pause = longest_pause
        self._level = level
        self._pause = _FIRST_PAUSE
        self._since: float | None = None
        self.reason = ""  # of the last failure, while the outage lasts

    @property
    def seconds(self) -> float:
        return 0 if self._since is None else time.monotonic() - self._since

    def failed(self, error: object) -> float:
        """Returns the seconds to wait before the next try."""
        self.reason = reason = " ".join(str(error).split())
        if self._since is None:
            self._since = time.monotonic()
            logger.log(self._level, "Cannot %s, and will keep trying. %s", self._activity, reason)
        pause, self._pause = self._pause, min(self._pause * 2, self._longest_pause)
        return pause * random.uniform(0.5, 1)

    def reset(self) -> None:
        if self._since is not None:
            level = min(self._level, logging.INFO)
            logger.log(level, "Can %s again, after %.1f s.", self._activity, self.seconds)
            self._since, self._pause, self.reason = None, _FIRST_PAUSE, ""
