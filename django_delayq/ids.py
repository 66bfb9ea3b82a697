"""Job ids: `<queue>.<token>`, so that an id alone leads to the job. Redis stores only the token.

A token is 45 bits of time and 55 random bits in lower-case base 32. One process's tokens always
ascend, which keeps jobs that are due in the same millisecond in the order of their enqueueing.
"""

import os
import re
import threading
import time

QUEUE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}"

_ID = re.compile(rf"({QUEUE_NAME})\.([0-9a-v]{{20}})")
_DIGITS = "0123456789abcdefghijklmnopqrstuv"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
_SHIFTS = range(90, -1, -10)
_RANDOM_BITS = 55


class _Tokens:
    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._last = 0

    def next(self) -> str:
        floor = (time.time_ns() // 1_000_000) << _RANDOM_BITS
        with self._lock:
            if self._last < floor:
                self._last = floor | int.from_bytes(os.urandom(7)) >> 1
            number = self._last = self._last + 1
        return "".join([_PAIRS[number >> shift & 1023] for shift in _SHIFTS])


new_token = _Tokens().next


def created_millis(token: str) -> int:
    """When the token was made, by its producer's clock."""
    return int(token, 32) >> _RANDOM_BITS


def join(queue: str, token: str) -> str:
    return f"{queue}.{token}"


def split(job_id: object) -> tuple[str, str] | None:
    """The queue and the token, or None for what is no job id."""
    match = _ID.fullmatch(job_id) if isinstance(job_id, str) else None
    return (match[1], match[2]) if match else None
