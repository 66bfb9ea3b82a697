"""The declared tasks and queues. A task name from Redis is looked up here, never imported."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..exceptions import ConfigurationError, InvalidOption
from .conf import DEFAULT_QUEUE, get_config
from .conversions import to_plain
from .job import Settlement, State
from .options import Options
from .text import suggest

_MAX_SHAPES = 100


@dataclass(frozen=True, slots=True)
class Declaration:
    """A decorated function. `task` is the object that users hold, and the sender of signals."""

    function: Callable[..., Any]
    signature: inspect.Signature
    is_async: bool
    options: Options
    task: object
    # Set only for a django.tasks task. Called like a signal receiver when an attempt ends its job.
    on_end: Callable[[Settlement, State], None] | None = None
    # The signature of the function itself, if a decorator may change the arguments on their way.
    inner_signature: inspect.Signature | None = None
    # Set only for a django.tasks task. Converts arguments to JSON's types, or raises.
    normalize: Callable[[object], Any] | None = None
    _shapes: set[tuple[object, ...]] = field(default_factory=set, init=False, compare=False)

    def check_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """Raises TypeError unless the call fits the signature. Cached by count and keywords."""
        shape = len(args), *kwargs
        if shape not in self._shapes:
            self.signature.bind(*args, **kwargs)
            if len(self._shapes) < _MAX_SHAPES:
                self._shapes.add(shape)


_by_name: dict[str, Declaration] = {}
_queues = {DEFAULT_QUEUE}
_module_of_file: dict[str, str] = {}
# For each of the package's own tasks, a function that returns the options which the settings give
# it, or None if the project does not use the task.
built_in: dict[str, Callable[[], Options | None]] = {}

find = _by_name.get
# Incremented by each declaration, so that caches derived from the registry can tell they are stale.
generation = 0


def register(declaration: Declaration) -> None:
    global generation
    _refuse_second_import(declaration)
    names_by_queue = declaration.options.names_by_queue()
    names = {name for names in names_by_queue.values() for name in names}
    for name in names & _by_name.keys():
        first, second = _by_name[name].function, declaration.function
        if (_by_name[name].on_end is None) != (declaration.on_end is None):
            raise ConfigurationError(
                f"Both @delayed_task and Django's @task declare {name!r}. "
                "Keep one of them, or give @delayed_task another name=."
            )
        # Allow the same top-level definition twice, which happens when a module is reimported.
        if _origin(first) != _origin(second) or "<locals>" in second.__qualname__:
            raise ConfigurationError(
                f"Two tasks are named {name!r}: {_origin(first)} and {_origin(second)}. "
                "Give one of them another name=, or remove it from aliases=. If that is a "
                "decorator's wrapper, give it functools.wraps."
            )
    _by_name.update(dict.fromkeys(names, declaration))
    _queues.update(names_by_queue)
    generation += 1


def _refuse_second_import(declaration: Declaration) -> None:
    """Raise if the task's file is loaded under two names, which would make two tasks of it."""
    module = declaration.function.__module__
    path = _file_of(module)
    # A script may import itself. That does harm only if it has schedules.
    if not path or (module in ("__main__", "__mp_main__") and not declaration.options.schedule):
        return
    first = _module_of_file.get(path, module)
    if first != module and _file_of(first) == path:
        raise ConfigurationError(
            f"{path} is imported as both {first} and {module}, so each of its tasks would exist "
            "twice: ticks would run twice, and cancels would miss. Import it by one name "
            "everywhere, including INSTALLED_APPS."
        )
    _module_of_file[path] = module


def _file_of(module: str) -> str | None:
    path = getattr(sys.modules.get(module), "__file__", None)
    return path and os.path.realpath(path)


def declare_queues(names: Iterable[str]) -> None:
    _queues.update(names)


def _origin(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    line = f" (line {code.co_firstlineno})" if code else ""
    return f"{function.__module__}.{function.__qualname__}{line}"


def declarations() -> list[Declaration]:
    return [found for name, found in sorted(_by_name.items()) if name == found.options.name]


def names() -> list[str]:
    """Every name under which a task is found, including the aliases."""
    return list(_by_name)


def listed() -> Iterator[Declaration]:
    """The tasks in use: the project's own, and the built-in ones that its settings turn on."""
    for found in declarations():
        if found.options.name not in built_in:
            yield found
        elif options := built_in[found.options.name]():
            yield replace(found, options=options)


def workflows() -> list[Declaration]:
    return [found for found in declarations() if found.options.workflow]


def periodic(queue: str) -> list[Options]:
    options = (declaration.options for declaration in declarations())
    return [found for found in options if found.schedule and found.queue == queue]


def audit_levels() -> set[str]:
    """The audit levels in use: the setting's, and those that tasks set for themselves."""
    own = (found.options.audit for name, found in list(_by_name.items()) if name not in built_in)
    return {get_config().audit, *filter(None, own)}


def keeps_events() -> bool:
    return audit_levels() != {"off"}


def keeps_records() -> bool:
    """Whether events become records. In eager mode they stay in the stream instead."""
    return keeps_events() and not get_config().eager


def queue_names() -> list[str]:
    return sorted(_queues.union(get_config().queues))


def require_queue(name: object) -> str:
    name = to_plain(name)
    if not isinstance(name, str) or (name not in _queues and name not in get_config().queues):
        raise InvalidOption(
            f"the queue {name!r} is not declared. {suggest(name, queue_names())} To add a queue, "
            'name it in a @delayed_task or in DELAYQ["QUEUES"].'
        )
    return name
