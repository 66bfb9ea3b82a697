"""A workflow's journal, and how the calls of its body are matched with the entries.

A call is found by what it is, not by its position, so a deploy may remove a finished step, or add
one that the run has yet to reach. Any doubt is an error: guessing could run a step twice.
"""

import hashlib
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from ..exceptions import WorkflowDiverged, WorkflowError
from . import ids
from .job import Failure

MAX_ENTRIES = 1000
MAX_MESSAGES = 1000
# The due time of a run that waits with no deadline: the first millisecond of the year 9000.
NEVER = 221_845_392_000_000


class Kind(StrEnum):
    STEP = "step"
    SLEEP = "sleep"
    RECEIVE = "receive"


class EntryState(StrEnum):
    PENDING = "pending"  # a wait that is not over, or a step whose own job has not ended
    CANCELLING = "cancelling"  # the run was cancelled, and waits for the step's job to end
    DONE = "done"
    TIMED_OUT = "timed_out"
    FAILED = "failed"
    FATAL = "fatal"  # a step that the run's next attempt runs again, as after a replay
    CANCELLED = "cancelled"  # the body got JobCancelled from this call


OPEN_STATES = (EntryState.PENDING, EntryState.CANCELLING)


class Entry(NamedTuple):
    """One call of `flow.step()`, `sleep()` or `receive()`. Times are in milliseconds."""

    number: int  # from 1
    version: int  # of the code that made the call. The first entry's is the run's.
    kind: str
    name: str  # the step's task, or the names to receive, separated by spaces
    digest: str  # of the step's arguments
    state: str
    payload: str = ""  # the step's arguments, as a job has them
    outcome: str = ""  # the step's result or latest error, as a job has it
    deadline: int | None = None
    step_job: str = ""  # the id of the step's own job, if it has one
    began: int = 0
    ended: int | None = None

    @property
    def failure(self) -> Failure | None:
        return Failure.from_outcome(self.outcome.encode())

    def step_token(self, run_token: str) -> str:
        """The token in `current_job().id` inside the step, on every attempt and after a replay."""
        identity = f"{run_token} {self.number} {self.name} {self.digest}"
        return ids.token_of_tick(identity, ids.created_millis(run_token))

    def __str__(self) -> str:
        return f"{self.kind}({self.name})"


class Call(NamedTuple):
    """What identifies a call. `names` are a task's name and aliases, or the names to receive."""

    kind: Kind
    names: Collection[str] = ()
    digest: str = ""

    def is_like(self, entry: Entry) -> bool:
        shares_name = not self.names or any(name in self.names for name in entry.name.split())
        return entry.kind == self.kind and shares_name

    def matches(self, entry: Entry) -> bool:
        return entry.digest == self.digest and self.is_like(entry)


class Replay:
    """One pass of the body over the journal. Add each new entry with `append`."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._next = 0  # the index after the furthest entry that has been matched
        self._passed: list[Entry] = []  # those before it that no call has matched
        self._last_wait = 0  # the number of the latest wait that has been matched

    def find(self, call: Call) -> Entry | None:
        """The call's entry, or None if the call is new. Raises if it is neither."""
        for index in range(self._next, len(self.entries)):
            if call.matches(entry := self.entries[index]):
                self._pass_over(self.entries[self._next : index], call)
                self._next = index + 1
                if entry.kind != Kind.STEP:
                    self._last_wait = entry.number
                return entry
        for entry in self._passed if call.kind is Kind.STEP else ():
            if call.matches(entry):
                # Two steps have changed places. Beyond a wait, it could as well be a second call.
                if entry.number < self._last_wait:
                    raise _diverged(call, entry)
                self._passed.remove(entry)
                return entry
        for entry in self.entries[self._next :]:
            is_removable = entry.kind == Kind.STEP and entry.state == EntryState.DONE
            if not is_removable or call.is_like(entry):
                raise _diverged(call, entry)
        if len(self.entries) >= MAX_ENTRIES:
            raise WorkflowError(
                f"A run can have {MAX_ENTRIES:,} steps and waits, since each wake replays them. "
                "Use a schedule for what never ends, and for_each() in a step for a long loop."
            )
        return None

    def append(self, entry: Entry) -> None:
        self._passed += self.entries[self._next :]
        self.entries.append(entry)
        self._next = len(self.entries)
        if entry.kind != Kind.STEP:
            self._last_wait = entry.number

    def update(self, entry: Entry) -> None:
        self.entries[entry.number - 1] = entry

    def finish(self) -> None:
        """Check that the body may end here."""
        self._pass_over(self.entries[self._next :], None)

    def _pass_over(self, entries: list[Entry], call: Call | None) -> None:
        for entry in entries:
            if entry.state in (*OPEN_STATES, EntryState.CANCELLED):
                raise _diverged(call, entry)
        self._passed += entries


def _diverged(call: Call | None, entry: Entry) -> WorkflowDiverged:
    if call is None:
        code = "ends"
    else:
        other = " with other arguments" if call.is_like(entry) and not call.matches(entry) else ""
        code = f"calls {call.kind}({next(iter(call.names), '')}){other}"
    return WorkflowDiverged(
        f"The code {code} where the journal has {entry} as entry {entry.number}. Nothing was run. "
        "Put a deliberate change behind flow.version, keep clocks and random values out of the "
        "body, and then replay the run."
    )


def digest(*parts: str) -> str:
    text = "\n".join(parts)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
