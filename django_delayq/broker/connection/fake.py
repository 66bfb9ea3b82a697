"""A Redis in this process's memory, for tests and eager mode. It runs the same scripts."""

import time
from importlib import resources
from typing import Any

import fakeredis
import lupa  # type: ignore[import-untyped]  # noqa: F401 - fakeredis would only say "unknown command"

from ...core.conf import Config
from .client import Server
from .clock import Clock
from .scripts import Script
from .topology import Argument, Connection, Node, Topology

_SHIMS = (resources.files(__package__) / "fake.lua").read_bytes()
# fakeredis would compile a script anew for each call, which is half of what a call costs.
_DEFINE = b"%s redis['%s'] = function() --%s\nend return redis['%s']()"
_CALL = b"local run = redis['%s'] if run then return run() end return {err = 'NOSCRIPT none'}"


class FakeTopology(Topology):
    """An empty in-memory Redis. It opens no connection, whatever the settings say."""

    is_private = True

    def __init__(self) -> None:
        fake = fakeredis.FakeServer(version=(7,))
        self.client = fakeredis.FakeRedis(server=fake, protocol=2)
        self._touched: set[Argument] = set()
        pool = self.client.connection_pool
        super().__init__(pool.connection_class, pool.connection_kwargs)

    def server(self, config: Config) -> Server:
        return Server(config, self)

    def new_connection(self, node: Node, timeout: float | None = None) -> Connection:
        return _Adapter(super().new_connection(node), self._touched)

    def new_clock(self) -> Clock:
        return _SharedClock()

    @property
    def is_empty(self) -> bool:
        return not self.client.dbsize()

    def has(self, key: str) -> bool:
        return bool(self.client.exists(key))

    def take_touch(self, key: str) -> bool:
        """Whether a script has run on the queue of this key since the last call."""
        touched = key in self._touched
        self._touched.discard(key)
        return touched

    def copy(self) -> "FakeTopology":
        twin, own = FakeTopology(), self.client
        keys: Any = own.keys()
        for key in keys:
            left: Any = own.pttl(key)
            value: Any = own.dump(key)
            twin.client.restore(key, 0 if left < 0 else max(left, 1), value)
        return twin


class _Adapter:
    """Sends scripts as fakeredis can run them. Their first line, the flags, becomes a comment."""

    def __init__(self, connection: Connection, touched: set[Argument]) -> None:
        self._connection = connection
        self._touched = touched

    def connect(self) -> None:
        self._connection.connect()

    def disconnect(self) -> None:
        self._connection.disconnect()

    def send_command(self, *arguments: Argument) -> None:
        match arguments:
            case ("EVAL", bytes(source), *rest):
                sha = Script.of(source).sha
                arguments = ("EVAL", _DEFINE % (_SHIMS, sha, source, sha), *rest)
            case ("EVALSHA", bytes(sha), *rest):
                self._touched.add(rest[1])
                arguments = ("EVAL", _CALL % sha, *rest)
        self._connection.send_command(*arguments)

    def read_response(self) -> Any:
        return self._connection.read_response()


class _SharedClock(Clock):
    """The clock of fakeredis, which is this process's own and so needs no estimate."""

    @property
    def is_known(self) -> bool:
        return True

    @property
    def is_fresh(self) -> bool:
        return True

    def not_before(self, moment: float) -> float:
        # Due times are rounded up, and a float's error must not cost them a whole millisecond.
        return time.time() - 1e-5

    def not_after(self, moment: float) -> int:
        return round(time.time() * 1e6)
