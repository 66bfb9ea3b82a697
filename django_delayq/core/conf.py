"""The DELAYQ setting: read once, validated, with its defaults."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS
from django.dispatch import Signal, receiver

from ..exceptions import ConfigurationError, InvalidOption
from . import conf_redis, ids, key_spaces
from .conversions import to_plain
from .job import FINISHED_STATES, State
from .rate import Rate
from .text import suggest
from .time_values import to_positive_seconds

DEFAULT_QUEUE = "default"
DEFAULT_ALIAS = "delayq"
SMTP_BACKEND = "django.core.mail.backends.smtp.EmailBackend"

NO_ADDRESS = (
    "django-delayq does not know which Redis to use. Add this to your settings: "
    'DELAYQ = {"URL": "redis://localhost:6379/1"} or, to run jobs in the caller with no Redis, '
    'DELAYQ = {"EAGER": True}'
)

# Sent when the settings are about to be used, since a test runner may assign them without a signal.
config_loaded = Signal()

# Each audit level, with the number that a job stores for it.
AUDIT_LEVELS = {"all": 2, "failures": 1, "off": 0}

_RETENTION: dict[State, timedelta | None] = {
    State.SUCCEEDED: timedelta(days=7),
    State.CANCELLED: timedelta(days=7),
    State.EXPIRED: timedelta(days=30),
    State.DISCARDED: timedelta(days=90),
}
_MIN_LEASE = 0.5
_LONGEST_PREFIX = 100
# The worker registry drops a worker after an hour without a heartbeat.
_IDLE_CHECK_RANGE = 1, 1800


@dataclass(frozen=True, slots=True)
class Config:
    cache: str | None = None
    url: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    cluster: tuple[tuple[str, int], ...] | None = None  # the seed nodes besides the URL's
    wait: int = 0
    prefix: str = "delayq"
    queues: Mapping[str, Rate | None] = field(default_factory=dict)  # by name, with rate limits
    lease: float = 15
    idle_check: float | None = None
    audit: str = "all"
    audit_backlog: int = 1_000_000
    retention: Mapping[State, timedelta | None] = field(default_factory=_RETENTION.copy)
    max_payload: int = 1024 * 1024
    outbox: bool | tuple[str, ...] = True
    auto_restore: bool | None = None
    imports: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    eager: bool = False
    eager_propagates: bool = True
    email_backend: str = SMTP_BACKEND
    email_queue: str = DEFAULT_QUEUE
    # Half of a default worker's threads, so that a mail server that hangs cannot hold them all.
    email_concurrency: int = 4
    is_test: bool = False  # whether `prefix` is the key space of a test run

    @property
    def has_address(self) -> bool:
        return bool(self.url or self.cache)


def queue_name(value: object, name: str = "queue") -> str:
    value = to_plain(value)
    if not isinstance(value, str) or not re.fullmatch(ids.QUEUE_NAME, value):
        raise InvalidOption(
            f"{name} must be 1 to 40 letters, digits, '_', '-' or '.', not {value!r}."
        )
    return str(value)


def _prefix(value: object, name: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.:-]{1,100}", value, re.ASCII):
        raise InvalidOption(f"{name} must be letters, digits, '_', '-', '.' or ':', not {value!r}.")
    return value


def _queues(value: object, name: str) -> dict[str, Rate | None]:
    if not isinstance(value, Mapping):
        raise InvalidOption(f'{name} must be a dict such as {{"mail": {{}}}}, not {value!r}.')
    return {
        queue_name(queue, f"A name in {name}"): _queue_rate(options, f'{name}["{queue}"]')
        for queue, options in value.items()
    }


def _queue_rate(options: object, name: str) -> Rate | None:
    if not isinstance(options, Mapping):
        raise InvalidOption(
            f'{name} must be a dict such as {{}} or {{"rate_limit": "10/s"}}, not {options!r}.'
        )
    for option in options.keys() - {"rate_limit"}:
        raise InvalidOption(
            f"{name} has the unknown option {option!r}. {suggest(option, ['rate_limit'])}"
        )
    return Rate.parse(options.get("rate_limit"), f'{name}["rate_limit"]')


def _lease(value: object, name: str) -> float:
    seconds = to_positive_seconds(value, name)
    if seconds < _MIN_LEASE:
        raise InvalidOption(f"{name} must be at least {_MIN_LEASE} seconds, not {seconds:g}.")
    return seconds


def _idle_check(value: object, name: str) -> float | None:
    if value is None:
        return None
    seconds, (least, most) = to_positive_seconds(value, name), _IDLE_CHECK_RANGE
    if not least <= seconds <= most:
        raise InvalidOption(f"{name} must be from {least} to {most} seconds, not {seconds:g}.")
    return seconds


def audit_level(value: object, name: str = "audit") -> str:
    if not isinstance(value, str) or value not in AUDIT_LEVELS:
        raise InvalidOption(f"{name} cannot be {value!r}. {suggest(value, AUDIT_LEVELS)}")
    return str(value)


def _count(value: object, name: str) -> int:
    if type(value) is not int or value < 1:
        raise InvalidOption(f"{name} must be a whole number above 0, not {value!r}.")
    return value


def _replicas(value: object, name: str) -> int:
    if type(value) is not int or value < 0:
        raise InvalidOption(f"{name} must be a number of replicas, such as 1, not {value!r}.")
    return value


def _retention(value: object, name: str) -> dict[State, timedelta | None]:
    if not isinstance(value, Mapping):
        raise InvalidOption(
            f'{name} must be a dict such as {{"succeeded": timedelta(days=7)}}, not {value!r}.'
        )
    retention = _RETENTION.copy()
    for state, period in value.items():
        if state == State.DEAD:
            raise InvalidOption(
                f"{name} cannot name 'dead': dead letters stay until they are discarded. "
                "Did you mean 'discarded'?"
            )
        if state not in FINISHED_STATES:
            hint = suggest(state, map(str, FINISHED_STATES))
            raise InvalidOption(f"{name} names {state!r}, which is no final state. {hint}")
        if period is not None:
            period = timedelta(seconds=to_positive_seconds(period, f'{name}["{state}"]', zero=True))
        retention[State(state)] = period
    return retention


def _flag(value: object, name: str) -> bool:
    if isinstance(value, str):
        raise InvalidOption(
            f"{name} must be True or False, not the text {value!r}. If it comes from an "
            'environment variable, compare that, as in os.environ.get("NAME") == "1".'
        )
    if not isinstance(value, bool):
        raise InvalidOption(f"{name} must be True or False, not {value!r}.")
    return value


def database_alias(value: object, name: str = "database") -> str:
    if not isinstance(value, str) or value not in {DEFAULT_DB_ALIAS, *settings.DATABASES}:
        hint = suggest(value, settings.DATABASES)
        raise InvalidOption(f"{name} is {value!r}, which is no alias in DATABASES. {hint}")
    return value


def _outbox(value: object, name: str) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple) or not value:
        raise InvalidOption(
            f'{name} must be True, False or a list of databases such as ["default"], not {value!r}.'
        )
    return tuple(dict.fromkeys(database_alias(alias, f"A name in {name}") for alias in value))


def _dotted_paths(example: str, value: object, name: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(
        isinstance(path, str) and all(map(str.isidentifier, path.split("."))) for path in value
    ):
        raise InvalidOption(f'{name} must be a list such as ["{example}"], not {value!r}.')
    return tuple(value)


def _email_backend(value: object, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidOption(f"{name} must be a path such as {SMTP_BACKEND!r}, not {value!r}.")
    return value


_READERS: dict[str, Callable[[object, str], Any]] = {
    "CACHE": conf_redis.read_cache,
    "URL": conf_redis.read_url,
    "TOKEN": conf_redis.read_token,
    "CLUSTER": conf_redis.read_cluster,
    "WAIT": _replicas,
    "PREFIX": _prefix,
    "QUEUES": _queues,
    "LEASE": _lease,
    "IDLE_CHECK": _idle_check,
    "AUDIT": audit_level,
    "AUDIT_BACKLOG": _count,
    "RETENTION": _retention,
    "MAX_PAYLOAD": _count,
    "OUTBOX": _outbox,
    "AUTO_RESTORE": lambda value, name: None if value is None else _flag(value, name),
    "IMPORTS": functools.partial(_dotted_paths, "shop.jobs"),
    "CONTEXT": functools.partial(_dotted_paths, "shop.tenants.TenantHook"),
    "EMAIL_BACKEND": _email_backend,
    "EMAIL_QUEUE": queue_name,
    "EMAIL_CONCURRENCY": _count,
    "EAGER": _flag,
    "EAGER_PROPAGATES": _flag,
}
_UNUSED_IF_EAGER = ("CACHE", "URL", "TOKEN", "CLUSTER", "WAIT", "AUTO_RESTORE")


def read_config() -> tuple[Config, list[str]]:
    """The valid settings, and a message for each invalid one."""
    given = getattr(settings, "DELAYQ", {})
    if not isinstance(given, Mapping):
        return Config(), [f"DELAYQ must be a dict, not a {type(given).__name__}."]

    problems = []
    if key_spaces.is_test_process() and not given.get("URL"):
        # os.environ.get("REDIS_URL") gives None where only the tests run.
        given = {key: given[key] for key in given if key != "URL"}
    if given.get("EAGER") is True:
        # Eager mode reaches no Redis, and writes no row that a real worker would find later.
        given = {key: given[key] for key in given if key not in _UNUSED_IF_EAGER}
        given["OUTBOX"] = False
    elif "CACHE" in given and "URL" in given:
        problems.append('DELAYQ has both "CACHE" and "URL". Keep one of them.')
    elif "CACHE" not in given and "URL" not in given:
        if DEFAULT_ALIAS in settings.CACHES:
            given = {**given, "CACHE": DEFAULT_ALIAS}
        # The test helpers need no address. A test without them gets this error when it connects.
        elif not key_spaces.is_test_process():
            problems.append(NO_ADDRESS)

    values = {}
    for key, value in given.items():
        if key not in _READERS:
            problems.append(f"DELAYQ has the unknown key {key!r}. {suggest(key, _READERS)}")
            continue
        try:
            values[key.lower()] = _READERS[key](to_plain(value), f'DELAYQ["{key}"]')
        except InvalidOption as error:
            problems.append(str(error))
    problems += conf_redis.conflicts(given, values)
    config = Config(**values)
    if config.auto_restore and config.audit == "off":
        problems.append(
            'DELAYQ["AUTO_RESTORE"] is on, but under AUDIT="off" there are no records to restore '
            "jobs from. Change one of them."
        )
    return config, problems


def get_config() -> Config:
    # A test run's key space changes as its databases are created and cloned.
    return _config_in(key_spaces.current()) if key_spaces.is_test_process() else _fixed_config()


@functools.cache
def _fixed_config() -> Config:
    return _config_in(key_spaces.current())


@functools.cache
def _config_in(key_space: str) -> Config:
    config, problems = read_config()
    if problems:
        raise ConfigurationError(" ".join(problems))
    config_loaded.send(None)
    prefix = config.prefix[: _LONGEST_PREFIX - len(key_space)] + key_space
    return replace(config, prefix=prefix, is_test=bool(key_space))


@receiver(setting_changed)
def _clear_cache(*, setting: str, **kwargs: object) -> None:
    if setting in ("DELAYQ", "CACHES"):
        _fixed_config.cache_clear()
        _config_in.cache_clear()
