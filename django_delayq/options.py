"""The options of `@delayed_task` and `using()`: their names, types and limits."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from typing import Any, Literal, Protocol, TypedDict
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from . import ids, schedules
from .codec import read_overrides
from .conf import DEFAULT_QUEUE, database_alias, queue_name
from .exceptions import InvalidOption, JobNotFound
from .policies import Retry, dump_retry, load_retry
from .rates import Rate
from .schedules import Schedule
from .times import Duration, When, to_millis, to_positive_seconds
from .wording import suggest

MAX_KEY_LENGTH = 200
MAX_NAME_LENGTH = 200

_MAX_CONCURRENCY = 1_000_000
_PRIORITIES = {"high": 10, "medium": 0, "low": -10}
_CONFLICT_RULES = ("replace", "keep")
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff]")

Key = str | int | UUID


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


class _SharedOptions(TypedDict, total=False):
    queue: str
    delay: Duration | None
    priority: int | Literal["high", "medium", "low"]
    retry: Retry | int
    timeout: Duration | None


class TaskOptions(_SharedOptions, total=False):
    name: str
    aliases: Sequence[str]
    keep_result: Duration
    atomic: bool | str
    expires: Duration | None
    rate_limit: str | None
    concurrency: int | None
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo | None
    catch_up: int
    overlap: bool


class JobOptions(_SharedOptions, total=False):
    at: datetime | None
    key: Key
    on_conflict: Literal["replace", "keep"]
    database: str | None
    max_wait: Duration | None
    expires: Duration | datetime | None
    group: Key
    after: Iterable[_HasId | str] | _HasId | str | None


@dataclass(frozen=True, slots=True)
class Options:
    """Validated options. `chosen` names those that `using()` set for the job."""

    name: str
    aliases: tuple[tuple[str | None, str], ...] = ()
    queue: str = DEFAULT_QUEUE
    when: When = field(default_factory=When)
    priority: int = 0
    retry: Retry = field(default_factory=lambda: Retry(3))
    timeout: float | None = 600
    keep_result: float = 600
    atomic: str | None = None  # the alias of the database in whose transaction the task runs
    key: str | None = None
    on_conflict: str = "replace"
    database: str | None = None
    max_wait: float | None = None
    expires: When | None = None  # a delay counts from the due time
    rate_limit: Rate | None = None
    concurrency: int | None = None
    group: str | None = None
    after: tuple[str, ...] = ()
    schedule: Schedule | None = None
    chosen: frozenset[str] = frozenset()

    @classmethod
    def for_task(cls, default_name: str, given: Mapping[str, object]) -> "Options":
        values = _read({"name": default_name, **given}, TaskOptions.__optional_keys__)
        if isinstance(given.get("expires"), datetime):
            raise InvalidOption("a task's expires must be a duration. Pass a moment to using().")
        schedule = schedules.read(given)
        if schedule and not schedule.overlap:
            values["concurrency"] = values.get("concurrency") or 1
        return cls(**values, schedule=schedule)

    def for_job(self, given: Mapping[str, object]) -> "Options":
        values = _read(given, JobOptions.__optional_keys__)
        chosen = self.chosen.union(values)
        if "key" in chosen and "queue" in chosen:
            raise InvalidOption(
                "key and queue were both given, but by_key() looks in the task's own queue. "
                "Set the queue in @delayed_task instead."
            )
        if self.is_limited and values.get("queue", self.queue) != self.queue:
            raise InvalidOption(
                f"its limits are counted in the queue {self.queue!r}, so its jobs cannot go to "
                f"{values['queue']!r}. Declare another task for that queue."
            )
        if values.get("group") and not self.concurrency:
            raise InvalidOption(
                "group was given, but the task has no concurrency to count by it. "
                "Set one, as in @delayed_task(concurrency=1)."
            )
        return replace(self, **values, chosen=chosen)

    @property
    def is_limited(self) -> bool:
        return self.rate_limit is not None or self.concurrency is not None

    @property
    def keep_millis(self) -> int:
        return math.ceil(self.keep_result * 1000)

    def names_by_queue(self) -> dict[str, list[str]]:
        """Where the task's jobs may be and under which names, the current ones first."""
        names = {self.queue: [self.name]}
        for queue, name in self.aliases:
            known = names.setdefault(queue or self.queue, [])
            if name not in known:
                known.append(name)
        return names

    def overrides(self) -> dict[str, Any]:
        """What has to travel with a job. The rest is read from the task whenever it is needed."""
        overrides: dict[str, Any] = {}
        if "priority" in self.chosen:
            overrides["priority"] = self.priority
        if "timeout" in self.chosen:
            overrides["timeout"] = self.timeout
        if "retry" in self.chosen:
            overrides["retry"] = dump_retry(self.retry)
        if self.after:
            overrides["after"] = self.after
        return overrides

    def extras(self) -> dict[str, int | str]:
        """What Redis has to know of a job beyond the usual. Most jobs have none of it."""
        extras: dict[str, int | str] = {}
        if self.is_limited:
            extras["limited"] = 1
        if self.group:
            extras["group"] = self.group
        if self.after:
            extras["after"] = len(self.after)
        if self.expires and self.expires.at_millis is not None:
            extras["expires"] = self.expires.at_millis
        elif self.expires:
            extras["expires_in"] = math.ceil(self.expires.delay * 1000)
        return extras

    def overridden(self, overrides: Mapping[str, Any]) -> "Options":
        if not overrides:
            return self
        return replace(
            self,
            priority=_priority(overrides.get("priority", self.priority)),
            timeout=_timeout(overrides.get("timeout", self.timeout)),
            retry=load_retry(overrides["retry"]) if "retry" in overrides else self.retry,
        )

    def for_payload(self, payload: bytes) -> "Options":
        """With a stored job's overrides, if they can be read. Runs none of a project's decoders."""
        try:
            return self.overridden(read_overrides(payload))
        except (TypeError, ValueError):
            return self


