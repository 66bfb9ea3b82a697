"""Redis Cluster: all of a queue's keys are on the primary that has its hash slot."""

import math
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import redis
from redis.crc import key_slot

from .discovery import DISCOVERY_TIMEOUT, SeedNodes
from .errors import code_of, is_node_failure
from .topology import Address, Topology

_TRUSTED_AFTER_ERROR = 0.1
_PAUSE_WHILE_MOVING = 0.025


class Cluster(Topology):
    """Routes by hash slot. redis-py's client would resend writes and use half-migrated slots."""

    is_sharded = True

    def __init__(
        self, connection_class: Any, options: dict[str, Any], seeds: Iterable[Address]
    ) -> None:
        super().__init__(connection_class, options)
        self._seeds = [(options.get("host", "localhost"), options.get("port", 6379)), *seeds]
        self._nodes = SeedNodes(
            self._seeds, lambda node: redis.Redis.from_pool(self.new_pool(node, DISCOVERY_TIMEOUT))
        )
        self._ranges: list[tuple[int, int, Address]] = []
        self._node_by_key: dict[str, Address] = {}
        self._asked_at = -math.inf
        # Silent nodes, each with the pid of its watching thread, since no thread survives a fork.
        self._silent: dict[Address, int] = {}

    def keys_for(self, key: str) -> tuple[str, ...]:
        """Add a key that never exists, so that a node refuses scripts while the slot migrates.

        Scripts derive most of their keys, which may have moved already. A node only refuses a
        script during a migration if a declared key is missing.
        """
        return key, f"{key}:absent"

    def node_of(self, key: str) -> Address:
        node = self._node_by_key.get(key) or self._find(key)
        if self._silent and self._silent.get(node) == os.getpid():
            # Fail at once, since waiting for this node would delay the queues on other nodes.
            raise redis.ConnectionError(f"The node {node[0]}:{node[1]} does not answer.")
        return node

    def failed(self, key: str, node: Address | None, error: redis.RedisError) -> bool:
        assert node is not None
        match code_of(error):
            case "MOVED":
                host, _, port = str(error).rpartition(" ")[2].rpartition(":")
                self._node_by_key[key] = host or node[0], int(port)
                return True
            case "ASK" | "TRYAGAIN":
                time.sleep(_PAUSE_WHILE_MOVING)
                return True
        if isinstance(error, redis.TimeoutError):
            self._mark_silent(node)
        elif is_node_failure(error):
            with suppress(redis.RedisError):
                if time.monotonic() - self._asked_at >= _TRUSTED_AFTER_ERROR:
                    self._nodes.rotate()
                    self._ask(without=node)
                return self._find(key) != node
        return False

    def _find(self, key: str) -> Address:
        slot = key_slot(key.encode())
        node = self._owner(slot)
        if node is None:
            self._ask()
            node = self._owner(slot)
        if node is None:
            raise redis.ConnectionError(f"No node of the cluster serves the slot {slot}.")
        self._node_by_key[key] = node
        return node

    def _owner(self, slot: int) -> Address | None:
        return next((node for first, last, node in self._ranges if first <= slot <= last), None)

    def _ask(self, without: Address | None = None) -> None:
        self._asked_at = time.monotonic()
        asked, slots = self._nodes.ask(
            *("CLUSTER", "SLOTS"),
            unknown="The cluster has no slots assigned yet.",
            without=[*self._silent, *filter(None, [without])],
        )

        def address(entry: list[Any]) -> Address:
            # An empty host means the same host as the node that was asked.
            return (entry[0] or b"").decode() or asked[0], entry[1]

        members = [address(entry) for _, _, *entries in slots for entry in entries]
        self._nodes.replace([asked, *members, *self._seeds])
        self._ranges = [(first, last, address(primary)) for first, last, primary, *_ in slots]
        self._node_by_key = {}

    def _mark_silent(self, node: Address) -> None:
        if self._silent.get(node) != os.getpid():
            self._silent[node] = os.getpid()
            try:
                threading.Thread(
                    target=self._watch, args=(node,), name="delayq-cluster", daemon=True
                ).start()
            except RuntimeError:
                # No thread can start, as when the interpreter is shutting down.
                self._silent.pop(node, None)

    def _watch(self, node: Address) -> None:
        """Keep the node marked as silent until it answers, fails quickly or is replaced."""
        try:
            while self._is_silent(node):
                with suppress(redis.RedisError):
                    self._nodes.rotate()
                    self._ask()
                    if all(node != primary for _, _, primary in self._ranges):
                        return
        finally:
            self._silent.pop(node, None)

    def _is_silent(self, node: Address) -> bool:
        connection = self.new_connection(node, 2 * DISCOVERY_TIMEOUT)
        try:
            connection.connect()
            connection.send_command("PING")
            connection.read_response()
        except redis.RedisError as error:
            return isinstance(error, redis.TimeoutError)
        finally:
            connection.disconnect()
        return False
