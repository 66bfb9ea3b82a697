"""Upstash's REST API, for hosts without TCP, made to look like one of redis-py's connections."""

from typing import Any

import httpx
import redis
import upstash_redis
from redis.connection import DefaultParser
from upstash_redis.errors import UpstashError

from .topology import Argument, Topology

_TRY_LATER = httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS


class UpstashRest(Topology):
    has_pubsub = False

    def __init__(self, url: str, token: str, timeout: float) -> None:
        super().__init__(_Connection, {"url": url, "token": token, "socket_timeout": timeout})


class _Connection:
    _client: upstash_redis.Redis | None = None

    def __init__(self, url: str, token: str, socket_timeout: float, **others: object) -> None:
        self._url = url
        self._token = token
        self._timeout = socket_timeout
        self._command: list[str] = []

    def connect(self) -> None:
        try:
            # All that we store is UTF-8, which needs no base64.
            self._client = upstash_redis.Redis(
                self._url, self._token, rest_encoding=None, rest_retries=0, allow_telemetry=False
            )
        except (OSError, ValueError, ImportError) as error:
            problem = f"The environment's certificates or proxy cannot be used. {error}"
            raise redis.ConnectionError(problem) from error
        # The SDK has no timeout option, and reports failed commands and failed servers alike.
        http = self._client._http._client
        http.timeout = httpx.Timeout(self._timeout)
        http.event_hooks = {"response": [_check_status]}

    def disconnect(self) -> None:
        if self._client is not None:
            self._client.close()  # type: ignore[no-untyped-call]

    def send_command(self, *arguments: Argument) -> None:
        self._command = [
            argument.decode() if isinstance(argument, bytes) else str(argument)
            for argument in arguments
        ]

    def read_response(self) -> Any:
        assert self._client is not None
        try:
            return _as_bytes(self._client.execute(self._command))
        except UpstashError as error:
            raise DefaultParser.parse_error(str(error)) from None  # type: ignore[no-untyped-call]
        except httpx.TimeoutException as error:
            raise redis.TimeoutError(str(error)) from error
        except httpx.HTTPError as error:
            raise redis.ConnectionError(str(error) or type(error).__name__) from error
        except (AssertionError, AttributeError, KeyError, ValueError):
            raise redis.ConnectionError("Its reply is not that of Upstash's REST API.") from None


def _check_status(response: httpx.Response) -> None:
    status = f"HTTP {response.status_code} {response.reason_phrase}"
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise redis.AuthenticationError(f'{status}. Check DELAYQ["TOKEN"].')
    if response.is_server_error or response.status_code in _TRY_LATER:
        raise redis.ConnectionError(status)


def _as_bytes(reply: object) -> object:
    if isinstance(reply, list):
        return list(map(_as_bytes, reply))
    return reply.encode() if isinstance(reply, str) else reply
