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
        names, arguments, adds_jobs = [], [], False
        for chain in chains:
            arguments += _arguments(chain)
            for step in chain:
                names.append(step.name)
                adds_jobs |= isinstance(step.command, Enqueue)
        if needs_room or adds_jobs:
            try:
                return self._run("deliver", read_snapshot, names, arguments)
            except RedisFull:
                if needs_room:
                    raise
        return self._run("deliver_when_full", read_snapshot, names, arguments)

    def receipts(self, names: Sequence[str]) -> dict[str, Receipt]:
        found = self._runner.run("read_receipts", self._queue, *names) if names else []
        return _by_name(names, found)

    def _run(
        self,
        script: str,
        read_snapshot: ReadSnapshot,
        names: list[str],
        arguments: list[Argument],
    ) -> dict[str, Receipt]:
        clock, (read_at, position, accepted) = self._server.clock(self._queue), read_snapshot
        epoch, entry, mark = position or ("-", "-", 0)
        header = f"{clock.not_after(read_at)} {epoch} {entry} {mark} {accepted or '-'}"
        asked = monotonic()
        now, status, found, *receipts = self._runner.run(script, self._queue, header, *arguments)
        clock.observe(now, asked)
        if status != b"done":
            raise Refused(SyncStatus(status.decode()), found.decode())
        return _by_name(names, receipts)


def _by_name(names: Sequence[str], receipts: list[bytes | None]) -> dict[str, Receipt]:
    found = {}
    for name, text in zip(names, receipts, strict=True):
        if text and name not in found:
            found[name] = Receipt.parse(text)
    return found


def _arguments(chain: Sequence[DeliveryStep]) -> list[Argument]:
    arguments: list[Argument] = []
    for name, command, location, write_id, more_follow in chain:
        own = command.arguments() if command else []
        verb = command.verb if command else "expect"
        client_name, number = write_id or ("-", 0)
        flags = ("0" if arguments else "1") + ("1" if more_follow else "0")
        arguments += [f"{verb} {len(own)} {flags} {client_name} {number} {name} {location}", *own]
    return arguments
