"""Listens for wake-ups: pub/sub messages that tell a sleeping worker to check a queue."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Literal

import redis

from .connection.client import Server

_PONG_WITHIN = 5

Topic = Literal["work", "cancel", "audit", "lease"]


def listen(
    server: Server,
    queues: Sequence[str],
    on_wakeup: Mapping[Topic, Callable[[str], None]],
    stop: threading.Event,
    ping_after: int,
) -> None:
    """Call the topic's function with the queue at each wake-up, until `stop`, an error or failover.

    The queues must share a shard. Subscribing counts as a wake-up, since earlier ones may have been
    missed. After `ping_after` quiet seconds, a ping checks that the connection is alive.
    """
    by_channel = {
        server.key(queue, topic).encode(): partial(function, queue)
        for queue in queues
        for topic, function in on_wakeup.items()
    }
    topology, key = server.topology, server.key(queues[0], "meta")
    try:
        node = topology.node_of(key)
        with closing(redis.client.PubSub(topology.new_pool(node))) as subscription:
            subscription.subscribe(*by_channel)
            quiet_seconds = 0
            while not stop.is_set() and topology.node_of(key) == node:
                message = subscription.get_message(timeout=1)
                quiet_seconds = 0 if message else quiet_seconds + 1
                if message and message["channel"] in by_channel:
                    by_channel[message["channel"]]()
                elif quiet_seconds == ping_after:
                    subscription.ping()
                elif quiet_seconds >= ping_after + _PONG_WITHIN:
                    raise redis.TimeoutError
    except redis.RedisError as error:
        raise server.explain(error) from error
