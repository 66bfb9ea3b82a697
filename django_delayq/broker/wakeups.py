"""Listens for wake-ups: pub/sub messages that tell a sleeping worker to check a queue."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

import redis

from .connection.client import Client, Server

_PONG_WITHIN = 5

# For each topic, what to call with the queue's name. The topics are "work", "cancel", "audit" and
# "lease", and those of wake_one() in lib/queue.lua: "standby" and "work:<process>".
OnWakeup = Mapping[str, Callable[[str], None]]


def work_for(owner: str) -> str:
    return f"work:{owner}"


def is_polled(topic: str) -> bool:
    """Whether a listener that cannot subscribe polls for this topic."""
    return topic != "standby" and not _is_for_one_process(topic)


def _is_for_one_process(topic: str) -> bool:
    return topic.startswith(work_for(""))


def wake_all(server: Server, client: Client, queue: str) -> None:
    client.command(queue, "PUBLISH", server.key(queue, "work"), "")


def listen(
    server: Server,
    queues: Sequence[str],
    on_wakeup: OnWakeup,
    stop: threading.Event,
    ping_after: int,
) -> None:
    """Call the topic's function with the queue at each wake-up, until `stop`, an error or failover.

    The queues must share a shard. Subscribing counts as a wake-up, since earlier ones may have been
    missed. After `ping_after` quiet seconds, a ping checks that the connection is alive.
    """
    by_channel = {
        server.key(queue, topic).encode(): (queue, topic) for queue in queues for topic in on_wakeup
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
                    queue, topic = by_channel[message["channel"]]
                    if message["type"] == "message" or not _is_for_one_process(topic):
                        on_wakeup[topic](queue)
                elif quiet_seconds == ping_after:
                    subscription.ping()
                elif quiet_seconds >= ping_after + _PONG_WITHIN:
                    raise redis.TimeoutError
    except redis.RedisError as error:
        raise server.explain(error) from error
