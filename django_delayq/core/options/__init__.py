"""The options of `@delayed_task` and `using()`: their names, types and defaults."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, tzinfo
from typing import Any, Literal, Protocol, TypedDict
from uuid import UUID

from django.db.models import Model

from ...exceptions import InvalidOption
from .. import fields
from ..conf import AUDIT_LEVELS, DEFAULT_QUEUE, get_config
from ..conversions import to_plain
from ..job import read_overrides
from ..rate import Rate
from ..text import suggest
from ..time_values import Duration, When
from . import celery
from .retry import ErrorClass, Retry, dump_retry, load_retry
from .schedule import TIMING_OPTIONS, Schedule, check_timing, read_schedule
from .validators import VALIDATORS

Key = str | int | UUID


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


class _IsTask(Protocol):
    @property
    def enqueue_many(self) -> object: ...


class _SharedOptions(TypedDict, total=False):
    queue: str
    delay: Duration | None
    priority: int | Literal["high", "medium", "low"]
    retry: Retry | int
    timeout: Duration | None
    on_dead: _IsTask | None
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo | None
    catch_up: int
    overlap: bool
    until: datetime | None


class TaskOptions(_SharedOptions, total=False):
    name: str
    aliases: Sequence[str]
    expected: ErrorClass | Iterable[ErrorClass]
    keep_result: Duration
    atomic: bool | str
    expires: Duration | None
    rate_limit: str | None
    group_rate_limit: str | None
    concurrency: int | None
    ordered: bool
    secrets: Collection[str]
    audit: Literal["all", "failures", "off"] | None


class JobOptions(_SharedOptions, total=False):
    at: datetime | None
    key: Key
    on_conflict: Literal["replace", "keep"]
    database: str | None
    max_wait: Duration | None
    expires: Duration | datetime | None
    group: Key
    after: Iterable[_HasId | str] | _HasId | str | None
    when: Literal["succeeded", "finished", "failed"]
    about: Model | None


@dataclass(frozen=True, slots=True)
class Options:
    """Validated options. `chosen` names those that `using()` set for the job."""

    name: str
    aliases: tuple[tuple[str | None, str], ...] = ()
    queue: str = DEFAULT_QUEUE
    when: When = field(default_factory=When)
    priority: int = 0
    retry: Retry = field(default_factory=lambda: Retry(3))
    expected: tuple[ErrorClass, ...] = ()
    timeout: float | None = 600
    keep_result: float = 600
    atomic: str | None = None  # the alias of the database in whose transaction the task runs
    key: str | None = None
    on_conflict: str = "replace"
    database: str | None = None
    max_wait: float | None = None
    expires: When | None = None  # a delay counts from the due time
    rate_limit: Rate | None = None
    group_rate_limit: Rate | None = None
    concurrency: int | None = None
    ordered: bool = False
    group: str | None = None
    after: tuple[str, ...] = ()
    condition: str = "succeeded"  # the option `when`
    on_dead: str | None = None  # "<queue>:<task>"
    about: str | None = None
    secrets: frozenset[str] = frozenset()  # in lower case
    audit: str | None = None  # None follows the setting
    workflow: int = 0  # a workflow's version
    step: tuple[str, ...] = ()  # for a workflow's step, its own id and its run's
    failures: int = 0  # how many attempts a step has failed before it got a job
    schedule: Schedule | None = None  # the one that the task declares
    timing: tuple[tuple[str, object], ...] = ()  # `cron` and the like from using(), for repeat()
    chosen: frozenset[str] = frozenset()

    @classmethod
    def for_task(cls, default_name: str, given: Mapping[str, object]) -> "Options":
        values = _read({"name": default_name, **given}, TaskOptions.__optional_keys__)
        if isinstance(given.get("expires"), datetime):
            raise InvalidOption("a task's expires must be a duration. Pass a moment to using().")
        if values.get("ordered"):
            if (concurrency := values.get("concurrency")) not in (None, 1):
                raise InvalidOption(
                    "ordered=True runs a group's jobs one at a time, so concurrency cannot be "
                    f"{concurrency}. Remove concurrency. Different groups still run at once."
                )
            values["concurrency"] = 1
        schedule = read_schedule(given)
        if schedule and not schedule.overlap:
            values["concurrency"] = values.get("concurrency") or 1
        return cls(**values, schedule=schedule)

    def for_job(self, given: Mapping[str, object]) -> "Options":
        values = _read(given, JobOptions.__optional_keys__)
        chosen = self.chosen.union(values)
        if timing := {name: given[name] for name in TIMING_OPTIONS if name in given}:
            values["timing"] = tuple(check_timing({**dict(self.timing), **timing}).items())
        if "key" in chosen and "queue" in chosen and not values.get("timing", self.timing):
            raise InvalidOption(
                "key and queue were both given, but by_key() looks in the task's own queue. "
                "Set the queue in @delayed_task instead."
            )
        if self.is_limited and values.get("queue", self.queue) != self.queue:
            raise InvalidOption(
                f"its limits are counted in the queue {self.queue!r}, so its jobs cannot go to "
                f"{values['queue']!r}. Declare another task for that queue."
            )
        return replace(self, **values, chosen=chosen)

    @property
    def is_limited(self) -> bool:
        return bool(self.rate_limit or self.group_rate_limit or self.concurrency)

    @property
    def is_conditional(self) -> bool:
        return self.condition != "succeeded"

    @property
    def audit_level(self) -> str:
        return self.audit or get_config().audit

    @property
    def keep_millis(self) -> int:
        return math.ceil(self.keep_result * 1000)

    @property
    def names(self) -> tuple[str, ...]:
        """The task's name, and then its earlier names in any queue."""
        return self.name, *(name for _, name in self.aliases)

    def names_by_queue(self) -> dict[str, list[str]]:
        """The queues and task names under which its jobs may be stored, the current ones first."""
        names = {self.queue: [self.name]}
        for queue, name in self.aliases:
            known = names.setdefault(queue or self.queue, [])
            if name not in known:
                known.append(name)
        return names

    def overrides(self) -> dict[str, Any]:
        """The options stored in a job's payload. The others are read from the task when needed."""
        overrides: dict[str, Any] = {}
        if "priority" in self.chosen:
            overrides["priority"] = self.priority
        if "timeout" in self.chosen:
            overrides["timeout"] = self.timeout
        if "retry" in self.chosen:
            overrides["retry"] = dump_retry(self.retry)
        if "on_dead" in self.chosen:
            overrides[fields.HAS_OWN_HANDLER.name] = 1
        return overrides | self._field_values(in_payload=True)

    def extras(self) -> dict[str, int | str]:
        """The options stored in a job's extras, where Lua can read them. Most jobs have none."""
        extras = self._field_values(in_payload=False)
        # Even without a limit, groups take turns and can be held.
        if self.is_limited or self.group:
            extras[fields.IS_LIMITED.name] = 1
        if self.ordered:
            extras[fields.IS_ORDERED.name] = 1
        if self.audit:
            extras[fields.AUDIT_LEVEL.name] = AUDIT_LEVELS[self.audit]
        if self.after or self.is_conditional:
            extras[fields.PREREQUISITE_COUNT.name] = 1 if self.is_conditional else len(self.after)
        if self.expires and self.expires.at_millis is not None:
            extras[fields.EXPIRES_AT.name] = self.expires.at_millis
        elif self.expires:
            extras[fields.EXPIRES_IN.name] = math.ceil(self.expires.delay * 1000)
        return extras

    def _field_values(self, *, in_payload: bool) -> dict[str, Any]:
        """The options that a job carries as they are: those that differ from their defaults."""
        names = [field.name for field in fields.OPTIONS if field.in_payload == in_payload]
        return {name: value for name in names if (value := getattr(self, name)) != _DEFAULTS[name]}

    def overridden(self, overrides: Mapping[str, Any]) -> "Options":
        if not overrides:
            return self
        return replace(
            self,
            priority=VALIDATORS["priority"](overrides.get("priority", self.priority)),
            timeout=VALIDATORS["timeout"](overrides.get("timeout", self.timeout)),
            retry=load_retry(overrides["retry"]) if "retry" in overrides else self.retry,
        )

    def for_payload(self, payload: bytes) -> "Options":
        """Applies a payload's overrides, if readable, without running a project's decoders."""
        try:
            return self.overridden(read_overrides(payload))
        except (TypeError, ValueError):
            return self


_DEFAULTS = asdict(Options(""))


def _read(given: Mapping[str, object], allowed: Collection[str]) -> dict[str, Any]:
    for option in given:
        if option in allowed:
            continue
        if option in JobOptions.__optional_keys__:
            hint = "It belongs to one job: pass it to using()."
        elif option in TaskOptions.__optional_keys__:
            hint = "It belongs to the task: pass it to @delayed_task."
        else:
            hint = celery.advice(option) or suggest(option, allowed)
        raise TypeError(f"unknown option {option!r}. {hint}")

    given = {name: to_plain(value) for name, value in given.items()}
    values = {name: VALIDATORS[name](value) for name, value in given.items() if name in VALIDATORS}
    if "when" in values:
        values["condition"] = values.pop("when")
    delay, at = given.get("delay"), given.get("at")
    if delay is not None or at is not None:
        values["when"] = When.of(delay, at)
    return values
