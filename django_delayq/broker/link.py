"""Connections to Redis: running scripts on them, resending safely, and naming what went wrong."""

import os
import secrets
from typing import Any

import redis

from ..conf import Config
from ..exceptions import BrokerError, BrokerUnavailable
from . import endpoint
from .scripts import script

# Replies that say the server cannot serve now, as opposed to the request being wrong.
_PASSING = ("BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS", "TRYAGAIN")

Argument = bytes | str | int


class Link:
    """One connection, for one thread at a time. Its writes are numbered under its own name."""

    def __init__(self, server: "Server", sender: str | None = None) -> None:
        self._server = server
        self._connection = server.new_connection()
        config = server.config
        self._caller = f"{config.audit} {config.audit_backlog} {sender or secrets.token_hex(8)} "
        self._number = 0
        self._connected = False
        self.connects = 0

    def next_number(self) -> int:
        self._number += 1
        return self._number

    def run(self, name: str, queue: str, number: int, *arguments: Argument) -> Any:
        """Run a script. Sending the same `number` again never repeats a write."""
        source, sha = script(name)
        rest = (1, self._server.key(queue, "meta"), f"{self._caller}{number}", *arguments)
        try:
            try:
                return self._call("EVALSHA", sha, *rest)
            except redis.exceptions.NoScriptError:
                return self._call("EVAL", source, *rest)
        except redis.RedisError as error:
            raise self._server.explain(error) from error

    def command(self, *arguments: Argument) -> Any:
        """Send a plain command, which must be safe to send twice."""
        try:
            return self._call(*arguments)
        except redis.RedisError as error:
            raise self._server.explain(error) from error

    def close(self) -> None:
        self._connected = False
        self._connection.disconnect()

    def _call(self, *arguments: Argument) -> Any:
        # A connection that was idle may have been closed since, which says nothing about Redis.
        if self._connected:
            try:
                return self._send(arguments)
            except redis.ConnectionError:
                pass
        return self._send(arguments)

    def _send(self, arguments: tuple[Argument, ...]) -> Any:
        connection = self._connection
        try:
            if not self._connected:
                connection.connect()
                self._connected = True
                self.connects += 1
            connection.send_command(*arguments)
            return connection.read_response()
        except redis.exceptions.ReadOnlyError:
            # The name may lead to the new primary by now.
            self.close()
            raise
        except redis.ResponseError:
            raise
        except BaseException:
            # Whatever cut this short, the reply must not be read as that of the next command.
            self.close()
            raise


class Server:
    """The configured Redis. Any thread may run scripts through it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.address = endpoint.describe(config)
        self.pool = endpoint.make_pool(config)
        self._idle: list[Link] = []
        self._pid = os.getpid()

    def key(self, queue: str, name: str) -> str:
        return f"{self.config.prefix}:{{{queue}}}:{name}"

    def new_connection(self) -> Any:
        return self.pool.connection_class(**self.pool.connection_kwargs)

    def run(self, name: str, queue: str, *arguments: Argument) -> Any:
        if self._pid != os.getpid():
            # After a fork, the connections and their senders' names still belong to the parent.
            self._idle, self._pid = [], os.getpid()
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self)
        try:
            return link.run(name, queue, link.next_number(), *arguments)
        finally:
            self._idle.append(link)

    def explain(self, error: redis.RedisError) -> BrokerError:
        where, text = f"Redis at {self.address}", str(error)
        if isinstance(error, redis.AuthenticationError):
            return AccessDenied(f"{where} refused the user name or password: {text}")
        if isinstance(error, redis.exceptions.OutOfMemoryError) or text.startswith("OOM"):
            return BrokerUnavailable(f"{where} is full. Raise its maxmemory, or let queues drain.")
        if isinstance(error, redis.TimeoutError):
            return BrokerUnavailable(
                f"{where} did not answer in time, so the operation may or may not have happened."
            )
        if isinstance(error, redis.ConnectionError):
            return BrokerUnavailable(f"{where} cannot be reached: {text}")
        if isinstance(
            error, redis.exceptions.ReadOnlyError | redis.exceptions.MasterDownError
        ) or text.startswith(_PASSING):
            return BrokerUnavailable(f"{where} is not serving: {text}")
        if text.startswith("FORMAT "):
            return BrokerError(
                f"{where} holds jobs in format {text.split()[1]}, which this version of "
                "django-delayq cannot read. Upgrade it."
            )
        if "unexpected symbol near '#'" in text:
            return BrokerError(f"{where} is too old. Use Redis 7.0 or later, or Valkey.")
        return BrokerError(f"{where} refused a command: {text}")


class AccessDenied(BrokerUnavailable):
    """Waiting will not help: the credentials are wrong."""
