"""Asks Sentinels, or the nodes of a Cluster, where the primaries are."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import redis

from .topology import Address

# Short, because a fail-fast caller may be the one who asks.
DISCOVERY_TIMEOUT = 0.5
_REFUSALS = redis.AuthenticationError, redis.ResponseError


class SeedNodes:
    """The nodes to ask, starting with the one that answered last. Thread-safe."""

    def __init__(
        self, addresses: Iterable[Address], connect: Callable[[Address], redis.Redis]
    ) -> None:
        self._order = list(dict.fromkeys(addresses))
        self._connect = connect
        self._clients: dict[Address, redis.Redis] = {}

    def replace(self, addresses: Iterable[Address]) -> None:
        self._order = list(dict.fromkeys(addresses))
        self._clients = {key: self._clients[key] for key in self._order if key in self._clients}

    def rotate(self) -> None:
        """Start with the next node, since the first may be cut off and name an old primary."""
        first, *others = self._order
        self._order = [*others, first]

    def ask(
        self, *command: str, unknown: str, without: Collection[Address] = ()
    ) -> tuple[Address, Any]:
        """Return a node and its reply, the first that is not empty, or else raise `unknown`."""
        errors: list[redis.RedisError] = []
        for address in sorted(self._order, key=without.__contains__):
            try:
                reply = self._send(address, command)
            except redis.RedisError as error:
                errors.append(error)
                continue
            if reply:
                self._order = [address, *(other for other in self._order if other != address)]
                return address, reply
        if not errors:
            raise redis.ResponseError(unknown)
        # An unreachable node may have the answer, so only unanimous refusals are permanent.
        if all(isinstance(each, _REFUSALS) for each in errors):
            raise errors[0]
        raise redis.ConnectionError(" ".join(dict.fromkeys(map(str, errors))))

    def _send(self, address: Address, command: tuple[str, ...]) -> Any:
        client = self._clients.get(address)
        if client is None:
            client = self._clients[address] = self._connect(address)
        return client.execute_command(*command)  # type: ignore[no-untyped-call]
