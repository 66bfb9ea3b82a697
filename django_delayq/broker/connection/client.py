"""Runs scripts on Redis: a `Server` has pools of `Client`s, which hold the connections."""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import redis

from ...core.conf import NO_ADDRESS, Config
from ...exceptions import BrokerError, BrokerUnavailable, ConfigurationError, ForeignRedis
from . import endpoint, errors
from .breaker import Breaker
from .clock import Clock, monotonic
from .identity import OPEN_TO_ALL, Identity
from .replicas import AWAITED, Replicas
from .scripts import script
from .topology import Argument, Connection, Node, Topology

_FAIL_FAST_SECONDS = 1
_MAX_TRIES = 10

# A client's name and the number of one of its writes.
WriteId = tuple[str, int]


class ScriptRunner(Protocol):
    def run(self, name: str, queue: str, *arguments: Argument) -> Any: ...


class Client:
    """Runs scripts over one connection per node. Not thread-safe.

    Each write carries the client's name and a number, which make it safe to resend.
    """

    _connection: Connection  # that of the current request

    def __init__(
        self, server: "Server", client_name: str | None = None, timeout: float | None = None
    ) -> None:
        self._server = server
        self._topology = server.topology
        self._timeout = timeout
        self._open: dict[Node, Connection] = {}
        self._node_by_queue: dict[str, Node] = {}
        self._connects: dict[str, int] = {}
        self.unanswered = 0  # counts requests that got no reply, but may have run
        self.while_waiting: Callable[[], None] | None = None  # called after each send
        self.rename(client_name)

    def rename(self, client_name: str | None = None) -> None:
        config = self._server.config
        self.client_name = client_name or secrets.token_hex(8)
        self._caller = f"{config.audit} {config.audit_backlog} {self.client_name} "
        self._number = 0

    def next_number(self) -> int:
        self._number += 1
        return self._number

    def connects(self, queue: str) -> int:
        """A counter that rises whenever the queue's requests switch to another connection."""
        return self._connects.get(queue, 0)

    def run(self, name: str, queue: str, number: int, *arguments: Argument) -> Any:
        """Run a script. Sending the same `number` again never repeats a write."""
        return self.run_with(name, queue, number, lambda: arguments)

    def run_with(
        self,
        name: str,
        queue: str,
        number: int,
        arguments: Callable[[], Sequence[Argument]],
        may_refresh: bool = True,
    ) -> Any:
        """Like `run`, but calls `arguments` after connecting, since they may depend on that."""
        source, sha, only_reads = script(name)
        key, identity = self._server.key(queue, "meta"), self._server.identity
        keys = self._topology.keys_for(key)
        token = "*" if only_reads or name in OPEN_TO_ALL else identity.token
        caller = f"{self._caller}{number} {token} {identity.route}"
        head: tuple[Argument, ...] = (len(keys), *keys, caller)
        try:
            try:
                return self._call(queue, key, lambda: ("EVALSHA", sha, *head, *arguments()))
            except redis.exceptions.NoScriptError:
                return self._call(queue, key, lambda: ("EVAL", source, *head, *arguments()))
        except redis.RedisError as error:
            failure = self._server.explain(error)
            # Our installation token may just be out of date, so refresh it and try once more.
            if not (may_refresh and isinstance(failure, ForeignRedis) and identity.refresh()):
                raise failure from error
        return self.run_with(name, queue, number, arguments, may_refresh=False)

    def command(self, queue: str, *arguments: Argument) -> Any:
        """Send a plain command to the queue's node. It must be safe to send twice."""
        try:
            return self._call(queue, self._server.key(queue, "meta"), lambda: arguments)
        except redis.RedisError as error:
            raise self._server.explain(error) from error

    def wait_for_replicas(self, count: int, millis: int) -> int:
        """Return how many replicas have the last write. Never resent: WAIT is per connection."""
        try:
            return int(self._send(("WAIT", count, millis)))
        except redis.RedisError as error:
            # Any error, such as the primary's demotion, leaves the write in doubt.
            self.unanswered += 1
            raise BrokerUnavailable(str(self._server.explain(error))) from error

    def close(self) -> None:
        for node in list(self._open):
            self._disconnect(node)

    def _call(self, queue: str, key: str, command: Callable[[], tuple[Argument, ...]]) -> Any:
        tries = 0
        while True:
            node, tries = self._topology.node_of(key), tries + 1
            was_open = node in self._open
            try:
                self._select_node(node, queue)
                return self._send(command())
            except redis.RedisError as error:
                if isinstance(error, redis.exceptions.ReadOnlyError | redis.BusyLoadingError):
                    # The host name may resolve to another primary by now.
                    self._disconnect(node)
                # A connection that was idle may have been closed, which says nothing about Redis.
                was_stale = was_open and type(error) is redis.ConnectionError
                may_retry = self._topology.failed(key, node, error) or was_stale
                if not may_retry or tries == _MAX_TRIES:
                    raise

    def _select_node(self, node: Node, queue: str) -> None:
        if self._node_by_queue.get(queue, ()) != node:
            self._node_by_queue[queue] = node
            self._connects[queue] = self.connects(queue) + 1
            for unused in self._open.keys() - self._node_by_queue.values():
                self._disconnect(unused)
        if node not in self._open:
            connection = self._topology.new_connection(node, self._timeout)
            try:
                connection.connect()
            except BaseException:
                connection.disconnect()
                raise
            self._open[node] = connection
            for neighbour, home in self._node_by_queue.items():
                self._connects[neighbour] += home == node
        self._node, self._connection = node, self._open[node]

    def _send(self, arguments: tuple[Argument, ...]) -> Any:
        connection = self._connection
        try:
            connection.send_command(*arguments)
            if self.while_waiting:
                self.while_waiting()
            return connection.read_response()
        except (redis.ResponseError, redis.BusyLoadingError):
            raise
        except BaseException:
            # Disconnect, or the late reply would be read as that of the next command.
            self.unanswered += 1
            self._disconnect(self._node)
            raise

    def _disconnect(self, node: Node) -> None:
        if connection := self._open.pop(node, None):
            connection.disconnect()


