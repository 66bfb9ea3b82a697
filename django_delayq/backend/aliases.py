"""The entries of the TASKS setting that use this backend."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from ..core import registry
from ..core.conf import DEFAULT_QUEUE, queue_name
from ..core.options.retry import Retry
from ..core.options.validators import VALIDATORS
from ..core.text import suggest
from ..core.time_values import When
from ..exceptions import ConfigurationError, InvalidOption
from .framework import BaseTaskBackend

_KEYS = ("BACKEND", "QUEUES", "OPTIONS")


def _retry(value: object) -> Any:
    if isinstance(value, Mapping):
        known = inspect.signature(Retry).parameters
        for key in value:
            if key not in known:
                raise InvalidOption(f"retry has the unknown key {key!r}. {suggest(key, known)}")
        value = Retry(**value)
    return VALIDATORS["retry"](value)


def _expires(value: object) -> When | None:
    if isinstance(value, datetime):
        raise InvalidOption("expires must be a duration, since it applies to every job.")
    expires: When | None = VALIDATORS["expires"](value)
    return expires


_OPTIONS: dict[str, Callable[[object], Any]] = {
    "retry": _retry,
    "expires": _expires,
    "expected": VALIDATORS["expected"],
    **{key: VALIDATORS[key] for key in ("timeout", "keep_result", "atomic", "database", "secrets")},
}


@dataclass(slots=True)
class Alias:
    """One entry of TASKS: its valid settings, and a message for each invalid one."""

    name: str
    backend_class: type
    queues: list[str] = field(default_factory=list)
    # No retries by default: a task written for Django's framework may not be safe to run twice.
    options: dict[str, Any] = field(default_factory=lambda: {"retry": Retry(0)})
    problems: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, name: str, backend_class: type, params: Mapping[str, Any]) -> "Alias":
        alias = cls(name, backend_class)
        for key in params:
            with alias._collect_problem(""):
                if key not in _KEYS:
                    is_option = str(key).lower() in _OPTIONS
                    hint = 'It belongs in "OPTIONS".' if is_option else suggest(key, _KEYS)
                    raise InvalidOption(f"the key {key!r} is unknown. {hint}")
        with alias._collect_problem('["QUEUES"]'):
            alias._read_queues(params.get("QUEUES", [DEFAULT_QUEUE]))
        with alias._collect_problem('["OPTIONS"]'):
            alias._read_options(params.get("OPTIONS", {}))
        return alias

    def _read_queues(self, queues: object) -> None:
        if not isinstance(queues, list | tuple | set | frozenset):
            raise InvalidOption(f'it must be a list such as ["default", "mail"], not {queues!r}.')
        self.queues = [queue_name(queue, "a queue's name") for queue in queues]

    def _read_options(self, options: object) -> None:
        if not isinstance(options, Mapping):
            raise InvalidOption(f'it must be a dict such as {{"retry": 3}}, not {options!r}.')
        for key, value in options.items():
            with self._collect_problem('["OPTIONS"]'):
                if key not in _OPTIONS:
                    raise InvalidOption(f"the key {key!r} is unknown. {suggest(key, _OPTIONS)}")
                self.options[key] = _OPTIONS[key](value)

    @contextmanager
    def _collect_problem(self, place: str) -> Iterator[None]:
        try:
            yield
        except InvalidOption as error:
            self.problems.append(f'In TASKS["{self.name}"]{place}, {error}')


class AliasBackend(BaseTaskBackend):
    """The base of `DelayQBackend`, which reads and checks its entry in TASKS."""

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        # Mistakes in the settings are left for check(), which can show them all at once.
        self._settings = Alias.read(alias, type(self), params)
        super().__init__(alias, {**params, "QUEUES": self._settings.queues})
        registry.declare_queues(self._settings.queues)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return [Error(problem, id="delayq.E010") for problem in self._settings.problems]


@functools.cache
def all_aliases() -> dict[str, Alias]:
    found = {}
    for name, params in getattr(settings, "TASKS", {}).items():
        # Skip a backend that cannot be loaded. Django reports that itself.
        with suppress(ImportError, KeyError):
            backend_class = import_string(params["BACKEND"])
            if isinstance(backend_class, type) and issubclass(backend_class, AliasBackend):
                found[name] = Alias.read(name, backend_class, params)
    return found


def choose_alias(*names: object) -> Alias:
    """The first of `names` that uses this backend, else "default", else any alias that does."""
    aliases = all_aliases()
    for name in (*names, "default", *aliases):
        if isinstance(name, str) and name in aliases:
            return aliases[name]
    raise ConfigurationError('No entry of TASKS uses "django_delayq.backend.DelayQBackend".')


@receiver(setting_changed)
def _clear_cache(setting: str, **kwargs: object) -> None:
    if setting == "TASKS":
        all_aliases.cache_clear()
