"""A loopback TCP proxy that loses things on the way to a Redis that the test has started."""

import random
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from tests.support.servers import HOST

Predicate = Callable[[bytes], object]


@dataclass(eq=False)
class Drop:
    """An order to lose one reply. `request` is what that reply answered, once it is lost."""

    matches: Predicate
    hang_up: bool
    request: bytes | None = None

    @property
    def happened(self) -> bool:
        return self.request is not None


@dataclass(eq=False)
class _Connection:
    client: socket.socket
    unanswered: bytearray = field(default_factory=bytearray)
    # A stream with a gap would pair requests with the wrong replies, so it stays silent for good.
    has_gap: bool = False

    def cut(self) -> None:
        with suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)


class Proxy:
    """`with Proxy(server.port) as proxy:`, then point the client at `proxy.url`."""

    def __init__(self, target_port: int) -> None:
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}/0"
        self.dropped = 0  # replies lost by order or by chance, not counting a black hole's
        self._target_port = target_port
        self._lock = threading.Lock()
        self._connections: dict[_Connection, threading.Thread] = {}
        self._drops: list[Drop] = []
        self._probability = 0.0
        self._random = random.Random(0)
        self._black_hole = False
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing = True
        # Closing a listener does not wake `accept` on every system.
        socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            threads = list(self._connections.values())
        self.cut()
        for thread in threads:
            thread.join(5)

    def drop_reply(self, matches: Predicate) -> Drop:
        """Let the next matching request reach Redis, then hang up instead of replying."""
        return self._order(Drop(matches, hang_up=True))

    def withhold_reply(self, matches: Predicate) -> Drop:
        """Like `drop_reply`, but the connection stays open, so that the client times out."""
        return self._order(Drop(matches, hang_up=False))

    def drop_at_random(self, probability: float, seed: int = 0) -> None:
        """Hang up in place of each reply with this probability. Zero ends it."""
        with self._lock:
            self._probability, self._random = probability, random.Random(seed)

    def black_hole(self) -> None:
        """Accept connections, forward nothing and answer nothing, until `heal`."""
        self._black_hole = True

    def heal(self) -> None:
        """End a black hole, and cut the connections that have lost bytes."""
        with self._lock:
            self._black_hole = False
            for connection in self._connections:
                if connection.has_gap:
                    connection.cut()

    def cut(self) -> None:
        """Close every open connection. New ones are accepted as before."""
        with self._lock:
            for connection in self._connections:
                connection.cut()

    def switch_to(self, target_port: int) -> None:
        """A failover: the same address now leads to another server."""
        self._target_port = target_port
        self.cut()

    def _order(self, drop: Drop) -> Drop:
        with self._lock:
            self._drops.append(drop)
        return drop

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            connection = _Connection(client)
            thread = threading.Thread(target=self._serve, args=(connection,), daemon=True)
            with self._lock:
                self._connections[connection] = thread
            thread.start()

    def _serve(self, connection: _Connection) -> None:
        with connection.client as client:
            with suppress(OSError):
                if self._is_silent(connection):
                    while client.recv(65536):
                        pass
                else:
                    with socket.create_connection((HOST, self._target_port)) as server:
                        self._relay(connection, server)
            with self._lock:
                del self._connections[connection]

    def _relay(self, connection: _Connection, server: socket.socket) -> None:
        client = connection.client
        poll = select.poll()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll.register(end, select.POLLIN)
        while True:
            for descriptor, _ in poll.poll():
                source = client if descriptor == client.fileno() else server
                if not (data := source.recv(65536)):
                    return
                if self._is_silent(connection):
                    continue
                if source is client:
                    connection.unanswered += data
                    server.sendall(data)
                elif not self._loses(connection, data):
                    client.sendall(data)

    def _is_silent(self, connection: _Connection) -> bool:
        with self._lock:
            connection.has_gap |= self._black_hole
            return connection.has_gap

    def _loses(self, connection: _Connection, reply: bytes) -> bool:
        request = bytes(connection.unanswered)
        connection.unanswered.clear()
        # After NOSCRIPT nothing has run yet, so losing that reply would prove nothing.
        if not request or reply.startswith(b"-NOSCRIPT"):
            return False
        with self._lock:
            drop = next((drop for drop in self._drops if drop.matches(request)), None)
            if drop is None and self._random.random() >= self._probability:
                return False
            self.dropped += 1
            connection.has_gap = True
            if drop is not None:
                self._drops.remove(drop)
                drop.request = request
            if drop is None or drop.hang_up:
                connection.cut()
        return True