class ClientPool:
    """Runs scripts from any thread, with one client for each concurrent call."""

    def __init__(self, server: "Server", timeout: float | None = None) -> None:
        self._server = server
        self._timeout = timeout
        self._idle: list[Client] = []
        self._pid = os.getpid()
        self._clocks_asked: set[str] = set()

    def run(
        self, name: str, queue: str, *arguments: Argument, client_name: str | None = None
    ) -> Any:
        """Run a script on an idle client. `client_name` is a name to use for this one write."""
        if self._pid != os.getpid():
            # After a fork, the connections and their senders' names still belong to the parent.
            self._idle, self._pid = [], os.getpid()
        try:
            client = self._idle.pop()
        except IndexError:
            client = Client(self._server, timeout=self._timeout)
        if client_name:
            client.rename(client_name)
        number, name_is_spent, unanswered = (
            client.next_number(),
            bool(client_name),
            client.unanswered,
        )
        try:
            if self._server.replicas and name in AWAITED:
                reply = self._server.replicas.run(client, name, queue, number, *arguments)
            else:
                reply = client.run(name, queue, number, *arguments)
        except BrokerUnavailable as error:
            # The outbox may resend this write, and a later one from the same client would void it.
            # So retire the name, but only if the write may have run: each costs a day's receipt.
            if client.unanswered != unanswered:
                error._write_id, name_is_spent = (client.client_name, number), True
            raise
        else:
            if queue not in self._clocks_asked:
                self._sync_clock(client, queue)
            return reply
        finally:
            if name_is_spent:
                client.rename()
            self._idle.append(client)

    def _sync_clock(self, client: Client, queue: str) -> None:
        """Read Redis's clock now, because the outbox needs it when Redis is unreachable."""
        self._clocks_asked.add(queue)
        clock, asked = self._server.clock(queue), monotonic()
        if not clock.is_known:
            with suppress(BrokerError):
                clock.observe(client.run("read_clock", queue, 0), asked)


class Server:
    """The configured Redis. Any thread may run scripts through it."""

    def __init__(self, config: Config, topology: Topology | None = None) -> None:
        self.config = config
        if config.has_address:
            self.address = endpoint.describe(config)
            self.full_address = endpoint.describe_with_machine(config)
        elif topology:
            self.address = self.full_address = "memory"
        else:
            raise ConfigurationError(NO_ADDRESS)
        self.topology = topology or endpoint.make_topology(config)
        waits = self.topology.replicas > 0
        self.replicas = Replicas(config, self.address, self.shard) if waits else None
        self.identity = Identity()
        self._clocks: dict[str, Clock] = {}
        self.clients = ClientPool(self)
        # A fail-fast pool, for callers who can fall back on the outbox.
        self.breaker = Breaker(ClientPool(self, _FAIL_FAST_SECONDS).run, self.shard)

    def key(self, queue: str, name: str) -> str:
        return f"{self.config.prefix}:{{{queue}}}:{name}"

    def shard(self, queue: str) -> str:
        """Return the queue's shard. Queues with the same shard are always on the same node."""
        return queue if self.topology.is_sharded else ""

    def by_shard(self, queues: Iterable[str]) -> list[list[str]]:
        groups: dict[str, list[str]] = {}
        for queue in queues:
            groups.setdefault(self.shard(queue), []).append(queue)
        return list(groups.values())

    def clock(self, queue: str) -> Clock:
        shard = self.shard(queue)
        return self._clocks.get(shard) or self._clocks.setdefault(shard, self.topology.new_clock())

    def run(self, name: str, queue: str, *arguments: Argument) -> Any:
        return self.clients.run(name, queue, *arguments)

    def set_clock(self, queue: str) -> Clock:
        """Refresh the estimate of Redis's clock, unless it is fresh or Redis is unreachable."""
        clock, asked = self.clock(queue), monotonic()
        if not clock.is_fresh:
            with suppress(BrokerError):
                clock.observe(self.breaker.run("read_clock", queue), asked)
        return clock

    def ownership_error(self) -> ForeignRedis:
        return errors.ownership_error(self.address)

    def explain(self, error: redis.RedisError) -> BrokerError:
        return errors.explain(error, self.address, is_cluster=self.topology.is_sharded)
