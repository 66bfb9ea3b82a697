"""Checks that a queue in Redis still has every write that the database has recorded."""

from enum import StrEnum
from typing import NamedTuple

from .connection.client import ScriptRunner


class Position(NamedTuple):
    """A place in a queue's audit stream. `mark` is the database's own name for it."""

    epoch: str = "-"
    entry: str = "0-0"
    mark: int = 0

    def follows(self, earlier: "Position") -> bool:
        own, other = (tuple(map(int, place.entry.split("-"))) for place in (self, earlier))
        return self.epoch == earlier.epoch and own >= other


class SyncStatus(StrEnum):
    IN_SYNC = "in_sync"
    PARTIAL_LOSS = "partial_loss"  # Redis has lost its last writes
    TOTAL_LOSS = "total_loss"  # Redis has lost them all, or is another server
    DATABASE_BEHIND = "database_behind"  # Redis saw a later checkpoint, as after a backup restore
    STALE_READ = "stale_read"  # a delivery's sender read the database too long ago


class LossCheck(NamedTuple):
    """The result of a check. `stored` is the checkpoint that Redis expects the database at."""

    status: SyncStatus
    stored: Position

    @property
    def is_fresh_start(self) -> bool:
        """Whether Redis has a new epoch, rather than an earlier one restored from a backup."""
        return self.status is SyncStatus.TOTAL_LOSS and self.stored.entry == Position().entry

    @classmethod
    def parse(cls, reply: list[bytes]) -> "LossCheck":
        status, epoch, entry, mark = (part.decode() for part in reply)
        return cls(SyncStatus(status), Position(epoch, entry, int(mark)))


def check_for_loss(
    runner: ScriptRunner, queue: str, position: Position, *, read_only: bool = False
) -> LossCheck:
    """Compare Redis with a checkpoint. Unless `read_only`, a loss wakes the audit writers."""
    mode = "look" if read_only else "alert"
    return LossCheck.parse(runner.run("check_loss", queue, position.epoch, position.entry, mode))
