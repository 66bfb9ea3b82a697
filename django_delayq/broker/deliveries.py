"""Hands outbox rows and lost jobs to Redis, which applies each once and keeps a receipt."""

from collections.abc import Sequence
from typing import NamedTuple

from ..exceptions import DelayQError, RedisFull
from .commands import Batch, Change, Restore
from .connection.client import Argument, Origin, Runner, Server
from .connection.clock import ticks
from .loss_check import Position, Verdict


class Step(NamedTuple):
    """`name` is unique to the write. Without a `change`, the step only expects its receipt."""

    name: str
    change: Change | Restore | None = None
    note: str = ""  # reaches the auditor with the name
    origin: Origin | None = None
    more_follow: bool = False  # its chain goes on in a later script


class Receipt(NamedTuple):
    micros: int
    reply: str
    is_new: bool

    @classmethod
    def parse(cls, text: bytes) -> "Receipt":
        micros, _, reply = text.decode().partition(" ")
        return cls(int(micros), reply, micros.startswith("+"))


class Basis(NamedTuple):
    """What the sender saw in the database, no earlier than `read_at` by `ticks()`."""

    read_at: float
    position: Position | None = None  # None if the checkpoint was not read
    foreign_epoch: str | None = None  # one for which the sender brings the lost jobs along


class Refused(DelayQError):
    """Nothing was applied, since Redis does not agree with the basis."""

    def __init__(self, verdict: Verdict, epoch: str | None = None) -> None:
        super().__init__(verdict)
        self.verdict = verdict
        self.epoch = epoch


class Deliveries:
    def __init__(self, server: Server, queue: str, runner: Runner | None = None) -> None:
        self._server = server
        self._queue = queue
        self._runner = runner or server

    def deliver(
        self, chains: Sequence[Sequence[Step]], basis: Basis, *, needs_room: bool = False
    ) -> dict[str, Receipt]:
        """The receipts by name. A step has none if it, or one before it in its chain, must wait.

        With `needs_room`, a full Redis is an error even if no step is an enqueue.
        """
        steps = [step for chain in chains for step in chain]
        arguments = [argument for chain in chains for argument in _arguments(chain)]
        if needs_room or any(isinstance(step.change, Batch) for step in steps):
            try:
                return self._run("deliver", basis, steps, arguments)
            except RedisFull:
                if needs_room:
                    raise
        return self._run("deliver_when_full", basis, steps, arguments)

    def receipts(self, names: Sequence[str]) -> dict[str, Receipt]:
        return _by_name(names, self._runner.run("receipts", self._queue, *names)) if names else {}

    def _run(
        self, script: str, basis: Basis, steps: list[Step], arguments: list[Argument]
    ) -> dict[str, Receipt]:
        clock, checkpoint = self._server.clock(self._queue), basis.position or ("-", "-", 0)
        seen = clock.not_after(basis.read_at), *checkpoint, basis.foreign_epoch or "-"
        terms = " ".join(map(str, seen))
        asked = ticks()
        now, status, found, *receipts = self._runner.run(script, self._queue, terms, *arguments)
        clock.observe(now, asked)
        if status != b"done":
            raise Refused(Verdict(status.decode()), found.decode())
        return _by_name([step.name for step in steps], receipts)


def _by_name(names: Sequence[str], receipts: list[bytes | None]) -> dict[str, Receipt]:
    # Backwards, so that a name which comes twice keeps its first receipt.
    pairs = reversed(list(zip(names, receipts, strict=True)))
    return {name: Receipt.parse(text) for name, text in pairs if text}


def _arguments(chain: Sequence[Step]) -> list[Argument]:
    arguments: list[Argument] = []
    for name, change, note, origin, more_follow in chain:
        own = change.arguments() if change else []
        verb = change.verb if change else "expect"
        sender, number = origin or ("-", 0)
        flags = f"{not arguments:d}{more_follow:d}"
        arguments += [f"{verb} {len(own)} {flags} {sender} {number} {name} {note}", *own]
    return arguments
