"""Whether a queue in Redis still has every write that the database has heard of."""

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
    IN_SYNC = "sound"
    PARTIAL_LOSS = "behind"  # Redis has lost its last writes
    TOTAL_LOSS = "foreign"  # it has lost them all, or it is another Redis
    DATABASE_BEHIND = "ahead"  # it has seen a later checkpoint, so the database may have gone back
    STALE_READ = "stale"  # of a delivery: what its sender has read is too old to tell


class LossCheck(NamedTuple):
    """`stored` is how far Redis believes that the database has come."""

    status: SyncStatus
    stored: Position

    @property
    def is_fresh_start(self) -> bool:
        """A new epoch, as opposed to an earlier one that has come back from a backup."""
        return self.status is SyncStatus.TOTAL_LOSS and self.stored.entry == Position().entry

    @classmethod
    def parse(cls, reply: list[bytes]) -> "LossCheck":
        status, epoch, entry, mark = (part.decode() for part in reply)
        return cls(SyncStatus(status), Position(epoch, entry, int(mark)))


def check_for_loss(
    runner: ScriptRunner, queue: str, position: Position, *, read_only: bool = False
) -> LossCheck:
    """Unless told to `read_only`, this also calls an auditor to any loss that it finds."""
    mode = "look" if read_only else "alert"
    return LossCheck.parse(runner.run("check_loss", queue, position.epoch, position.entry, mode))
