"""A primary that Sentinels watch, and replace when it fails."""

import math
import time
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from . import credentials
from .discovery import DISCOVERY_TIMEOUT, SeedNodes
from .errors import is_node_failure
from .topology import Address, Topology

# A replaced primary accepts writes for seconds, until a Sentinel tells it. So ask this often.
_TRUSTED_FOR = 1
_TRUSTED_AFTER_ERROR = 0.1
# Asking silent Sentinels costs a caller one timeout for each, so pause between tries.
_PAUSE_WHILE_SILENT = 10


class Sentinel(Topology):
    """Finds the primary. Uses only the settings of django-redis's pool, which asks just once."""

    def __init__(self, pool: SentinelConnectionPool, options: dict[str, Any]) -> None:
        is_tls = issubclass(pool.connection_class, redis.SSLConnection)
        options = {name: value for name, value in options.items() if name != "connection_pool"}
        super().__init__(redis.SSLConnection if is_tls else redis.Connection, options)
        self._service = pool.service_name
        self._sentinel_options = {
            **credentials.guarded(
                credentials.with_tls_checks(pool.sentinel_manager.sentinel_kwargs)
            ),
            "socket_timeout": DISCOVERY_TIMEOUT,
            "socket_connect_timeout": DISCOVERY_TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
            "decode_responses": True,
            "protocol": 2,
        }
        self._sentinels = SeedNodes(
            map(_address_of, pool.sentinel_manager.sentinels),
            lambda address: redis.Redis(*address, **self._sentinel_options),
        )
        self._primary: Address | None = None
        self._asked_at = self._silent_until = -math.inf

    def node_of(self, key: str) -> Address:
        if self._primary is None:
            return self._ask()
        self._ask_if_older_than(_TRUSTED_FOR)
        return self._primary

    def refresh(self) -> None:
        self._ask_if_older_than(0)

    def failed(self, key: str, node: Address | None, error: redis.RedisError) -> bool:
        if not is_node_failure(error):
            return False
        if time.monotonic() - self._asked_at >= _TRUSTED_AFTER_ERROR:
            self._sentinels.rotate()
            self._ask_if_older_than(0)
        return node != self._primary

    def _ask_if_older_than(self, seconds: float) -> None:
        """Refresh the primary. If no Sentinel answers, none can fail over, so keep the old one."""
        if time.monotonic() >= max(self._asked_at + seconds, self._silent_until):
            with suppress(redis.RedisError):
                self._ask()

    def _ask(self) -> Address:
        # Set this first, so that other threads do not queue up behind this one.
        self._asked_at = time.monotonic()
        try:
            _, (host, port) = self._sentinels.ask(
                *("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service),
                unknown=f"No Sentinel watches a primary called {self._service!r}.",
            )
        except redis.RedisError as error:
            if time.monotonic() - self._asked_at >= DISCOVERY_TIMEOUT:
                self._silent_until = time.monotonic() + _PAUSE_WHILE_SILENT
            raise type(error)(f"Asking its Sentinels failed. {error}") from error
        self._primary = primary = host, int(port)
        return primary


def _address_of(client: redis.Redis) -> Address:
    options = client.connection_pool.connection_kwargs
    return options["host"], options["port"]
