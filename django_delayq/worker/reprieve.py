"""The time during which a lease may look expired although its owner lives."""

import math
import re
import time
from contextlib import closing

from ..broker import Link, Server, server_info
from ..exceptions import BrokerError, BrokerUnavailable


class Reprieve:
    """After an outage, a restart or a promotion, every owner gets a lease's time to reconnect."""

    def __init__(self, server: Server) -> None:
        self.until = -math.inf
        self._server = server
        self._lease = server.config.lease
        self._promotion: bytes | None = None
        try:
            self._ask_redis()
        except BrokerError:
            self.grant()

    def grant(self) -> None:
        self.until = time.monotonic() + self._lease

    def is_over(self) -> bool:
        """Ask before each take-over: Redis can restart or fail over between two renewals."""
        if time.monotonic() >= self.until:
            self._ask_redis()
        return time.monotonic() >= self.until

    def _ask_redis(self) -> None:
        uptime = server_info(self._server).uptime
        if uptime is not None:
            self.until = max(self.until, time.monotonic() + self._lease - uptime)
        promotion = _last_promotion(self._server)
        # Redis does not say when it was promoted, so one that is new here may just have happened.
        if promotion not in (None, self._promotion):
            self.grant()
        self._promotion = promotion


def _last_promotion(server: Server) -> bytes | None:
    """The replication id that Redis had until it was promoted, if it was and will tell."""
    with closing(Link(server)) as link:
        try:
            text = link.command("INFO", "replication")
        except BrokerUnavailable:
            raise
        except BrokerError:
            return None
    found = re.search(rb"master_replid2:0*([1-9a-f]\w*)", text)
    return found[1] if found else None
