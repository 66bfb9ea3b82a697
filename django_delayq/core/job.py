"""The values that describe jobs, shared by every layer."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from . import fields
from .text import storable

T = TypeVar("T")

# The task name of a dead letter whose stored bytes could not be read as a job.
MALFORMED = "<malformed>"

# The first byte of a stored outcome says what follows it. No outcome means a result of None.
RESULT, FAILURE, REFUSED_RESULT = b"=", b"!", b"?"


class State(StrEnum):
    PENDING = "pending"
    SCHEDULED = "scheduled"
    WAITING = "waiting"
    READY = "ready"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    DISCARDED = "discarded"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


# A finished job never runs again. A dead letter has only ended, since a replay can revive it.
FINISHED_STATES = frozenset({State.SUCCEEDED, State.DISCARDED, State.CANCELLED, State.EXPIRED})
ENDED_STATES = FINISHED_STATES | {State.DEAD}
UNFINISHED_STATES = tuple(state for state in State if state not in ENDED_STATES)


class Outcome(StrEnum):
    """The result of a request to change a job. True if the change is applied or pending."""

    APPLIED = "applied"
    RUNNING = "running"
    NOT_FOUND = "not_found"
    PENDING = "pending"

    def __bool__(self) -> bool:
        return self in (Outcome.APPLIED, Outcome.PENDING)


class EventKind(StrEnum):
    """What happened to a job. The state that it led to is recorded beside it."""

    ENQUEUED = "enqueued"
    RESCHEDULED = "rescheduled"
    CANCELLED = "cancelled"
    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    POSTPONED = "postponed"  # the task raised RetryAfter
    SUSPENDED = "suspended"  # a workflow's run has come to a wait
    LOST = "lost"  # its process died
    INTERRUPTED = "interrupted"  # its process was stopped on purpose
    RETURNED = "returned"  # claimed, then handed back before it began
    DEFERRED = "deferred"  # the worker did not know the task
    REPLAYED = "replayed"
    DISCARDED = "discarded"  # as a dead letter, or by an error that its task expects
    UNBLOCKED = "unblocked"  # its prerequisites have ended as it asked
    EXPIRED = "expired"
    RESTORED = "restored"  # put back from its record, after Redis had lost writes


# Every death is one of these, with or without an attempt. A change needs new `FailuresIndex`es.
FAILURE_KINDS = (EventKind.FAILED, EventKind.LOST)


@dataclass(frozen=True, slots=True)
class QueueStats:
    """A queue's depths at one instant. `lag` is how many seconds the oldest due job has waited."""

    scheduled: int
    waiting: int
    ready: int
    running: int
    dead: int
    lag: float
    paused: bool
    dropped_events: int


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an attempt failed, as text that Redis and every database can store."""

    type: str
    message: str
    traceback: str = ""

    @classmethod
    def cleaned(cls, type: str, message: str, traceback: str = "") -> "Failure":
        return cls(storable(type, 200), storable(message, 2_000), storable(traceback, 16_000))

    @classmethod
    def from_outcome(cls, outcome: bytes) -> "Failure | None":
        if not outcome.startswith((FAILURE, REFUSED_RESULT)):
            return None
        try:
            stored = json.loads(outcome[1:])
            return cls.cleaned(stored["type"], stored["message"], stored.get("traceback", ""))
        except (KeyError, TypeError, ValueError):
            return cls.cleaned("UnreadableError", outcome.decode(errors="backslashreplace"))

    @classmethod
    def _from_text(cls, error: str, traceback: str) -> "Failure | None":
        """Parses a failure's `str()`, as a record or an event stores it. None if that is empty."""
        kind, _, message = error.partition(": ")
        return cls(kind, message, traceback) if error else None

    def to_outcome(self, kind: bytes = FAILURE) -> bytes:
        return kind + json.dumps(asdict(self), ensure_ascii=False, separators=(",", ":")).encode()

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


# What forget() leaves in place of a job's result or error. Every release reads it as a result that
# could not be stored.
FORGOTTEN_ERROR = Failure("Forgotten", "its data was erased by forget().")
FORGOTTEN = FORGOTTEN_ERROR.to_outcome(REFUSED_RESULT)


@dataclass(frozen=True, slots=True)
class Progress:
    """The progress that an attempt has reported. `total` is None if it is unknown."""

    done: float
    total: float | None
    note: str = ""

    @classmethod
    def from_text(cls, text: str) -> "Progress | None":
        try:
            done, total, note = json.loads(text)
        except (TypeError, ValueError):
            return None
        are_numbers = isinstance(done, int | float) and isinstance(total, int | float | None)
        return cls(done, total, note) if are_numbers and isinstance(note, str) else None

    def as_text(self) -> str:
        return json.dumps([self.done, self.total, self.note], ensure_ascii=False)


def read_overrides(payload: bytes) -> dict[str, Any]:
    """Reads only a payload's overrides, without running a project's decoders."""
    try:
        _, _, overrides = json.loads(payload)
        return dict(overrides)
    except (RecursionError, TypeError, ValueError):
        return {}


