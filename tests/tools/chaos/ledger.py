"""What producers, tasks and faults say that they did. Only `cancelled_ticks` is the queue's."""

import functools
import json
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

VARIABLE = "DELAYQ_CHAOS_LEDGER"
# Set for the worker that gets cut off: a file whose removal is an order to run long.
LINGER_VARIABLE = "DELAYQ_CHAOS_LINGER"


def follow_up_label(label):
    return f"{label}+"


def tick_label(key, tick):
    return f"schedule {key} at {tick}"


@functools.cache
def _own_file():
    # One per process, so that a kill can tear only the last line of a file.
    path = Path(os.environ[VARIABLE], f"{os.getpid()}-{time.time_ns()}.jsonl")
    return path.open("ab", buffering=0)


def note(what, **details):
    now = time.time()
    _own_file().write(json.dumps({"what": what, "time": now, **details}).encode() + b"\n")
    return now


@dataclass(slots=True)
class Request:
    """A transaction, or one call outside any. It never ends if its producer is killed."""

    began: float
    ended: float = math.inf
    error: str | None = None
    # If it has committed, it had by then.
    committed: float = math.inf
    is_unsent: bool = False


@dataclass(slots=True, eq=False)
class Call:
    call: str
    request: Request
    verb: str
    # Each subject, and the label of the job that an enqueue gives it.
    labels: dict[str, str | None]
    due: float
    keyed: bool
    task: str
    in_transaction: bool
    group: str | None = None
    # The labels of the prerequisites.
    after: Sequence[str] = ()
    expires_at: float | None = None
    expires_in: float | None = None
    outcome: str | None = None

    @property
    def atomic(self):
        return self.task == "atomic"


class Span(NamedTuple):
    began: float
    ended: float


class Pause(NamedTuple):
    """It was asked for, and surely held between the other two times."""

    queue: str
    asked: float
    began: float
    ended: float


class Hold(NamedTuple):
    """An attempt, from `began`, asked at `asked` to hold its job's group for `seconds`."""

    label: str
    began: float
    asked: float
    seconds: float


class Change(NamedTuple):
    """A call on a schedule's row, and the row after it. Ticks and `every` are in milliseconds."""

    call: str
    verb: str
    began: float
    returned: float
    version: str  # the call that gave the row its arguments
    first_tick: int
    every: int
    overlap: bool

    @property
    def is_running(self):
        return self.verb not in ("pause", "cancel", "end")


class Cancellation(NamedTuple):
    """Of a tick's job, according to its record."""

    queue: str
    time: float


class Visit(NamedTuple):
    """Of a worker with a copy of the database. Its `status` is None if it did not exit."""

    status: int | None
    starts: int
    output: str


@dataclass
class Ledger:
    requests: dict[str, Request] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    starts: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    finishes: dict[str, list[Span]] = field(default_factory=dict)
    # By the time at which a long attempt began, the last at which it was still going.
    last_signs: dict[str, dict[float, float]] = field(default_factory=dict)
    # When a dependent read its prerequisites' results, and those or None if that raised.
    readings: dict[str, list[tuple[float, list | None]]] = field(default_factory=dict)
    ticks: dict[float, list[tuple[float, str]]] = field(default_factory=dict)
    # By a schedule's key: the calls on its row, and the versions that each tick ran with.
    changes: dict[str, list[Change]] = field(default_factory=dict)
    row_ticks: dict[str, dict[int, set[str]]] = field(default_factory=dict)
    # By key and tick. No task sees such a job, so only its record tells it from a missing tick.
    cancelled_ticks: dict[str, dict[int, Cancellation]] = field(default_factory=dict)
    holds: list[Hold] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    job_ids: dict[str, str] = field(default_factory=dict)
    # The name of each dead letter's error, by its id.
    deaths: dict[str, str] = field(default_factory=dict)
    # Whether each job that tries the failure handling dies, by the call that enqueued it.
    trials: dict[str, bool] = field(default_factory=dict)
    # These two are the project's tables: the calls that committed, and (label, follow-up's id).
    marks: set[str] = field(default_factory=set)
    effects: list[tuple[str, str]] = field(default_factory=list)
    accepted: int = 0
    last_due: float = 0
    last_attempt: float = 0
    _offsets: Counter[Path] = field(default_factory=Counter)

    def catch_up(self, folder):
        for path in folder.iterdir():
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    self.add(**json.loads(line))

    def note_kills(self, times):
        """`times` has, by a producer's name, when its last commit was over at the latest."""
        for name, request in self.requests.items():
            killed = times.get(name.rpartition("-")[0], math.inf)
            request.committed = min(request.committed, killed)

    def add(self, what, time, **entry):
        match what:
            case "request":
                self.requests[entry["request"]] = Request(time)
            case "response":
                request = self.requests[entry["request"]]
                request.ended, request.error = time, entry["error"]
                request.committed = min(request.committed, time)
                self.accepted += entry["accepted"]
            case "commit":
                request = self.requests[entry["request"]]
                request.committed, request.is_unsent = time, entry["is_unsent"]
            case "call":
                entry["request"] = self.requests[entry["request"]]
                self.calls[entry["call"]] = Call(**entry)
                self.last_due = max(self.last_due, entry["due"])
            case "return":
                self.calls[entry["call"]].outcome = entry.get("outcome")
                self.job_ids.update(entry.get("job_ids", {}))
            case "start":
                self.starts[entry["label"]].append((time, entry["job_id"]))
                self.last_attempt = max(self.last_attempt, time)
            case "finish":
                self.finishes.setdefault(entry["label"], []).append(Span(entry["began"], time))
            case "alive":
                self.last_signs.setdefault(entry["label"], {})[entry["began"]] = time
            case "results":
                self.readings.setdefault(entry["label"], []).append((time, entry["results"]))
            case "tick":
                self.ticks.setdefault(entry["tick"], []).append((time, entry["job_id"]))
            case "change":
                changes = self.changes.setdefault(entry.pop("key"), [])
                changes.append(Change(returned=time, **entry))
            case "row tick":
                ticks = self.row_ticks.setdefault(entry["key"], {})
                ticks.setdefault(entry["tick"], set()).add(entry["version"])
            case "hold":
                self.holds.append(Hold(asked=time, **entry))
            case "trial":
                self.trials[entry["call"]] = entry["dies"]
            case "dead":
                self.deaths[entry["job_id"]] = entry["error"]
