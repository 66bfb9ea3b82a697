"""Passes Redis's hints on to whoever sleeps until there is something to do."""

import logging
import threading
from collections.abc import Callable, Sequence

from ..broker import Server, hints
from ..exceptions import BrokerError
from .fatal import vital_thread
from .outage import Outage


def start_listener(
    server: Server, topic: hints.Topic, queues: Sequence[str], on_hint: Callable[[str], None]
) -> threading.Event:
    """Listens until the returned event is set."""
    stop = threading.Event()
    # Those who are woken report a Redis that is down. Only a refused subscription is news here.
    outage = Outage(f"listen for {topic}", longest_pause=1, level=logging.DEBUG)
    refusal = Outage(f"subscribe to {topic} hints, so polling instead", longest_pause=1)

    def pass_on(queue: str) -> None:
        outage.over()
        refusal.over()
        on_hint(queue)

    def listen() -> None:
        while not stop.is_set():
            try:
                hints.listen(server, topic, queues, pass_on, stop)
            except BrokerError as error:
                stop.wait((refusal if type(error) is BrokerError else outage).failed(error))
                for queue in queues:
                    on_hint(queue)

    vital_thread(f"delayq-{topic}-hints", listen)
    return stop