def key_text(value: object, name: str = "key") -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        hint = "Is the object saved yet?" if value is None else "Pass an id, such as order.pk."
        raise InvalidOption(
            f"{name} must be a str, int or UUID, not {type(value).__name__}. {hint}"
        )
    if isinstance(value, int) and value.bit_length() > 4 * MAX_KEY_LENGTH:
        raise InvalidOption(f"{name} must have at most {MAX_KEY_LENGTH} digits. Pass a hash of it.")
    text = str.__str__(value) if isinstance(value, str) else str(value)
    if not 0 < len(text) <= MAX_KEY_LENGTH:
        raise InvalidOption(
            f"{name} must have 1 to {MAX_KEY_LENGTH} characters, not {len(text):,}. "
            "Pass an id, or a hash of a long text."
        )
    if _UNPRINTABLE.search(text):
        raise InvalidOption(f"{name} {text!r} has a control character. Pass printable text.")
    return text


def _name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(rf"[\w./-]{{1,{MAX_NAME_LENGTH}}}", value):
        raise InvalidOption(
            f"a task's name must be 1 to {MAX_NAME_LENGTH} letters, digits, '_', '.', '/' or '-', "
            f'not {value!r}. Pass one such as name="shop.cancel_unpaid".'
        )
    return value


def _aliases(value: object) -> tuple[tuple[str | None, str], ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InvalidOption(
            f'aliases must be a list such as ["old_name", "old_queue:old_name"], not {value!r}.'
        )
    return tuple(
        (queue_name(queue, "an alias's queue") if moved else None, _name(name))
        for queue, moved, name in (alias.rpartition(":") for alias in value)
    )


def _priority(value: object) -> int:
    if isinstance(value, str) and value in _PRIORITIES:
        return _PRIORITIES[value]
    if isinstance(value, bool) or not isinstance(value, int) or not -100 <= value <= 100:
        raise InvalidOption(
            f"priority must be an int from -100 to 100, 'high', 'medium' or 'low', not {value!r}."
        )
    return int(value)


def _retry(value: object) -> Retry:
    if isinstance(value, Retry):
        return value
    if type(value) is not int or value < 0:
        raise InvalidOption(f"retry must be a Retry or a count (0 for none), not {value!r}.")
    return Retry(value)


def _timeout(value: object) -> float | None:
    return None if value is None else to_positive_seconds(value, "timeout (None for no limit)")


def _on_conflict(value: object) -> str:
    if value not in _CONFLICT_RULES:
        raise InvalidOption(f"on_conflict cannot be {value!r}. {suggest(value, _CONFLICT_RULES)}")
    return str(value)


def _atomic(value: object) -> str | None:
    # The system checks look the alias up, since declaring a task must not need the settings.
    if isinstance(value, bool):
        return DEFAULT_DB_ALIAS if value else None
    if not isinstance(value, str) or not value:
        raise InvalidOption(f"atomic must be True, False or a database's alias, not {value!r}.")
    return value


def _concurrency(value: object) -> int | None:
    if value is not None and (type(value) is not int or not 1 <= value <= _MAX_CONCURRENCY):
        raise InvalidOption(
            f"concurrency must be an int from 1 to {_MAX_CONCURRENCY:,}, or None for no limit, "
            f"not {value!r}."
        )
    return value


def _expires(value: object) -> When | None:
    if isinstance(value, datetime):
        return When(at_millis=max(0, to_millis(value, "expires")))
    return None if value is None else When(to_positive_seconds(value, "expires"))


def _after(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    jobs = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return tuple(dict.fromkeys(map(_job_id, jobs)))


def _job_id(job: object) -> str:
    job_id = getattr(job, "id", job)
    if not isinstance(job_id, str):
        raise InvalidOption(
            f"after takes jobs or their ids, not {job!r:.80}. Pass what enqueue() returned."
        )
    if ids.split(job_id) is None:
        raise JobNotFound(f"after names {job_id!r:.80}, which is not the `id` of a Job.")
    return str.__str__(job_id)


_READERS: dict[str, Callable[[object], Any]] = {
    "name": _name,
    "aliases": _aliases,
    "queue": queue_name,
    "priority": _priority,
    "retry": _retry,
    "timeout": _timeout,
    "keep_result": lambda value: to_positive_seconds(value, "keep_result", zero=True),
    "atomic": _atomic,
    "database": lambda value: None if value is None else database_alias(value),
    "key": key_text,
    "on_conflict": _on_conflict,
    "max_wait": lambda value: None if value is None else to_positive_seconds(value, "max_wait"),
    "expires": _expires,
    "rate_limit": Rate.parse,
    "concurrency": _concurrency,
    "group": lambda value: key_text(value, "group"),
    "after": _after,
}


def _read(given: Mapping[str, object], allowed: Collection[str]) -> dict[str, Any]:
    for option in given:
        if option in allowed:
            continue
        if option in JobOptions.__optional_keys__:
            hint = "It belongs to one job: pass it to using()."
        elif option in TaskOptions.__optional_keys__:
            hint = "It belongs to the task: pass it to @delayed_task."
        else:
            hint = suggest(option, allowed)
        raise TypeError(f"unknown option {option!r}. {hint}")

    values = {name: _READERS[name](value) for name, value in given.items() if name in _READERS}
    delay, at = given.get("delay"), given.get("at")
    if delay is not None or at is not None:
        values["when"] = When.of(delay, at)
    return values
