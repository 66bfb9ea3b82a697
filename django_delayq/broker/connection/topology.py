"""Which node has each queue, and how to connect to it."""

from typing import Any, Protocol

import redis
from redis.utils import HIREDIS_AVAILABLE

from . import credentials
from .clock import Clock

Argument = bytes | str | int
Address = tuple[str, int]
# None where the settings' address is the only one.
Node = Address | None

_PACKER_OPTIONS: dict[str, Any] = {}

if HIREDIS_AVAILABLE:
    from hiredis import pack_command

    class _Packer:
        """Packs commands with hiredis, skipping redis-py's checks for types that we never send."""

        @staticmethod
        def pack(*arguments: Any) -> list[bytes]:
            return [pack_command(arguments)]

    _PACKER_OPTIONS["command_packer"] = _Packer


class Connection(Protocol):
    """The part of redis-py's connection that a client uses. It raises redis-py's errors."""

    def connect(self) -> None: ...

    def disconnect(self) -> None: ...

    def send_command(self, *arguments: Argument) -> None: ...

    def read_response(self) -> Any: ...


class Topology:
    """A single server, and the base of other topologies. Thread-safe. A `key` names a queue."""

    has_pubsub = True  # whether a connection can subscribe
    is_sharded = False  # whether queues can fail, and keep time, apart from each other
    is_private = False  # whether no other process can reach it
    replicas = 0  # how many must have a write before it counts

    def __init__(self, connection_class: Any, options: dict[str, Any]) -> None:
        self._connection_class = connection_class
        self._options = credentials.guarded(options)

    def node_of(self, key: str) -> Node:
        """Return the queue's primary. May ask other nodes, and so raise redis-py's errors."""
        return None

    def keys_for(self, key: str) -> tuple[str, ...]:
        """The keys that a script declares."""
        return (key,)

    def refresh(self) -> None:
        """Look up the primary again, before a request that must not reach a replaced one."""

    def failed(self, key: str, node: Node, error: redis.RedisError) -> bool:
        """Handle a node's error, and return whether an immediate retry is worthwhile."""
        return False

    def new_connection(self, node: Node, timeout: float | None = None) -> Connection:
        options = self._options_for(node, timeout) | _PACKER_OPTIONS
        connection: Connection = self._connection_class(**options)
        return connection

    def new_pool(self, node: Node, timeout: float | None = None) -> redis.ConnectionPool:
        return redis.ConnectionPool(self._connection_class, **self._options_for(node, timeout))

    def new_clock(self) -> Clock:
        return Clock()

    def _options_for(self, node: Node, timeout: float | None = None) -> dict[str, Any]:
        options = dict(self._options)
        if node is not None:
            options["host"], options["port"] = node
        if timeout is not None:
            for name in ("socket_timeout", "socket_connect_timeout"):
                options[name] = min(options.get(name) or timeout, timeout)
        return options
