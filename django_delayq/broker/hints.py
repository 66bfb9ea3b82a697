"""Pub/sub messages that tell a sleeping worker to look at a queue."""

from collections.abc import Callable, Sequence
from typing import Literal, NoReturn

import redis

from .link import Server

# Only an answered ping tells a quiet subscription from a dead connection.
_PING_AFTER = 30
_PONG_WITHIN = 5

Topic = Literal["work", "audit"]


def listen(
    server: Server, topic: Topic, queues: Sequence[str], on_hint: Callable[[str], None]
) -> NoReturn:
    """Call `on_hint` with a queue's name for each hint, until the connection fails.

    The start of a subscription counts as a hint, since others may have been missed before it.
    """
    by_channel = {server.key(queue, topic).encode(): queue for queue in queues}
    subscription = redis.client.PubSub(server.pool)
    try:
        subscription.subscribe(*by_channel)
        pinged = False
        while True:
            message = subscription.get_message(timeout=_PONG_WITHIN if pinged else _PING_AFTER)
            if message is None and pinged:
                raise redis.TimeoutError
            pinged = message is None
            if message is None:
                subscription.ping()
            elif message["channel"] in by_channel:
                on_hint(by_channel[message["channel"]])
    except redis.RedisError as error:
        raise server.explain(error) from error
    finally:
        subscription.close()
