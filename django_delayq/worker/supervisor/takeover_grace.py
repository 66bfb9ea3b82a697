"""The time during which a lease may look expired although its owner lives."""

import math
import time

from ...broker import Server, server_info
from ...exceptions import BrokerError


class TakeoverGrace:
    """After an outage, a restart or a promotion, every owner gets a lease's time to reconnect."""

    def __init__(self, server: Server, queue: str) -> None:
        """The grace covers all the queues on the same shard as `queue`."""
        self.until = -math.inf
        self._server = server
        self._queue = queue
        self._lease = server.config.lease
        self._promotion: str | None = None
        self._last_reply = math.inf
        try:
            self._ask_redis()
        except BrokerError:
            self.grant()

    def grant(self) -> None:
        self.until = time.monotonic() + self._lease

    def record_reply(self) -> None:
        """Record a reply. A long gap since the last one may have hit other workers too."""
        now = time.monotonic()
        if now - self._last_reply > self._lease * 2 / 3:
            self.grant()
        self._last_reply = now

    def is_over(self) -> bool:
        """Call before each takeover, since Redis can restart or fail over between two renewals."""
        if time.monotonic() >= self.until:
            self._ask_redis()
        return time.monotonic() >= self.until

    def _ask_redis(self) -> None:
        info = server_info(self._server, self._queue)
        if info.uptime is not None:
            self.until = max(self.until, time.monotonic() + self._lease - info.uptime)
        # Redis does not say when it was promoted, so assume that a promotion new to us is recent.
        if info.last_promotion not in (None, self._promotion):
            self.grant()
        self._promotion = info.last_promotion
