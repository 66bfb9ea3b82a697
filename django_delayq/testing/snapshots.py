"""Snapshots of jobs for tests, and the patterns that assertions match them with."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from ..broker import get_store
from ..core import codec, hooks, registry
from ..core.job import Failure, State, StoredJob
from ..core.journal import NEVER
from ..core.options import Key
from ..core.options.validators import key_text
from ..core.registry import Declaration
from ..core.text import describe_parameters, suggest
from ..core.time_values import Duration, When, from_millis, to_local
from ..exceptions import InvalidOption, SerializationError

UNSTARTED = (State.SCHEDULED, State.WAITING, State.READY)
LISTED = (*UNSTARTED, State.DEAD)

_MOST_SHOWN = 20


@dataclass(frozen=True, slots=True)
class JobSnapshot:
    """A job at one instant. `get_job(snapshot.id)` gives the job itself."""

    id: str
    task: str
    queue: str
    key: str | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    state: State
    due_at: datetime
    attempts: int
    error: Failure | None

    @classmethod
    def _of(cls, job: StoredJob) -> "JobSnapshot":
        try:
            args, kwargs, *_ = codec.decode_call(hooks.without_context(job.payload))
        except SerializationError:
            # Its attempt fails with that very error, which this must not hide.
            args, kwargs = [], {}
        return cls(
            id=job.id,
            task=job.task,
            queue=job.queue,
            key=job.key,
            args=tuple(args),
            kwargs=dict(kwargs),
            state=job.state,
            due_at=from_millis(job.due),
            attempts=job.attempts,
            error=Failure.from_outcome(job.outcome),
        )

    def _call(self) -> str:
        return _format_call(self.task, self.args, self.kwargs)

    def __str__(self) -> str:
        key = "" if self.key is None else f" with key {self.key!r}"
        has_deadline = self.due_at != from_millis(NEVER)
        due = f", due at {_format_moment(self.due_at)}" if has_deadline else ""
        return f"{self._call()}{key}{due}: {self.state}"


def listed(states: Iterable[State]) -> list[JobSnapshot]:
    """Snapshots of the jobs in these states, by due time and then in the order of enqueueing."""
    stores = list(map(get_store, registry.queue_names()))
    jobs = [job for state in states for store in stores for job in store.jobs(state)]
    return list(map(JobSnapshot._of, sorted(jobs, key=lambda job: (job.due, job.token))))


def as_lines(jobs: Sequence[JobSnapshot]) -> str:
    lines = [f"\n  {job}" for job in jobs[:_MOST_SHOWN]]
    if len(jobs) > _MOST_SHOWN:
        lines.append(f"\n  and {len(jobs) - _MOST_SHOWN:,} more")
    return "".join(lines)


def declaration_of(task: object) -> Declaration:
    """Find a task, or raise: an assertion that a misspelt task has no job could never fail."""
    name = task if isinstance(task, str) else getattr(task, "module_path", None)
    if found := registry.find(name or getattr(task, "name", "")):
        return found
    hint = suggest(task, [found.options.name for found in registry.listed()])
    raise InvalidOption(f"{task!r} is neither a task nor the name of one. {hint}")


class Conditions(TypedDict, total=False):
    key: Key
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    at: datetime
    delay: Duration
    queue: str


class Pattern:
    """The jobs of a task that meet some conditions."""

    def __init__(self, task: object, conditions: Conditions, now: int) -> None:
        for unknown in conditions.keys() - Conditions.__optional_keys__:
            hint = suggest(unknown, Conditions.__optional_keys__)
            raise TypeError(f"A job cannot be picked by {unknown!r}. {hint}")
        self._declaration = declaration_of(task)
        self._text = self._declaration.options.name
        self._fields: dict[str, object] = {}
        self._arguments: dict[str, Any] | None = None
        if "args" in conditions or "kwargs" in conditions:
            self._want_call(conditions.get("args", ()), conditions.get("kwargs", {}))
        if "key" in conditions:
            self._fields["key"] = key = key_text(conditions["key"])
            self._text += f" with key {key!r}"
        if "queue" in conditions:
            self._fields["queue"] = queue = registry.require_queue(conditions["queue"])
            self._text += f" in the queue {queue}"
        if "at" in conditions or "delay" in conditions:
            when = When.of(conditions.get("delay"), conditions.get("at"))
            due = now + whole_millis(when.delay) if when.at_millis is None else when.at_millis
            self._fields["due_at"] = due_at = from_millis(due)
            self._text += f", due at {_format_moment(due_at)}"

    def matches(self, job: JobSnapshot) -> bool:
        if registry.find(job.task) is not self._declaration:
            return False
        if any(getattr(job, name) != value for name, value in self._fields.items()):
            return False
        return self._arguments is None or self._arguments == self._bind(job.args, job.kwargs)

    def __str__(self) -> str:
        return self._text

    def _want_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, not {args!r}. Write one argument as (value,).")
        try:
            self._arguments = self._bind(args, kwargs)
        except TypeError as error:
            parameters = describe_parameters(self._declaration.signature)
            raise TypeError(f"{self._text}: {error}. It takes {parameters}.") from None
        self._text = _format_call(self._text, args, kwargs)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = self._declaration.signature.bind(*args, **kwargs)
        # A decorator's (*args, **kwargs) would tell a keyword argument from a positional one.
        if inner := self._declaration.inner_signature:
            with suppress(TypeError):
                bound = inner.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments


def whole_millis(seconds: float) -> int:
    """Round up to milliseconds as a delay is, so that advancing by a job's delay reaches it."""
    return -(-round(seconds * 1e6) // 1000)


def _format_call(task: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    named = [f"{name}={value!r:.80}" for name, value in kwargs.items()]
    return f"{task}({', '.join([*(f'{value!r:.80}' for value in args), *named])})"


def _format_moment(moment: datetime) -> str:
    return to_local(moment).isoformat(" ", "milliseconds" if moment.microsecond else "seconds")
