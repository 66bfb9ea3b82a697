"""Which Redis the settings mean, and how to connect to it."""

import socket
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django_redis.pool import get_connection_factory  # type: ignore[import-untyped]
from redis import ConnectionPool, RedisError, SSLConnection
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from ...core.conf import Config
from ...core.conf_redis import REST_SCHEMES, cache_location, cache_url
from ...exceptions import ConfigurationError
from . import credentials
from .cluster import Cluster
from .sentinel import Sentinel
from .topology import Topology

_DEFAULTS = {"protocol": 2, "socket_timeout": 5, "socket_connect_timeout": 5}
_BAD_OPTION = (AttributeError, ImportError, ImproperlyConfigured, RedisError, TypeError, ValueError)
_LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0"}


class Database(NamedTuple):
    """What two URLs must share for FLUSHDB on one to erase the other."""

    server: str
    number: str


def _cache_options(alias: str) -> dict[str, Any]:
    """Return a copy of the cache's options, since django-redis modifies what it is given."""
    cache: dict[str, Any] = settings.CACHES[alias]
    return dict(cache.get("OPTIONS", {}))


def queue_url(config: Config) -> str:
    return config.url or cache_url(str(config.cache))


def _number_in_options(alias: str) -> object:
    options = _cache_options(alias)
    # Django's own backend takes the number as an option, django-redis among the pool's.
    return options.get("db", options.get("CONNECTION_POOL_KWARGS", {}).get("db", 0))


def cache_database(alias: str) -> Database:
    return _database_of(cache_location(alias), _number_in_options(alias))


def queue_database(config: Config) -> Database:
    return _database_of(queue_url(config), _number_in_options(config.cache) if config.cache else 0)


def _database_of(url: str, default_number: object) -> Database:
    parts = urlsplit(url)
    if parts.scheme == "unix":
        server, in_path = parts.path, ""
    else:
        host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
        server, in_path = f"{host}:{parts.port or 6379}", parts.path.strip("/")
        # Upstash's REST API and its port 6379 lead to the same, only database.
        in_path = "" if parts.scheme in REST_SCHEMES else in_path
    number = parse_qs(parts.query).get("db", [in_path or str(default_number)])[0]
    return Database(server, number.lstrip("0") or "0")


def describe(config: Config) -> str:
    """The address for people to read, without a user name or a password."""
    parts, number = urlsplit(queue_url(config)), queue_database(config).number
    if parts.scheme == "unix":
        return f"unix://{parts.path}?db={number}"
    server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    return server if config.token else f"{server}/{number}"


def describe_with_machine(config: Config) -> str:
    """Like `describe`, with this machine's name added if the address is local."""
    is_local = urlsplit(queue_url(config)).hostname in _LOOPBACK
    return f"{describe(config)} on {socket.gethostname()}" if is_local else describe(config)


def make_topology(config: Config) -> Topology:
    if config.token is not None:
        return _rest(queue_url(config), config.token)
    try:
        topology = _over_tcp(config)
        # Only a connection checks the options' names. Making one opens no socket.
        topology.new_connection(None)
    except _BAD_OPTION as error:
        raise ConfigurationError(f"The Redis URL cannot be used: {error}") from None
    topology.replicas = config.wait
    return topology


def _rest(url: str, token: str) -> Topology:
    try:
        from .upstash import UpstashRest
    except ImportError as error:
        raise ConfigurationError(
            f"Upstash's REST API needs django-delayq's extra \"upstash\": {error}."
        ) from None
    return UpstashRest(url, token, _DEFAULTS["socket_timeout"])


def _over_tcp(config: Config) -> Topology:
    """Build a topology from a pool's settings only, since django-redis shares pools by URL."""
    if config.cache is None:
        pool = ConnectionPool.from_url(queue_url(config), **_DEFAULTS)
    else:
        pool = _pool_like_cache(config.cache)
    # Replies stay bytes, and redis-py must not resend anything by itself.
    options = pool.connection_kwargs | {
        "decode_responses": False,
        "encoding": "utf-8",
        "retry": Retry(NoBackoff(), 0),
        "health_check_interval": 0,
    }
    if issubclass(pool.connection_class, SSLConnection):
        options = credentials.with_tls_checks(options)
    if isinstance(pool, SentinelConnectionPool):
        return Sentinel(pool, options)
    if config.cache and "SENTINELS" in _cache_options(config.cache):
        raise ValueError(
            f'CACHES["{config.cache}"] has SENTINELS, which django-redis ignores without the '
            'option "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory".'
        )
    if config.cluster is not None:
        return Cluster(pool.connection_class, options, config.cluster)
    return Topology(pool.connection_class, options)


def _pool_like_cache(alias: str) -> ConnectionPool:
    factory = get_connection_factory(options=_cache_options(alias))
    pool: ConnectionPool = factory.get_connection_pool(
        {**_DEFAULTS, **factory.make_connection_params(cache_url(alias))}
    )
    return pool
