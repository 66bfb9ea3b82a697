"""Which installation a queue in Redis belongs to."""

from typing import NamedTuple

from .connection.client import ScriptRunner
from .loss_check import Position


class Owner(NamedTuple):
    token: str  # empty until a process that knows its installation has written
    stored: Position  # how far the owner's database has followed the queue
    last_delivery: str  # "<name> <group> <database>" of the newest row that is not recorded yet
    has_last_receipt: bool  # that of the newest row that is recorded
    is_unanswered: bool  # no worker with a database has come by since the last `ask`
    listeners: int  # how many heard the `ask`


class Ownership:
    """Redis refuses nobody these calls."""

    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def look(self) -> Owner:
        return self._run("look")

    def ask(self) -> Owner:
        """Wake the owner's workers. They answer if they can read their database."""
        return self._run("ask")

    def hand_over(self, old_token: str, new_token: str, *, new_epoch: bool = False) -> None:
        """Does nothing unless the queue still has the old token.

        With `new_epoch`, Redis forgets how far the old owner's database had followed it.
        """
        self._run("hand_over", old_token, new_token, f"{new_epoch:d}")

    def _run(self, *arguments: str) -> Owner:
        reply = self._runner.run("manage_ownership", self._queue, *arguments)
        token, epoch, entry, mark, delivery = (text.decode() for text in reply[:5])
        has_receipt, is_asked, listeners = reply[5:]
        stored = Position(epoch or "-", entry, int(mark))
        return Owner(token, stored, delivery, bool(has_receipt), bool(is_asked), listeners)
