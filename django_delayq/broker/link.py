"""Connections to Redis: running scripts on them, resending safely, and naming what went wrong."""

import os
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import redis

from ..conf import Config
from ..exceptions import BrokerError, BrokerUnavailable
from . import endpoint
from .breaker import Breaker
from .clock import Clock, ticks
from .scripts import script

# Replies that say the server cannot serve now, as opposed to the request being wrong.
_PASSING = ("BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS", "TRYAGAIN")
_HASTY_SECONDS = 1

Argument = bytes | str | int
# A sender and the number of one of its writes.
Origin = tuple[str, int]


class Runner(Protocol):
    def run(self, name: str, queue: str, *arguments: Argument) -> Any: ...


class Link:
    """One connection, for one thread at a time. Its writes are numbered under its own name."""

    def __init__(
        self, server: "Server", sender: str | None = None, timeout: float | None = None
    ) -> None:
        self._server = server
        self._connection = server.new_connection(timeout)
        self._connected = False
        self.connects = 0
        self.unanswered = 0  # requests that Redis may have carried out, or yet may
        self.rename(sender)

    def rename(self, sender: str | None = None) -> None:
        config = self._server.config
        self.sender = sender or secrets.token_hex(8)
        self._caller = f"{config.audit} {config.audit_backlog} {self.sender} "
        self._number = 0

    def next_number(self) -> int:
        self._number += 1
        return self._number

    def run(self, name: str, queue: str, number: int, *arguments: Argument) -> Any:
        """Run a script. Sending the same `number` again never repeats a write."""
        return self.run_with(name, queue, number, lambda: arguments)

    def run_with(
        self, name: str, queue: str, number: int, arguments: Callable[[], Sequence[Argument]]
    ) -> Any:
        """The same, for arguments that depend on the connection on which they are sent."""
        source, sha = script(name)
        head = (1, self._server.key(queue, "meta"), f"{self._caller}{number}")
        try:
            try:
                return self._call(lambda: ("EVALSHA", sha, *head, *arguments()))
            except redis.exceptions.NoScriptError:
                return self._call(lambda: ("EVAL", source, *head, *arguments()))
        except redis.RedisError as error:
            raise self._server.explain(error) from error

    def command(self, *arguments: Argument) -> Any:
        """Send a plain command, which must be safe to send twice."""
        try:
            return self._call(lambda: arguments)
        except redis.RedisError as error:
            raise self._server.explain(error) from error

    def close(self) -> None:
        self._connected = False
        self._connection.disconnect()

    def _call(self, command: Callable[[], tuple[Argument, ...]]) -> Any:
        # A connection that was idle may have been closed since, which says nothing about Redis.
        if self._connected:
            try:
                return self._send(command())
            except redis.ConnectionError:
                pass
        try:
            self._connection.connect()
        except BaseException:
            self.close()
            raise
        self._connected = True
        self.connects += 1
        return self._send(command())

    def _send(self, arguments: tuple[Argument, ...]) -> Any:
        connection = self._connection
        try:
            connection.send_command(*arguments)
            return connection.read_response()
        except (redis.exceptions.ReadOnlyError, redis.BusyLoadingError):
            # The name may lead to another primary by now.
            self.close()
            raise
        except redis.ResponseError:
            raise
        except BaseException:
            # Whatever cut this short, the reply must not be read as that of the next command.
            self.unanswered += 1
            self.close()
            raise


class Links:
    """As many links as there are threads that run scripts at once."""

    def __init__(self, server: "Server", timeout: float | None = None) -> None:
        self._server = server
        self._timeout = timeout
        self._idle: list[Link] = []
        self._pid = os.getpid()
        self._clock_asked = False

    def run(self, name: str, queue: str, *arguments: Argument, sender: str | None = None) -> Any:
        """With `sender`, the script is that sender's one write."""
        if self._pid != os.getpid():
            # After a fork, the connections and their senders' names still belong to the parent.
            self._idle, self._pid = [], os.getpid()
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self._server, timeout=self._timeout)
        if sender:
            link.rename(sender)
        number, name_is_spent, unanswered = link.next_number(), bool(sender), link.unanswered
        try:
            reply = link.run(name, queue, number, *arguments)
        except BrokerUnavailable as error:
            # The outbox may take the write over. A later one from this sender would void it.
            # Each such name costs a receipt for a day, so a plain refusal spends none.
            if link.unanswered != unanswered:
                error._origin, name_is_spent = (link.sender, number), True
            raise
        else:
            if not self._clock_asked:
                self._ask_the_time(link, queue)
            return reply
        finally:
            if name_is_spent:
                link.rename()
            self._idle.append(link)

    def _ask_the_time(self, link: Link, queue: str) -> None:
        """Once Redis is out of reach, it is too late to ask."""
        self._clock_asked = True
        clock, asked = self._server.clock, ticks()
        if not clock.is_known:
            with suppress(BrokerError):
                clock.observe(link.run("clock", queue, 0), asked)


class Server:
    """The configured Redis. Any thread may run scripts through it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.address = endpoint.describe(config)
        self.pool = endpoint.make_pool(config)
        self.clock = Clock()
        self.links = Links(self)
        # For callers who can turn to the outbox, and should do so soon.
        self.breaker = Breaker(Links(self, _HASTY_SECONDS))

    def key(self, queue: str, name: str) -> str:
        return f"{self.config.prefix}:{{{queue}}}:{name}"

    def new_connection(self, timeout: float | None = None) -> Any:
        options = dict(self.pool.connection_kwargs)
        if timeout is not None:
            for name in ("socket_timeout", "socket_connect_timeout"):
                options[name] = min(options.get(name) or timeout, timeout)
        return self.pool.connection_class(**options)

    def run(self, name: str, queue: str, *arguments: Argument) -> Any:
        return self.links.run(name, queue, *arguments)

    def set_clock(self, queue: str) -> None:
        """Bring `clock` up to date, unless it is, or Redis is out of reach."""
        if not self.clock.is_fresh:
            asked = ticks()
            with suppress(BrokerError):
                self.clock.observe(self.breaker.run("clock", queue), asked)

    def explain(self, error: redis.RedisError) -> BrokerError:
        where, text = f"Redis at {self.address}", str(error)
        if isinstance(error, redis.AuthenticationError):
            return AccessDenied(f"{where} refused the user name or password: {text}")
        if isinstance(error, redis.exceptions.OutOfMemoryError) or text.startswith("OOM"):
            return RedisFull(f"{where} is full. Raise its maxmemory, or let queues drain.")
        if isinstance(error, redis.TimeoutError):
            return BrokerUnavailable(
                f"{where} did not answer in time, so the request may or may not have reached it."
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


class RedisFull(BrokerUnavailable):
    """Redis is at its maxmemory, and takes only what needs no room."""


class AccessDenied(BrokerUnavailable):
    """Waiting will not help: the credentials are wrong."""
