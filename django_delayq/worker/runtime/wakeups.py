"""Passes Redis's wake-ups, its pub/sub messages about a queue, on to whoever sleeps."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

from ...broker import Server, wakeups
from ...broker.wakeups import OnWakeup
from ...core.conf import get_config
from ...exceptions import BrokerUnavailable
from .service import Backoff, Service

_POLL_EVERY = 1

# Seconds between an idle worker's exchanges, audit checks and pings, unless IDLE_CHECK is set.
USUAL = {"exchange": 30, "audit": 60, "ping": 30}
# Time for the exchange and then the claim barrier to each replace a dead connection.
_HEAD_START = 15
# Twice the rate at which NTP may correct a clock.
_DRIFT = 1e-3


class WakeupListener(Service):
    """Subscribes to topics for the queues of one shard. While it cannot, it polls them."""

    def __init__(self, server: Server, queues: Sequence[str], on_wakeup: OnWakeup) -> None:
        topic = next(iter(on_wakeup))
        receivers = {each: partial(self._pass_on, function) for each, function in on_wakeup.items()}
        # Whoever is woken reports a Redis that is down, so only other errors are warnings here.
        super().__init__(f"{topic}-wakeups", Backoff(f"listen for {topic}", 1, logging.DEBUG))
        self._refusal = Backoff(f"subscribe to {topic} wake-ups, so polling instead", _POLL_EVERY)
        self._listen = partial(wakeups.listen, server, queues, receivers, self.closed)
        self._has_pubsub = server.topology.has_pubsub
        self._queues = queues
        self._on_wakeup = on_wakeup

    def run_once(self) -> float:
        pause: float = _POLL_EVERY
        try:
            if self._has_pubsub:
                self._listen(math.ceil(idle_interval("ping")))
                return 0
        except Exception as error:
            backoff = self.backoff if isinstance(error, BrokerUnavailable) else self._refusal
            pause = backoff.failed(error)
        if not self.closed.wait(pause):
            for queue in self._queues:
                for topic in filter(wakeups.is_polled, self._on_wakeup):
                    self._on_wakeup[topic](queue)
        return 0

    def _pass_on(self, function: Callable[[str], None], queue: str) -> None:
        self.backoff.reset()
        self._refusal.reset()
        function(queue)


def listeners(server: Server, queues: Sequence[str], on_wakeup: OnWakeup) -> list[WakeupListener]:
    """One per shard. Any Cluster node has every message, but one that hangs would silence all."""
    return [WakeupListener(server, shard, on_wakeup) for shard in server.by_shard(queues)]


def idle_interval(activity: str) -> float:
    return get_config().idle_check or USUAL[activity]


def sleep_towards(wait: float) -> float:
    """How long to sleep. A long wait ends early, to get a fresh reading of Redis's clock."""
    return wait if wait <= 2 * _HEAD_START else wait * (1 - _DRIFT) - _HEAD_START
