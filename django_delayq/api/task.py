"""The `@delayed_task` decorator and the `Task` that it makes of a function."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Never,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from asgiref.sync import AsyncToSync, iscoroutinefunction, markcoroutinefunction, sync_to_async

from ..core import handlers, registry, wrappers
from ..core.options import JobOptions, Key, Options, TaskOptions, celery
from ..core.options.validators import key_text, schedule_key
from ..core.text import describe_parameters
from ..core.time_values import Duration
from ..engine.schedules import rows
from ..exceptions import InvalidOption, JobNotFound
from . import schedule
from .current_job import call_plainly
from .enqueue import Enqueuer
from .job import Job, KeyHandle

if TYPE_CHECKING:
    from ..models import Schedule

P = ParamSpec("P")
R = TypeVar("R")


class Task(Generic[P, R]):
    """A function that can also run as a job. `using()` returns a copy with other options."""

    _enqueuer_class = Enqueuer

    def __init__(self, function: Callable[..., R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        is_async = iscoroutinefunction(function)
        if is_async:
            markcoroutinefunction(self)
        self._options = options
        signature, inner_signature = wrappers.signatures(function)
        if options.workflow:
            signature, inner_signature = _without_flow(signature), None
        self._declaration = registry.Declaration(
            function, signature, is_async, options, self, inner_signature=inner_signature
        )
        self._enqueuer = self._enqueuer_class(self._declaration, options)

    @property
    def name(self) -> str:
        return self._options.name

    @property
    def queue(self) -> str:
        return self._options.queue

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the function here and now."""
        result: R = call_plainly(self._declaration.function, *args, **kwargs)
        return result

    def using(self, **options: Unpack[JobOptions]) -> "Task[P, R]":
        with _Naming(self.name):
            changed = self._options.for_job(options)
            if "queue" in options:
                registry.require_queue(changed.queue)
        return self._with_options(changed)

    def _with_options(self, options: Options) -> "Task[P, R]":
        task = object.__new__(type(self))
        enqueuer = self._enqueuer_class(self._declaration, options)
        task.__dict__.update(self.__dict__, _options=options, _enqueuer=enqueuer)
        return task

    def by_key(self, key: Key) -> KeyHandle:
        with _Naming(self.name):
            return KeyHandle(self._declaration.options, key_text(key))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Enqueue a call of the task. Inside `atomic()`, the job commits with the transaction."""
        return self._enqueuer.enqueue(self._enqueuer.prepare(args, kwargs))

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Job]:
        """Enqueue one job for each tuple of arguments, sending them in batches."""
        if self._options.key is not None:
            raise InvalidOption(
                f"{self.name}: enqueue_many() cannot take a key, since the jobs would replace "
                "each other. Call using(key=...).enqueue() for each."
            )
        return self._enqueuer.enqueue_many(map(self._as_arguments, calls))

    def repeat(self, /, *args: P.args, **kwargs: P.kwargs) -> "Schedule":
        """Create or replace the schedule that `using()` describes, in the caller's transaction."""
        return schedule.repeat(self._declaration, self._options, args, kwargs)

    def get_schedule(self, key: Key) -> "Schedule | None":
        with _Naming(self.name):
            text = schedule_key(key)
        return rows.find(self._options, text)

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        countdown: Duration | None = None,
        eta: datetime | None = None,
        queue: str | None = None,
        expires: Duration | datetime | None = None,
        priority: int | Literal["high", "medium", "low"] | None = None,
        **others: Never,
    ) -> Job:
        """Celery's name for `using(...).enqueue(...)`."""
        with _Naming(self.name):
            for option in others:
                hint = celery.advice_for_apply_async(option, option in JobOptions.__optional_keys__)
                raise TypeError(f"apply_async() has no option {option!r}. {hint}")
            options = celery.job_options(countdown, eta, queue, expires, priority)
        task: Task[..., R] = self.using(**options)
        return task.enqueue(*self._as_arguments(() if args is None else args), **(kwargs or {}))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return await sync_to_async(self._enqueuer.enqueue)(self._enqueuer.prepare(args, kwargs))

    async def aenqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[Job]:
        return await sync_to_async(self.enqueue_many)(calls)

    async def arepeat(self, /, *args: P.args, **kwargs: P.kwargs) -> "Schedule":
        return await sync_to_async(schedule.repeat)(self._declaration, self._options, args, kwargs)

    async def aget_schedule(self, key: Key) -> "Schedule | None":
        return await sync_to_async(self.get_schedule)(key)

    async def aapply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        countdown: Duration | None = None,
        eta: datetime | None = None,
        queue: str | None = None,
        expires: Duration | datetime | None = None,
        priority: int | Literal["high", "medium", "low"] | None = None,
        **others: Never,
    ) -> Job:
        send = sync_to_async(self.apply_async)
        return await send(
            args,
            kwargs,
            countdown=countdown,
            eta=eta,
            queue=queue,
            expires=expires,
            priority=priority,
            **others,
        )

    delay = enqueue
    adelay = aenqueue

    # A type checker would take this method to mean that any attribute exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if advice := celery.ATTRIBUTES.get(name):
                raise AttributeError(f"{self.name}: .{name} is Celery's. {advice}")
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def _as_arguments(self, args: object) -> Sequence[Any]:
        if not isinstance(args, (tuple, list)):
            raise TypeError(
                f"{self.name}: a call's arguments must be a tuple, not {type(args).__name__}. "
                "Write a single argument as (value,)."
            )
        return args


