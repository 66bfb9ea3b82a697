"""Hands outbox rows and lost jobs to Redis, which applies each once and keeps a receipt."""

from collections.abc import Sequence
from typing import NamedTuple

from ..exceptions import DelayQError, RedisFull
from .commands import Command, Enqueue, Restore
from .connection.client import ScriptRunner, Server, WriteId
from .connection.clock import monotonic
from .connection.topology import Argument
from .loss_check import Position, SyncStatus


class DeliveryStep(NamedTuple):
    """One write, with a unique `name`. Without a `command`, it only requires that receipt."""

    name: str  # for an outbox row, its token
    command: Command | Restore | None = None
    location: str = ""  # a row's "<partition> <database>", by which the audit writer deletes it
    write_id: WriteId | None = None
    more_follow: bool = False  # its chain goes on in a later script


class Receipt(NamedTuple):
    micros: int  # when Redis applied the step
    reply: str
    is_new: bool

    @classmethod
    def parse(cls, text: bytes) -> "Receipt":
        micros, _, reply = text.decode().partition(" ")
        return cls(int(micros), reply, micros.startswith("+"))


class ReadSnapshot(NamedTuple):
    """What the sender saw in the database, no earlier than `read_at` by `monotonic()`."""

    read_at: float
    position: Position | None = None  # None if the checkpoint was not read
    epoch_after_loss: str | None = None  # a new epoch, if the steps restore their own lost jobs


class Refused(DelayQError):
    """Nothing was applied, because Redis does not agree with the sender's `ReadSnapshot`."""

    def __init__(self, status: SyncStatus, epoch: str | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.epoch = epoch


class Deliveries:
    def __init__(self, server: Server, queue: str, runner: ScriptRunner | None = None) -> None:
        self._server = server
        self._queue = queue
        self._runner = runner or server

    def deliver(
        self,
        chains: Sequence[Sequence[DeliveryStep]],
        read_snapshot: ReadSnapshot,
        *,
        needs_room: bool = False,
    ) -> dict[str, Receipt]:
        """Apply the steps and return their receipts by name.

        A step has no receipt if it, or an earlier one in its chain, must wait. With `needs_room`, a
        full Redis raises even if no step is an enqueue.
        """
        steps = [step for chain in chains for step in chain]
        arguments = [argument for chain in chains for argument in _arguments(chain)]
        if needs_room or any(isinstance(step.command, Enqueue) for step in steps):
            try:
                return self._run("deliver", read_snapshot, steps, arguments)
            except RedisFull:
                if needs_room:
                    raise
        return self._run("deliver_when_full", read_snapshot, steps, arguments)

    def receipts(self, names: Sequence[str]) -> dict[str, Receipt]:
        found = self._runner.run("read_receipts", self._queue, *names) if names else []
        return _by_name(names, found)

    def _run(
        self,
        script: str,
        read_snapshot: ReadSnapshot,
        steps: list[DeliveryStep],
        arguments: list[Argument],
    ) -> dict[str, Receipt]:
        clock, checkpoint = self._server.clock(self._queue), read_snapshot.position or ("-", "-", 0)
        read_at = clock.not_after(read_snapshot.read_at)
        header = " ".join(map(str, (read_at, *checkpoint, read_snapshot.epoch_after_loss or "-")))
        asked = monotonic()
        now, status, found, *receipts = self._runner.run(script, self._queue, header, *arguments)
        clock.observe(now, asked)
        if status != b"done":
            raise Refused(SyncStatus(status.decode()), found.decode())
        return _by_name([step.name for step in steps], receipts)


def _by_name(names: Sequence[str], receipts: list[bytes | None]) -> dict[str, Receipt]:
    # Backwards, so that a name which comes twice keeps its first receipt.
    pairs = reversed(list(zip(names, receipts, strict=True)))
    return {name: Receipt.parse(text) for name, text in pairs if text}


def _arguments(chain: Sequence[DeliveryStep]) -> list[Argument]:
    arguments: list[Argument] = []
    for name, command, location, write_id, more_follow in chain:
        own = command.arguments() if command else []
        verb = command.verb if command else "expect"
        client_name, number = write_id or ("-", 0)
        flags = f"{not arguments:d}{more_follow:d}"
        arguments += [f"{verb} {len(own)} {flags} {client_name} {number} {name} {location}", *own]
    return arguments
