"""How far this process has sent the groups that it sends most, such as that of a busy key."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .snapshots import PgSnapshot


class SendCursor(NamedTuple):
    """If Redis has the row `token`, it has all of the group's that the snapshots show."""

    token: str
    micros: int  # when Redis applied that row
    snapshots: Mapping[str, PgSnapshot]  # by database


@dataclass(slots=True)
class PartitionUse:
    sends: int = 0
    cursor: SendCursor | None = None


@functools.lru_cache(1000)
def use_of(queue: str, partition: str) -> PartitionUse:
    return PartitionUse()
