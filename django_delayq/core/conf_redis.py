"""Validates the settings that say which Redis to use. No message reveals a URL or a token."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings

from ..exceptions import InvalidOption
from .redis_url import read_redis_url, unquoted
from .text import suggest

REST_SCHEMES = ("https", "http")
_LAST_PORT = 65535
_NODE = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})", re.ASCII)


def _is_django_redis(alias: str) -> bool:
    cache = settings.CACHES[alias]
    # Recognize a project's own subclass of the backend by django-redis's CLIENT_CLASS option.
    return "django_redis" in cache.get("BACKEND", "") or "CLIENT_CLASS" in cache.get("OPTIONS", {})


def cache_location(alias: str) -> str:
    """The cache's first location, which is the one it writes to."""
    location: Any = settings.CACHES[alias].get("LOCATION") or ""
    if isinstance(location, str):
        location = re.split("," if _is_django_redis(alias) else "[,;]", unquoted(location))
    return unquoted(str(next(iter(location))))


def cache_url(alias: str) -> str:
    """The validated location of the cache that the queue takes its settings from."""
    return read_redis_url(cache_location(alias), f'The LOCATION of CACHES["{alias}"]')


def read_cache(value: object, name: str) -> str:
    if not isinstance(value, str) or value not in settings.CACHES:
        hint = suggest(value, settings.CACHES)
        raise InvalidOption(f"{name} is {value!r}, which is no alias in CACHES. {hint}")
    if not _is_django_redis(value):
        raise InvalidOption(
            f"{name} is {value!r}, which is not a django-redis cache. Set its BACKEND to "
            '"django_redis.cache.RedisCache", or use DELAYQ["URL"].'
        )
    if not settings.CACHES[value].get("LOCATION"):
        raise InvalidOption(f"{name} is {value!r}, which has no LOCATION. Give it a Redis URL.")
    cache_url(value)
    return value


def _is_rest(url: object) -> bool:
    return isinstance(url, str) and url.partition("://")[0] in REST_SCHEMES


def read_url(value: object, name: str) -> str:
    value = unquoted(value) if isinstance(value, str) else value
    if not _is_rest(value):
        return read_redis_url(value, name)
    match = re.fullmatch(r"https?://[\w.-]+(?::(\d{1,5}))?(/[\w./-]*)?", str(value), re.ASCII)
    if not match or int(match[1] or 0) > _LAST_PORT:
        raise InvalidOption(
            f'{name} must be a REST URL such as "https://name.upstash.io", with no credentials or '
            'options. The token goes in DELAYQ["TOKEN"].'
        )
    return str(value)


def read_token(value: object, name: str) -> str:
    if not isinstance(value, str) or not re.fullmatch("[!-~]+", unquoted(value)):
        raise InvalidOption(f"{name} must be Upstash's REST token: text with no spaces in it.")
    return unquoted(value)


def read_cluster(value: object, name: str) -> tuple[tuple[str, int], ...] | None:
    """The seed nodes besides the URL's, or None if Redis is not a Cluster."""
    if isinstance(value, bool):
        return () if value else None
    seeds = value if isinstance(value, list | tuple) and value else [""]
    found = [_NODE.fullmatch(unquoted(str(seed))) for seed in seeds]
    if not all(match and int(match[2]) <= _LAST_PORT for match in found):
        raise InvalidOption(
            f'{name} must be True, False or a list of further nodes such as ["10.0.0.2:6379"].'
        )
    return tuple((match[1], int(match[2])) for match in found if match)


def conflicts(given: Mapping[str, Any], values: Mapping[str, Any]) -> Iterator[str]:
    """A message for each conflict between settings. `values` are the valid ones of `given`."""
    url = values.get("url") or (cache_url(values["cache"]) if "cache" in values else None)
    if url is None:
        return
    is_cluster = values.get("cluster") is not None
    if _is_rest(url):
        if "TOKEN" not in given:
            yield (
                'DELAYQ["URL"] is a REST URL, which needs Upstash\'s token in DELAYQ["TOKEN"]. '
                "For any other Redis, write a redis://, rediss:// or unix:// URL."
            )
        if is_cluster or values.get("wait"):
            yield 'Upstash\'s REST API has no use for DELAYQ["CLUSTER"] or ["WAIT"]. Remove them.'
        return
    if "TOKEN" in given:
        yield 'DELAYQ["TOKEN"] is for an https:// URL. Redis\'s password goes in its URL.'
    if not is_cluster:
        return
    parts = urlsplit(url)
    cache: Any = settings.CACHES.get(values.get("cache", ""), {})
    if parts.scheme == "unix" or "SENTINELS" in cache.get("OPTIONS", {}):
        yield 'DELAYQ["CLUSTER"] needs the host and port of a node, not a socket or Sentinels.'
    elif parse_qs(parts.query).get("db", [parts.path])[0].strip("/0"):
        yield "A Redis Cluster has only the database 0. Take the number out of its URL."
