"""Pub/sub messages that tell a sleeping worker to look at a queue."""

import threading
from collections.abc import Callable, Sequence
from typing import Literal

import redis

from .link import Server

# Only an answered ping tells a quiet subscription from a dead connection.
_PING_AFTER = 30
_PONG_WITHIN = 5

Topic = Literal["work", "audit"]


def listen(
    server: Server,
    topic: Topic,
    queues: Sequence[str],
    on_hint: Callable[[str], None],
    stop: threading.Event,
) -> None:
    """Call `on_hint` with a queue's name for each hint, until `stop` or the connection fails.

    The start of a subscription counts as a hint, since others may have been missed before it.
    """
    by_channel = {server.key(queue, topic).encode(): queue for queue in queues}
    subscription = redis.client.PubSub(server.pool)
    try:
        subscription.subscribe(*by_channel)
        quiet_seconds = 0
        while not stop.is_set():
            message = subscription.get_message(timeout=1)
            quiet_seconds = 0 if message else quiet_seconds + 1
            if message and message["channel"] in by_channel:
                on_hint(by_channel[message["channel"]])
            elif quiet_seconds == _PING_AFTER:
                subscription.ping()
            elif quiet_seconds >= _PING_AFTER + _PONG_WITHIN:
                raise redis.TimeoutError
    except redis.RedisError as error:
        raise server.explain(error) from error
    finally:
        subscription.close()
