"""Queries the database for a thread that must go on even if the database hangs."""

import threading
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import TypeVar

from ...exceptions import DelayQError
from .db_connections import close_databases

T = TypeVar("T")

_TIMEOUT = 3


class DeadlineCaller:
    """Runs queries with a deadline, 3 s by default. Not thread-safe."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._stuck: threading.Thread | None = None

    def call_with_deadline(self, answers: Iterator[T], timeout: float = _TIMEOUT) -> Iterator[T]:
        """Iterate on another thread. While one that timed out still hangs, fail at once."""
        if self._stuck and self._stuck.is_alive():
            raise DelayQError("The database does not answer.")
        relayed: SimpleQueue[tuple[T] | Exception | None] = SimpleQueue()

        def relay() -> None:
            try:
                for answer in answers:
                    relayed.put((answer,))
                relayed.put(None)
            except Exception as error:
                relayed.put(error)
            close_databases()

        thread = threading.Thread(target=relay, name=self._name, daemon=True)
        thread.start()
        try:
            while message := relayed.get(timeout=timeout):
                if isinstance(message, Exception):
                    raise message
                yield from message
        except Empty:
            self._stuck = thread
            raise DelayQError("The database does not answer.") from None
