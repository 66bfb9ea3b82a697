"""Turns errors in a project's own Redis login code into connection errors."""

import ssl
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import redis


def guarded(options: dict[str, Any]) -> dict[str, Any]:
    """Wrap the two options that run user code, whose exceptions redis-py would pass on."""
    options = dict(options)
    if provider := options.get("credential_provider"):
        if isinstance(provider, str):
            # Celery's URLs name the provider's class.
            provider = resolve_name(provider)()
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


def with_tls_checks(options: dict[str, Any]) -> dict[str, Any]:
    """Check TLS host names by default. redis-py 5 would send the password to the wrong host."""
    mode = _verify_mode(options.get("ssl_cert_reqs", ssl.CERT_REQUIRED))
    checks_name = mode != ssl.CERT_NONE and options.get("ssl_check_hostname", True)
    return options | {"ssl_cert_reqs": mode, "ssl_check_hostname": checks_name}


def _verify_mode(value: object) -> ssl.VerifyMode:
    """Read `ssl_cert_reqs` as redis-py ("none"), Celery ("CERT_NONE") or `ssl` writes it."""
    text = str(int(value) if isinstance(value, int) else value).strip().upper()
    for mode in ssl.VerifyMode:
        if text.removeprefix("SSL.") in (
            mode.name,
            mode.name.removeprefix("CERT_"),
            str(mode.value),
        ):
            return mode
    raise ValueError('ssl_cert_reqs must be "required", "optional" or "none".')
