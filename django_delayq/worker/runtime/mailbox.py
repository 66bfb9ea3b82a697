"""Reading what other threads have put in a queue."""

from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


def drain(mailbox: SimpleQueue[T], timeout: float = 0) -> Iterator[T]:
    """Wait up to `timeout` for a first message, and go on until there is none left."""
    with suppress(Empty):
        yield mailbox.get(timeout=timeout)
        while True:
            yield mailbox.get_nowait()
