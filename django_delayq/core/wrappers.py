"""What the other decorators on a task mean for its jobs."""

import ast
import functools
import inspect
import sys
import textwrap
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync

from ..exceptions import ConfigurationError

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation is evaluated when it is read, and may name what only a type checker imports.
    read_signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    read_signature = inspect.signature

NO_METHODS = (
    "a method cannot be a task, since a job has no `self` or `cls`. Make it a function or a "
    "@staticmethod that takes the object's id."
)


class _Forwarding(NamedTuple):
    """A wrapper that takes `(*args, **kwargs)` and passes them to its function unchanged."""

    callee: str  # the name by which it calls the function
    returns_result: bool


def signatures(function: Callable[..., Any]) -> tuple[inspect.Signature, inspect.Signature | None]:
    """Return the signature that a call must fit, and the function's own if that differs.

    A decorator may supply, add or remove arguments. So a call must fit the outermost wrapper that
    does more than pass them on, or the function if there is none.
    """
    outermost = inspect.unwrap(function, stop=lambda wrapper: not _forwarding(wrapper))
    own = read_signature(function)
    # A wrapper that is written in C may have no signature.
    with suppress(ValueError):
        outer = read_signature(outermost, follow_wrapped=False)
        return outer, None if list(outer.parameters) == list(own.parameters) else own
    return own, None


def is_generator(function: Callable[..., Any]) -> bool:
    """Whether a call is sure to return a generator. A decorator might consume a hidden one."""

    def decides_result(wrapper: Any) -> bool:
        forwarding = _forwarding(wrapper)
        return _yields(wrapper) or not (forwarding and forwarding.returns_result)

    return _yields(inspect.unwrap(function, stop=decides_result))


def _yields(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _forwarding(wrapper: Any) -> _Forwarding | None:
    if hasattr(wrapper, "__signature__"):
        return None
    if type(wrapper).__name__ in ("_lru_cache_wrapper", "SyncToAsync", "AsyncToSync"):
        return _Forwarding("", returns_result=True)
    if type(wrapper) is not FunctionType or not (found := _read_forwarding(wrapper.__code__)):
        return None
    return found if _closure(wrapper).get(found.callee) is vars(wrapper)["__wrapped__"] else None


@functools.cache
def _read_forwarding(code: CodeType) -> _Forwarding | None:
    """Read from a wrapper's source whether it passes its arguments on. None if in doubt."""
    named, args, kwargs = inspect.getargs(code)
    if named or not (args and kwargs):
        return None
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):
        return None
    names = [node for node in nodes if isinstance(node, ast.Name)]
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node).endswith(f"(*{args}, **{kwargs})")
    ]
    callees = [ast.unparse(call.func) for call in calls]
    if (
        len(set(callees)) != 1
        or sum(isinstance(n, ast.Call) and ast.unparse(n.func) in callees for n in nodes)
        > len(calls)
        # The tuple can only be replaced, while any other use of the dict might change it.
        or any(name.id == args and not isinstance(name.ctx, ast.Load) for name in names)
        or sum(name.id == kwargs for name in names) > len(calls)
    ):
        return None
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return _Forwarding(callees[0], all(call in returned for call in calls))


def is_unbound_method(function: Callable[..., Any]) -> bool:
    """Whether the function wants `self` or `cls`, and its class is still being defined."""
    owner = function.__qualname__.rpartition(".")[0]
    return isinstance(function, classmethod) or (
        bool(owner)
        and not owner.endswith("<locals>")
        and next(iter(read_signature(function).parameters), None) in ("self", "cls")
        and _bound_to_its_name(function) is not function
    )


def refuse_decorator_above(task: object, function: Callable[..., Any]) -> None:
    """Raise if the task's name is bound to a wrapper of the task, which its jobs would skip."""
    found = _bound_to_its_name(function)
    if type(found) is staticmethod:
        found = found.__func__
    # A decorator that got the bare function has made the task itself, and keeps it on purpose.
    if found is function or inspect.getattr_static(found, "__wrapped__", None) is function:
        return
    if issubclass(type(found), type(task)) or not _wraps(found, task, set()):
        return
    name = f"{function.__module__}.{function.__qualname__}"
    if type(found) is classmethod:
        raise ConfigurationError(f"{name}: {NO_METHODS}")
    raise ConfigurationError(
        f"{name} has a decorator above @delayed_task, which its jobs would skip. "
        "Put @delayed_task first, above the other decorators."
    )


def _bound_to_its_name(function: Callable[..., Any]) -> Any:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = inspect.getattr_static(found, name, None)
    return found


def _wraps(wrapper: Any, task: object, seen: set[int]) -> bool:
    if wrapper is task:
        return True
    if id(wrapper) in seen or not (callable(wrapper) or type(wrapper) is classmethod):
        return False
    seen.add(id(wrapper))
    return any(_wraps(held, task, seen) for held in _held_by(wrapper))


def _held_by(wrapper: Any) -> Iterator[object]:
    """Where a decorator may keep what it wraps, with or without `functools.wraps`."""
    if type(wrapper) is FunctionType:
        yield from _closure(wrapper).values()
    if not inspect.ismethod(wrapper):
        yield getattr(wrapper, "__wrapped__", None)
        yield from list(getattr(wrapper, "__dict__", {}).values())


def _closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Await, from sync code, the coroutine that a call has returned."""

    async def wait() -> Any:
        return await coroutine

    return async_to_sync(wait)()
