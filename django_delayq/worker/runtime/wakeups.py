"""Passes Redis's hints on to whoever sleeps until there is something to do."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial

from ...broker import Server, wakeups
from ...core.conf import get_config
from ...exceptions import BrokerError
from .service import Backoff
from .threads import critical_thread

_POLL_EVERY = 1

OnWakeup = Callable[[str], None]

# Between a child's exchanges, the auditor's looks and a subscription's pings, at default settings.
USUAL = {"exchange": 30, "audit": 60, "ping": 30}
# Time for the exchange and then the gate to each give up on a dead connection and make a new one.
_HEAD_START = 15
# Twice the rate at which NTP may correct a clock.
_DRIFT = 1e-3


def start_listener(
    server: Server, topic: wakeups.Topic, queues: Sequence[str], on_wakeup: OnWakeup
) -> threading.Event:
    """Listens until the returned event is set."""
    stop = threading.Event()
    follow = partial(_listen, server, topic) if server.topology.has_pubsub else _poll
    # A Cluster passes each message to every node, but one that hangs would silence all queues.
    for neighbours in server.by_shard(queues):
        critical_thread(f"delayq-{topic}-hints", partial(follow, neighbours, on_wakeup, stop))
    return stop


def _listen(
    server: Server,
    topic: wakeups.Topic,
    queues: Sequence[str],
    on_wakeup: OnWakeup,
    stop: threading.Event,
) -> None:
    # Those who are woken report a Redis that is down. Only a refused subscription is news here.
    backoff = Backoff(f"listen for {topic}", longest_pause=1, level=logging.DEBUG)
    refusal = Backoff(f"subscribe to {topic} hints, so polling instead", _POLL_EVERY)

    def pass_on(queue: str) -> None:
        backoff.reset()
        refusal.reset()
        on_wakeup(queue)

    while not stop.is_set():
        try:
            wakeups.listen(server, topic, queues, pass_on, stop, math.ceil(between("ping")))
        except BrokerError as error:
            stop.wait((refusal if type(error) is BrokerError else backoff).failed(error))
            for queue in queues:
                on_wakeup(queue)


def _poll(queues: Sequence[str], on_wakeup: OnWakeup, stop: threading.Event) -> None:
    while not stop.wait(_POLL_EVERY):
        for queue in queues:
            on_wakeup(queue)


def between(looks: str) -> float:
    return get_config().idle_check or USUAL[looks]


def sleep_towards(wait: float) -> float:
    """A long sleep ends early, so that the last is short and has a fresh reading of the clock."""
    return wait if wait <= 2 * _HEAD_START else wait * (1 - _DRIFT) - _HEAD_START
