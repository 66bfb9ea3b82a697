"""Makes a failure of the project's own code for logging in to Redis a failure to connect."""

import ssl
from collections.abc import Callable
from functools import partial
from typing import Any

import redis


def guarded(options: dict[str, Any]) -> dict[str, Any]:
    """A connection's options. redis-py would pass on whatever these two of them raise."""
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
    """redis-py 5 would send the password to a server whose certificate is another host's."""
    is_verified = options.get("ssl_cert_reqs", "required") not in (None, "none", ssl.CERT_NONE)
    return {"ssl_check_hostname": is_verified, **options}
