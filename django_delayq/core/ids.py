"""Job ids: `<queue>.<token>`, so that an id alone leads to the job. Redis stores only the token.

A token is 20 digits of lower-case base 32: 45 bits of time, 35 random bits, and a 20-bit partition.
One process's tokens ascend, so jobs due in the same millisecond run in enqueue order.

The outbox keeps the operations of a partition in order. A keyed job's partition is a hash of its
key, so operations by id and by key stay in order without anyone looking the job up.
"""

import functools
import hashlib
import os
import re
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable

QUEUE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}"

_ID = re.compile(rf"({QUEUE_NAME})\.([0-9a-v]{{20}})")
_DIGITS = "0123456789abcdefghijklmnopqrstuv"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
_SHIFTS = range(60, -1, -10)
_RANDOM_BITS = 35
_PARTITION_DIGITS = 4
# Tokens ascend through a step back of the clock of up to a minute. After a larger one they follow
# the clock again, since erasure and recovery rely on the time in a token.
_MAX_LEAD = 60_000 << _RANDOM_BITS


class _Tokens:
    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._last = self._spare_partition = 0

    def take(self, count: int, partition: str = "") -> list[str]:
        """Makes `count` tokens in one partition, which is random unless it is given."""
        floor = (time.time_ns() // 1_000_000) << _RANDOM_BITS
        with self._lock:
            if not floor <= self._last < floor + _MAX_LEAD:
                entropy = int.from_bytes(os.urandom(8))
                self._last, self._spare_partition = floor | entropy >> 65 - _RANDOM_BITS, entropy
            number = self._last
            self._last += count
            self._spare_partition += 1
            partition = partition or _partition(self._spare_partition)
        return [_encode_prefix(each) + partition for each in range(number + 1, number + count + 1)]

    def rewind(self, to: int = 0) -> int:
        """Lets tokens follow a clock that a test sets back. Returns the `to` that undoes this."""
        with self._lock:
            last, self._last = self._last, to
        return last


_tokens = _Tokens()
new_tokens, rewind = _tokens.take, _tokens.rewind


def new_token(partition: str = "") -> str:
    return new_tokens(1, partition)[0]


def token_of_tick(task: str, millis: int) -> str:
    """The token of a schedule's tick. Every process gets the same one, so a repeat is detected."""
    digest = int.from_bytes(hashlib.sha256(f"{task} {millis}".encode()).digest())
    return _encode_prefix(millis << _RANDOM_BITS | digest >> 256 - _RANDOM_BITS) + _partition(
        digest
    )


def token_of_row(row_id: int, millis: int) -> str:
    """The token of a tick of a schedule's row. It has the row's id, since hashes could collide."""
    number = millis << _RANDOM_BITS | row_id % (1 << _RANDOM_BITS)
    return _encode_prefix(number) + _partition(zlib.crc32(str(row_id).encode()))


def is_of_rows(token: str, row_ids: Collection[int]) -> bool:
    """Whether the token is that of a tick of one of these schedules."""
    row_id = int(token[:-_PARTITION_DIGITS], 32) % (1 << _RANDOM_BITS)
    return row_id in row_ids and token == token_of_row(row_id, created_millis(token))


def number_of(token: str) -> int:
    """40 bits that tell a token from others with its key. lua/lib/keys.lua computes the same."""
    return int(token[8:16], 32)


def _encode_prefix(number: int) -> str:
    return _encode_high_digits(number >> 10) + _PAIRS[number & 1023]


@functools.lru_cache(1)
def _encode_high_digits(number: int) -> str:
    """Encodes all but the last two digits. Cached, since consecutive tokens mostly share them."""
    return "".join([_PAIRS[number >> shift & 1023] for shift in _SHIFTS])


def _partition(number: int) -> str:
    return _PAIRS[number >> 10 & 1023] + _PAIRS[number & 1023]


def partition_of_key(key: str) -> str:
    return _partition(zlib.crc32(key.encode()))


def partition_of_token(token: str) -> str:
    return token[-_PARTITION_DIGITS:]


def created_millis(token: str) -> int:
    """When the token was made, by its producer's clock."""
    return int(token[:-_PARTITION_DIGITS], 32) >> _RANDOM_BITS


def join(queue: str, token: str) -> str:
    return f"{queue}.{token}"


def split(job_id: object) -> tuple[str, str] | None:
    """The queue and the token, or None if the value is not a job id."""
    match = _ID.fullmatch(job_id) if isinstance(job_id, str) else None
    return (match[1], match[2]) if match else None


def by_queue(job_ids: Iterable[str]) -> dict[str, list[str]]:
    """Groups the ids' tokens by queue, skipping invalid ids."""
    tokens = defaultdict(list)
    for queue, token in filter(None, map(split, job_ids)):
        tokens[queue].append(token)
    return tokens
