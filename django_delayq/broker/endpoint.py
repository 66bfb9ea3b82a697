"""Which Redis the settings mean, and how to connect to it."""

from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django_redis.pool import get_connection_factory  # type: ignore[import-untyped]
from redis import ConnectionPool
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..conf import Config, cache_url
from ..exceptions import ConfigurationError

_DEFAULTS = {"protocol": 2, "socket_timeout": 5, "socket_connect_timeout": 5}
_LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0"}


class Database(NamedTuple):
    """What two URLs must share for FLUSHDB on one to erase the other."""

    server: str
    number: str


def _cache_options(alias: str) -> dict[str, Any]:
    """A copy, since django-redis writes to the options that it is given."""
    cache: dict[str, Any] = settings.CACHES[alias]
    return dict(cache.get("OPTIONS", {}))


def queue_url(config: Config) -> str:
    return config.url or cache_url(str(config.cache))


def cache_database(alias: str) -> Database:
    options = _cache_options(alias)
    # Django's own backend takes the number as an option, django-redis among the pool's.
    number = options.get("db", options.get("CONNECTION_POOL_KWARGS", {}).get("db", 0))
    return _database_of(cache_url(alias), number)


def queue_database(config: Config) -> Database:
    return _database_of(config.url) if config.url else cache_database(str(config.cache))


def _database_of(url: str, default_number: object = 0) -> Database:
    parts = urlsplit(url)
    if parts.scheme == "unix":
        server, in_path = parts.path, ""
    else:
        host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
        server, in_path = f"{host}:{parts.port or 6379}", parts.path.strip("/")
    number = parse_qs(parts.query).get("db", [in_path or str(default_number)])[0]
    return Database(server, number.lstrip("0") or "0")


def describe(config: Config) -> str:
    """The address for people to read, without a user name or a password."""
    parts, number = urlsplit(queue_url(config)), queue_database(config).number
    if parts.scheme == "unix":
        return f"unix://{parts.path}?db={number}"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{number}"


def make_pool(config: Config) -> ConnectionPool:
    """A pool of our own: django-redis shares its pools by URL, whatever their options."""
    try:
        if config.cache is None:
            pool = ConnectionPool.from_url(queue_url(config), **_DEFAULTS)
        else:
            pool = _pool_like_cache(config.cache)
        # Only a connection checks the options' names. Making one opens no socket.
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"The Redis URL cannot be used: {error}") from None
    # Replies stay bytes, and nothing is resent behind our back.
    pool.connection_kwargs.update(
        decode_responses=False,
        encoding="utf-8",
        retry=Retry(NoBackoff(), 0),
        health_check_interval=0,
    )
    return pool


def _pool_like_cache(alias: str) -> ConnectionPool:
    factory = get_connection_factory(options=_cache_options(alias))
    pool: ConnectionPool = factory.get_connection_pool(
        {**_DEFAULTS, **factory.make_connection_params(cache_url(alias))}
    )
    return pool
