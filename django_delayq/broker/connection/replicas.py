"""Implements DELAYQ["WAIT"]: a write that only Redis has must reach the replicas too."""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from ...core.conf import Config
from ...exceptions import BrokerUnavailable
from .topology import Argument

# Writes that bypass the outbox, and event batches, since storing one deletes outbox rows.
AWAITED = frozenset({"enqueue", "enqueue_plain", "cancel", "reschedule", "offer_events"})

_WAIT_MILLIS = 500
# After a failover, replicas can be missing for long. Assume so for this many seconds.
_SHORT_FOR = 5


class _Client(Protocol):
    unanswered: int

    def run(self, name: str, queue: str, number: int, *arguments: Argument) -> Any: ...

    def wait_for_replicas(self, count: int, millis: int) -> int: ...


class Replicas:
    def __init__(self, config: Config, address: str, shard_of: Callable[[str], str]) -> None:
        self._count = config.wait
        self._records_all_jobs = config.audit == "all"
        self._address = address
        self._shard_of = shard_of
        self._short_until: dict[str, float] = {}

    def run(self, client: _Client, name: str, queue: str, number: int, *arguments: Argument) -> Any:
        shard = self._shard_of(queue)
        is_short = time.monotonic() < self._short_until.get(shard, -math.inf)
        if is_short and name.startswith("enqueue"):
            raise self._shortage("a moment ago, so this one was not sent")
        reply = client.run(name, queue, number, *arguments)
        if name == "offer_events" and reply[0] != b"batch":
            return reply
        # If every job has an audit record, that replaces its outbox row, so do not hold it up.
        is_optional = name == "offer_events" and self._records_all_jobs
        if is_optional and is_short:
            return reply
        if client.wait_for_replicas(self._count, _WAIT_MILLIS) >= self._count:
            self._short_until.pop(shard, None)
            return reply
        self._short_until[shard] = time.monotonic() + _SHORT_FOR
        if is_optional:
            return reply
        client.unanswered += 1
        raise self._shortage("in time. The primary has it, but a failover would lose it")

    def _shortage(self, detail: str) -> BrokerUnavailable:
        return BrokerUnavailable(
            f'Redis at {self._address} did not get a write to DELAYQ["WAIT"] = '
            f"{self._count} of its replicas {detail}."
        )
