"""What producers, tasks and faults say that they did. Nothing here comes from the queue's state."""

import functools
import json
import math
import os
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

VARIABLE = "DELAYQ_CHAOS_LEDGER"


def follow_up_label(label):
    return f"{label}+"


@functools.cache
def _own_file():
    # One per process, so that a kill can tear only the last line of a file.
    path = Path(os.environ[VARIABLE], f"{os.getpid()}-{time.time_ns()}.jsonl")
    return path.open("ab", buffering=0)


def note(what, **details):
    _own_file().write(json.dumps({"what": what, "time": time.time(), **details}).encode() + b"\n")


@dataclass(slots=True)
class Request:
    """A transaction, or one call outside any. It never ends if its producer is killed."""

    began: float
    ended: float = math.inf
    error: str | None = None


@dataclass(slots=True, eq=False)
class Call:
    call: str
    request: Request
    verb: str
    # Each subject, and the label of the job that an enqueue gives it.
    labels: dict[str, str | None]
    due: float
    keyed: bool
    atomic: bool
    in_transaction: bool
    outcome: str | None = None


@dataclass
class Ledger:
    requests: dict[str, Request] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    starts: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    finishes: Counter[str] = field(default_factory=Counter)
    job_ids: dict[str, str] = field(default_factory=dict)
    dead_ids: set[str] = field(default_factory=set)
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

    def add(self, what, time, **entry):
        match what:
            case "request":
                self.requests[entry["request"]] = Request(time)
            case "response":
                request = self.requests[entry["request"]]
                request.ended, request.error = time, entry["error"]
                self.accepted += entry["accepted"]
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
                self.finishes[entry["label"]] += 1
            case "dead":
                self.dead_ids.add(entry["job_id"])
