"""Turns errors in a project's own Redis login code into connection errors."""

import ssl
from collections.abc import Callable
from functools import partial
from typing import Any

import redis


def guarded(options: dict[str, Any]) -> dict[str, Any]:
    """Wrap the two options that run user code, whose exceptions redis-py would pass on."""
    options = dict(options)
    if provider := options.get("credential_provider"):
        options["credential_provider"] = _GuardedProvider(provider)
    if connect := options.get("redis_connect_func"):
        options["redis_connect_func"] = partial(_call, "redis_connect_func", connect)
    return options


class _GuardedProvider(redis.CredentialProvider):
    def __init__(self, provider: redis.CredentialProvider) -> None:
        self._provider = provider

    def get_credentials(self) -> Any:
        return _call("credential provider", lambda: tuple(self._provider.get_credentials()))


def _call(name: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except redis.RedisError:
        raise
    except Exception as error:
        raise redis.ConnectionError(f"Its {name} raised {type(error).__name__}: {error}") from error


def with_host_name_check(options: dict[str, Any]) -> dict[str, Any]:
    """Check TLS host names by default. redis-py 5 would send the password to the wrong host."""
    is_verified = options.get("ssl_cert_reqs", "required") not in (None, "none", ssl.CERT_NONE)
    return {"ssl_check_hostname": is_verified, **options}
