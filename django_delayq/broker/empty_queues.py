"""Spares a worker with many queues most of its routine polls of those that hold nothing."""

import math
import time
from collections.abc import Sequence
from typing import Any

from ..exceptions import BrokerError
from .connection.client import Client, Server

# This many queues of a shard are always polled.
ALWAYS_POLLED = 8
# Seconds for which an empty queue may go without a poll.
LONGEST_SKIP = 1200
# Seconds after which a queue that held something is looked at again.
RETEST_AFTER = 60

# Any job, lease or pending update implies one of the first keys. A flush takes the last two.
_ABSENT = (
    *("tasks", "lanes", "limiters", "limiters:alone", "running", "waiting", "dead"),
    *("leases", "chores", "expiries", "group-limits"),
)
_PRESENT = ("meta", "workers")


class EmptyQueues:
    """Finds the empty queues in three commands, however many there are.

    Each poller has one of its own, and asks it before each routine poll. Only `woken` is
    thread-safe. With a `worker`, a fourth command checks that the queues' registries still list it.
    """

    def __init__(
        self, server: Server, queues: Sequence[str], client: Client, worker: str = ""
    ) -> None:
        self._server = server
        self._client = client
        self._worker = worker.encode()
        # A Cluster's queues have a shard each, so all the rest are on one node.
        self._watched = {q for shard in server.by_shard(queues) for q in shard[ALWAYS_POLLED:]}
        self._fresh_for = min(1, server.config.lease / 6)
        self._poll_at: dict[str, float] = {}  # of the empty queues
        self._woken: set[str] = set()
        self._checked_at = self._tested_all_at = -math.inf

    def may_skip(self, queue: str) -> bool:
        """Whether the queue is empty, as it was before its last poll. If not, the caller polls."""
        if queue not in self._watched:
            return False
        if time.monotonic() >= self._checked_at + self._fresh_for:
            self._check()
        if queue in self._woken:
            self._woken.discard(queue)
            self._poll_at.pop(queue, None)
        if time.monotonic() < self._poll_at.get(queue, -math.inf):
            return True
        if queue in self._poll_at:
            self._poll_at[queue] = time.monotonic() + LONGEST_SKIP
        return False

    def woken(self, queue: str) -> None:
        """Note that the queue has changed, even if no check comes in time to see that."""
        self._woken.add(queue)

    def poll_all(self) -> None:
        """Skip no queue's next poll."""
        self._poll_at = dict.fromkeys(self._poll_at, -math.inf)

    def _check(self) -> None:
        queues = list(self._poll_at)
        if time.monotonic() >= self._tested_all_at + RETEST_AFTER:
            queues, self._tested_all_at = sorted(self._watched), time.monotonic()
        try:
            self._poll_at = {q: self._poll_at.get(q, -math.inf) for q in self._empty_among(queues)}
        except BrokerError:
            self._poll_at = {}  # The polls will report what is wrong.
        self._checked_at = time.monotonic()

    def _empty_among(self, queues: list[str]) -> list[str]:
        if not queues or self._are_empty(queues):
            return queues
        half = len(queues) // 2
        return self._empty_among(queues[:half]) + self._empty_among(queues[half:]) if half else []

    def _are_empty(self, queues: list[str]) -> bool:
        def keys(*names: str) -> list[str]:
            return [self._server.key(queue, name) for queue in queues for name in names]

        def ask(*command: str) -> Any:
            return self._client.command(queues[0], *command)

        return (
            not ask("EXISTS", *keys(*_ABSENT))
            # TOUCH counts like EXISTS, and also keeps Redis from taking the keys for unused.
            and ask("TOUCH", *keys(*_PRESENT)) == len(_PRESENT) * len(queues)
            and not ask("XREAD", "COUNT", "1", "STREAMS", *keys("events"), *["0"] * len(queues))
            and (
                not self._worker
                or self._worker in ask("ZINTER", str(len(queues)), *keys("workers"))
            )
        )
