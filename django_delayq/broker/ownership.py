"""Which installation a queue in Redis belongs to."""

from typing import NamedTuple

from .connection.client import ScriptRunner
from .loss_check import Position


class Owner(NamedTuple):
    token: str  # empty until a process that knows its installation has written
    stored: Position  # the checkpoint of the owner's database
    last_delivery: str  # "<name> <partition> <database>" of the newest unrecorded outbox row
    has_last_receipt: bool  # whether the newest recorded outbox row still has its receipt
    is_unanswered: bool  # no worker with a database has responded since the last `ask`
    listeners: int  # how many subscribers received the `ask`
    rows_fired: int  # the millisecond up to which the owner's schedule rows have fired


class Ownership:
    """Reads and changes a queue's owner. Any installation may make these calls."""

    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def look(self) -> Owner:
        return self._run("look")

    def ask(self) -> Owner:
        """Wake the owner's workers. They answer if they can read their database."""
        return self._run("ask")

    def hand_over(self, old_token: str, new_token: str, *, new_epoch: bool = False) -> None:
        """Give the queue to another installation, if it still has `old_token`.

        With `new_epoch`, Redis also forgets the old owner's checkpoint.
        """
        self._run("hand_over", old_token, new_token, f"{new_epoch:d}")

    def _run(self, *arguments: str) -> Owner:
        reply = self._runner.run("manage_ownership", self._queue, *arguments)
        token, epoch, entry, mark, delivery = (text.decode() for text in reply[:5])
        has_receipt, is_asked, *numbers = reply[5:]
        stored = Position(epoch or "-", entry, int(mark))
        return Owner(token, stored, delivery, bool(has_receipt), bool(is_asked), *numbers)
