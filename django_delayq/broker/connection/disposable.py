"""The Redis of a test run, whose keys are erased at each flush of its database and at its end."""

from collections.abc import Iterable
from contextlib import closing, suppress
from multiprocessing.util import Finalize

from ...core import key_spaces
from ...core.conf import Config
from ...exceptions import BrokerError
from .client import Client, Server

_TIMEOUT = 1

# Each server that has been used since the last erasure, with the queues that it was used for.
_used: dict[Server, set[str]] = {}


class DisposableServer(Server):
    """Tracks its use, so that tests which never need Redis never connect to it."""

    def key(self, queue: str, name: str) -> str:
        if self not in _used:
            _erase_at_exit()
        _used.setdefault(self, set()).add(queue)
        return super().key(queue, name)


def server_for(config: Config) -> Server:
    return DisposableServer(config) if config.is_test else Server(config)


def erase_test_keys() -> None:
    if not key_spaces.runs_the_tests():
        return
    for server, queues in list(_used.items()):
        with suppress(BrokerError), closing(Client(server, timeout=_TIMEOUT)) as client:
            _erase(server, client, list(queues))
        _used.pop(server, None)


def _erase(server: Server, client: Client, queues: Iterable[str]) -> None:
    for queue, *_ in server.by_shard(queues):
        cursor = None
        while cursor is None or int(cursor):
            pattern = server.key(queue, "*") if server.shard(queue) else f"{server.config.prefix}:*"
            cursor, keys = client.command(
                queue, "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000
            )
            if keys:
                client.command(queue, "UNLINK", *keys)


_exit_hook: Finalize | None = None


def _erase_at_exit() -> None:
    global _exit_hook
    # Unlike atexit, this also runs in the processes of `manage.py test --parallel`.
    if not (_exit_hook and _exit_hook.still_active()):
        _exit_hook = Finalize(None, erase_test_keys, exitpriority=0)