class _Naming:
    """Prefixes the message of an error in the options with the task's name."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (InvalidOption, JobNotFound, TypeError)):
            raise type(error)(f"{self._task}: {error}") from None


def _without_flow(signature: inspect.Signature) -> inspect.Signature:
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _require_no_arguments(signature: inspect.Signature) -> None:
    try:
        signature.bind()
    except TypeError as error:
        raise InvalidOption(
            "a periodic task is called without arguments, but it takes "
            f"{describe_parameters(signature)}: {error}. "
            "Give them defaults, or make a schedule for each call with using(...).repeat(...)."
        ) from None


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


@overload
def delayed_task(function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...


@overload
def delayed_task(**options: Unpack[TaskOptions]) -> _Decorator: ...


def delayed_task(
    function: Callable[P, R] | None = None, /, **options: Unpack[TaskOptions]
) -> Task[P, R] | _Decorator:
    """Declare a task: `@delayed_task` or `@delayed_task(queue="orders", delay=1800)`."""
    if function is None:
        return cast(_Decorator, functools.partial(delayed_task, **options))
    return declare(
        "@delayed_task", function, options, lambda *given: cast("Task[P, R]", Task(*given))
    )


def declare(
    decorator: str,
    function: Callable[..., R],
    options: Mapping[str, object],
    make: Callable[[Callable[..., R], Options], Task[P, R]],
) -> Task[P, R]:
    """Check a decorated function, make its task, and register that."""
    if type(function) is AsyncToSync:
        functools.update_wrapper(function, function.awaitable, updated=())
    is_function = inspect.isroutine(inspect.unwrap(function)) and hasattr(function, "__name__")
    if not is_function or isinstance(function, Task):
        raise TypeError(
            f"{decorator} goes on a function, not on {function!r}. "
            f'Options are passed by name, as in {decorator}(queue="orders").'
        )
    if isinstance(function, staticmethod):
        function = function.__func__
    # In a worker's child process, multiprocessing may give the main script this other name.
    module = "__main__" if function.__module__ == "__mp_main__" else function.__module__
    default_name = f"{module}.{function.__name__}"
    with _Naming(default_name):
        if wrappers.is_unbound_method(function):
            raise TypeError(wrappers.NO_METHODS)
        if wrappers.is_generator(function):
            raise TypeError("a generator would never run as a job. Return a list instead.")
        task = make(function, Options.for_task(default_name, options))
        if task._options.schedule:
            _require_no_arguments(task._declaration.signature)
        if handler := task._options.on_dead:
            handlers.check_signature(task._declaration.signature, handler)
    registry.register(task._declaration)
    return task
