"""Imports, validates and instantiates the hooks in DELAYQ["CONTEXT"]."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from ...exceptions import ConfigurationError
from ..conf import get_config
from ..text import class_name
from .base import ContextHook, SendCall, enter
from .locale import LanguageHook, TimeZoneHook

_BUILT_IN = (LanguageHook(), TimeZoneHook())


class _Unusable(Exception):
    """A hook cannot be used. The message reads on from its path: "which cannot be imported"."""


@functools.cache
def listed_hooks() -> tuple[ContextHook, ...]:
    hooks, found = _load(get_config().context)
    if found:
        raise ConfigurationError(" ".join(found))
    return hooks


@functools.cache
def all_hooks() -> tuple[ContextHook, ...]:
    """All hooks, outermost first, so a project's hooks see the job's language and may change it."""
    return _BUILT_IN + listed_hooks()


@contextmanager
def around_send(name: str) -> Iterator[SendCall]:
    """Run the hooks' `wrap_send` around a block that sends a message."""
    call = SendCall(name)
    with ExitStack() as stack:
        for hook in listed_hooks():
            enter(stack, hook, hook.wrap_send(call))
        yield call


def problems(paths: Iterable[str]) -> list[str]:
    """A message for each path that does not lead to a usable hook."""
    return _load(paths)[1]


def _load(paths: Iterable[str]) -> tuple[tuple[ContextHook, ...], list[str]]:
    hooks: list[ContextHook] = []
    found = []
    for path in paths:
        try:
            hooks.append(_make(path, [*_BUILT_IN, *hooks]))
        except _Unusable as problem:
            found.append(f'DELAYQ["CONTEXT"] names {path!r}, {problem}')
    return tuple(hooks), found


def _make(path: str, earlier: Iterable[ContextHook]) -> ContextHook:
    try:
        cls = import_string(path)
    except Exception as error:
        raise _Unusable(f"which cannot be imported. {type(error).__name__}: {error}") from error
    if not isinstance(cls, type) or not issubclass(cls, ContextHook):
        raise _Unusable("which is no subclass of django_delayq.ContextHook. Make it one.")
    name = getattr(cls, "name", None)
    if not isinstance(name, str) or not name.isidentifier():
        raise _Unusable('which needs a name to store its values under, such as name = "tenant".')
    for other in earlier:
        if other.name == name:
            raise _Unusable(
                f"whose name {name!r} is taken by {class_name(type(other))}. "
                "List each hook once, with a name of its own."
            )
    for method in ("capture", "restore", "wrap_enqueue", "wrap_step", "wrap_send", "flush"):
        _check_method(method, getattr(cls, method))
    try:
        return cls()
    except Exception as error:
        raise _Unusable(f"but calling it raised {type(error).__name__}: {error}") from error


def _check_method(name: str, method: object) -> None:
    if not callable(method):
        raise _Unusable(f"whose {name} is no method.")
    written = inspect.unwrap(method)
    if inspect.iscoroutinefunction(written) or inspect.isasyncgenfunction(written):
        raise _Unusable(f"whose {name}() is async. Use a plain def, which serves async tasks too.")
    if inspect.isgeneratorfunction(method):
        raise _Unusable(f"whose {name}() is a generator. Decorate it with @contextmanager.")


@receiver(setting_changed)
def _clear_cache(*, setting: str, **kwargs: object) -> None:
    if setting == "DELAYQ":
        listed_hooks.cache_clear()
        all_hooks.cache_clear()
