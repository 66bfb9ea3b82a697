"""What producers and tasks say that they did. Nothing here comes from a journal or from Redis."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tests.tools.chaos.ledger import Ledger


class Call(NamedTuple):
    """A call whose transaction has committed. `answer` is what the call returned."""

    verb: str
    answer: Any = None
    # A message's id, which may be repeated, and its value, which never is.
    message: str = ""
    value: str = ""
    # In a race, the seconds from the deadline to the call.
    lateness: float = 0
    time: float = 0


class Deed(NamedTuple):
    """A write by a step, made under the first or the second release of the code."""

    step: str
    detail: Any = None
    release: int = 1
    time: float = 0


@dataclass
class Story:
    """The rows about one run, each kind in the order of their writing."""

    calls: list[Call] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)

    def calls_of(self, verb):
        return [call for call in self.calls if call.verb == verb]

    def deeds_of(self, step):
        return [deed for deed in self.deeds if deed.step == step]


class Chunk(NamedTuple):
    """A chunk that the loop has written, and may or may not have committed."""

    time: float
    attempt: str
    pid: int
    last_row: int
    memory: int


@dataclass
class DurableLedger(Ledger):
    tally: Counter[str] = field(default_factory=Counter)
    last_step: float = 0
    chunks: list[Chunk] = field(default_factory=list)
    # What for_each() returned, on each attempt that got so far.
    totals: list[int] = field(default_factory=list)
    # By label, the error that made a run a dead letter.
    errors: dict[str, str] = field(default_factory=dict)
    stories: dict[str, Story] = field(default_factory=lambda: defaultdict(Story))

    def add(self, what, time, **entry):
        self.tally[what] += 1
        match what:
            case "step":
                self.tally[entry["step"]] += 1
                self.last_step = max(self.last_step, time)
            case "chunk":
                self.chunks.append(Chunk(time, **entry))
            case "total":
                self.totals.append(entry["total"])
            case "dead":
                self.errors[entry["label"]] = entry["error"]
