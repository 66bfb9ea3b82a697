"""Splits work so that no script keeps Redis busy for long."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_MAX_ITEMS = 100
_MAX_BYTES = 256 * 1024


def in_batches(
    items: Iterable[T],
    size_of: Callable[[T], int],
    max_items: int = _MAX_ITEMS,
    max_bytes: int = _MAX_BYTES,
) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= max_items or size >= max_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
