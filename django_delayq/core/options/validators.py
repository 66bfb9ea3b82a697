"""Validates and normalizes each option's value on its own. `VALIDATORS` maps options to these."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import PurePath
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from ...exceptions import InvalidOption, JobNotFound, RetryAfter
from .. import ids
from ..conf import audit_level, database_alias, queue_name
from ..conversions import to_plain
from ..rate import Rate
from ..text import suggest
from ..time_values import When, to_millis, to_positive_seconds
from . import related_object
from .retry import ErrorClass, Retry, error_classes

MAX_KEY_LENGTH = 200
MAX_NAME_LENGTH = 200

_MAX_CONCURRENCY = 1_000_000
_PRIORITIES = {"high": 10, "medium": 0, "low": -10}
_CONFLICT_RULES = ("replace", "keep")
_CONDITIONS = ("succeeded", "finished", "failed")
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff]")


def key_text(value: object, name: str = "key") -> str:
    value = to_plain(value)
    if isinstance(value, bool) or not isinstance(value, str | int | UUID | PurePath):
        hint = "Is the object saved yet?" if value is None else "Pass an id, such as order.pk."
        raise InvalidOption(
            f"{name} must be a str, int or UUID, not {type(value).__name__}. {hint}"
        )
    if isinstance(value, int) and value.bit_length() > 4 * MAX_KEY_LENGTH:
        raise InvalidOption(f"{name} must have at most {MAX_KEY_LENGTH} digits. Pass a hash of it.")
    text = str(value)
    if not 0 < len(text) <= MAX_KEY_LENGTH:
        raise InvalidOption(
            f"{name} must have 1 to {MAX_KEY_LENGTH} characters, not {len(text):,}. "
            "Pass an id, or a hash of a long text."
        )
    if _UNPRINTABLE.search(text):
        raise InvalidOption(f"{name} {text!r} has a control character. Pass printable text.")
    return text


def schedule_key(value: object) -> str:
    # MySQL ignores spaces at the end, and a key must find the same schedule on every database.
    return key_text(key_text(value).strip())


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
        for queue, moved, name in (to_plain(alias).rpartition(":") for alias in value)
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


def _expected(value: object) -> tuple[ErrorClass, ...]:
    classes = () if value is None else error_classes(value, "expected")
    if any(issubclass(cls, RetryAfter) for cls in classes):
        raise InvalidOption("expected cannot have RetryAfter, which runs the job again. Remove it.")
    return classes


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


def _ordered(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidOption(
            f"ordered must be True or False, not {value!r:.80}. Name each job's group in using()."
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


def _when(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidOption(
            f"when must be 'succeeded', 'finished' or 'failed', not {value!r:.80}. "
            "For a time, pass at= or delay=."
        )
    if value not in _CONDITIONS:
        raise InvalidOption(f"when cannot be {value!r}. {suggest(value, _CONDITIONS)}")
    return str(value)


def _on_dead(value: object) -> str | None:
    if value is None:
        return None
    options = getattr(value, "_options", None)
    if options is None or not hasattr(value, "enqueue_many"):
        raise InvalidOption(
            f"on_dead must be a task, not {value!r:.80}. Put @delayed_task on the handler, "
            "declare it first, and pass the task itself."
        )
    if options.chosen:
        raise InvalidOption(
            f"on_dead takes the task {options.name} itself, not a copy from using(). "
            "Set its options in its @delayed_task."
        )
    return f"{options.queue}:{options.name}"


def _secrets(value: object) -> frozenset[str]:
    if not isinstance(value, list | tuple | set | frozenset) or not all(
        isinstance(name, str) and name for name in value
    ):
        raise InvalidOption(f'secrets must be a list of names such as ["iban"], not {value!r}.')
    return frozenset(name.lower() for name in value)


VALIDATORS: dict[str, Callable[[object], Any]] = {
    "name": _name,
    "aliases": _aliases,
    "queue": queue_name,
    "priority": _priority,
    "retry": _retry,
    "expected": _expected,
    "timeout": _timeout,
    "keep_result": lambda value: to_positive_seconds(value, "keep_result", zero=True),
    "atomic": _atomic,
    "database": lambda value: None if value is None else database_alias(value),
    "key": key_text,
    "on_conflict": _on_conflict,
    "max_wait": lambda value: None if value is None else to_positive_seconds(value, "max_wait"),
    "expires": _expires,
    "rate_limit": Rate.parse,
    "group_rate_limit": lambda value: Rate.parse(value, "group_rate_limit"),
    "concurrency": _concurrency,
    "ordered": _ordered,
    "group": lambda value: key_text(value, "group"),
    "after": _after,
    "when": _when,
    "on_dead": _on_dead,
    "about": lambda value: None if value is None else related_object.label_of(value),
    "secrets": _secrets,
    "audit": lambda value: None if value is None else audit_level(value),
}