class StoredJob(NamedTuple):
    """A job as Redis held it at one instant. docs/internals/redis.md has the format."""

    queue: str
    token: str
    state: State
    version: int
    due: int
    priority: int
    attempts: int
    claim: str
    task: str
    extras: dict[str, Any]
    outcome: bytes
    payload: bytes

    @property
    def id(self) -> str:
        return f"{self.queue}.{self.token}"

    @property
    def claim_id(self) -> str:
        """Identifies this claim uniquely, even among the claims on the same job."""
        return f"{self.token}{self.claim.rpartition('/')[2]}"

    @property
    def owner(self) -> str:
        """The process that runs the job, if one does."""
        return self.claim.rpartition("/")[0]

    @property
    def key(self) -> str | None:
        return self.get(fields.KEY)

    @property
    def about(self) -> str | None:
        return self.get(fields.ABOUT)

    @property
    def progress(self) -> Progress | None:
        return Progress.from_text(text) if (text := self.get(fields.PROGRESS)) else None

    @property
    def prerequisites(self) -> list[str]:
        overrides = read_overrides(self.payload)
        after = overrides.get(fields.PREREQUISITES.name)
        job_ids = overrides.get(fields.HIDDEN_PREREQUISITES.name, after)
        return list(map(str, job_ids)) if isinstance(job_ids, list) else []

    @property
    def step(self) -> list[str] | None:
        """For a workflow's step, its own id and its run's."""
        # Most payloads need no parsing.
        return self.get(fields.STEP) if b'"step":' in self.payload else None

    @property
    def result(self) -> bytes | None:
        """The encoded return value. None unless the job succeeded and its result was stored."""
        if self.state is not State.SUCCEEDED or self.outcome.startswith(REFUSED_RESULT):
            return None
        return self.outcome.removeprefix(RESULT) or b"null"

    @property
    def skips_ticks(self) -> bool:
        """Whether a tick's job makes the next tick skip. fire_ticks.lua has the same rule."""
        is_due = self.state in (State.WAITING, State.READY)
        return self.state is State.RUNNING or (is_due and not self.attempts)

    @property
    def cancel_requested(self) -> bool:
        """Whether it was cancelled after it had started, other than by a job that took its key."""
        return self.has(fields.CANCEL_REQUESTED) and not self.has(fields.SUPERSEDED_BY)

    @property
    def is_forgotten(self) -> bool:
        # An outcome that is read from a record may begin as a failure's.
        return self.outcome[1:] == FORGOTTEN[1:]

    def get(self, field: fields.Field[T]) -> T | None:
        values = read_overrides(self.payload) if field.in_payload else self.extras
        return values.get(field.name)

    def has(self, field: fields.Field[Any]) -> bool:
        return self.get(field) is not None

    def number(self, field: fields.Field[int]) -> int:
        return int(self.get(field) or 0)

    def with_extra(self, field: fields.Field[T], value: T) -> "StoredJob":
        return self._replace(extras={**self.extras, field.name: value})

    def labelled_fields(self) -> dict[str, Any]:
        """The values to show on the job's page, by their labels in the active language."""
        return {str(each.label): self.get(each) for each in fields.LABELLED if self.has(each)}


class Report(NamedTuple):
    """An attempt's progress, on its way to Redis."""

    job: StoredJob
    progress: Progress
    has_committed: bool = False  # the attempt has done work that no later one repeats


class Event(NamedTuple):
    """One step in a job's history, with the job as that step left it."""

    kind: EventKind | str  # text for a kind that only a later release knows
    at: int
    worker: str
    started: int | None
    duration: float | None
    job: StoredJob
    user: str = ""  # who asked for it in the admin


class Handling(NamedTuple):
    """What Redis stores along with the death of a job that has an `on_dead` handler."""

    payload: bytes  # the dead letter's, which now counts this death
    job: StoredJob  # the handler's job or its placeholder. Its `due` is a delay.
    keep_millis: int


class Hold(NamedTuple):
    """A task's request that no job of the same task and group starts for a while."""

    seconds: float
    task_names: tuple[str, ...]


class Settlement(NamedTuple):
    """How a claim on a job ends. Unless `kind` finishes the job, it runs again or is `dead`."""

    job: StoredJob
    kind: EventKind
    outcome: bytes = b""
    delay: float | None = None  # None keeps the job's due time, and so its place in the queue
    dead: bool = False
    started: int | None = None
    duration: float | None = None
    error: BaseException | None = None
    note: str = ""  # the error as one masked line for the log
    arguments: Mapping[str, object] | None = None  # what to mask in `error`, if the task raised it
    cause: BaseException | None = None  # `error`, or the member of that group that `outcome` names
    is_intended: bool = False  # the task expects `error`, or asked for the retry that follows it
    due: int | None = None  # instead of `delay`: the millisecond until which a run waits
    isolate: bool = False  # whether its next attempt runs as a poison job, in a process of its own
    handling: Handling | None = None  # applies only if the job becomes a dead letter
    hold: Hold | None = None  # applies whatever becomes of the job
