"""The `@delayed_workflow` decorator and the `Workflow` that it makes of a function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Concatenate, Never, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from asgiref.sync import iscoroutinefunction

from ...core.options import JobOptions, Options, TaskOptions
from ...db import workflows as stored
from ...db.outbox.operations import Operation
from ...engine import workflows
from ...exceptions import InvalidOption
from ..enqueue import Enqueuer
from ..job import Job
from ..task import Task, declare
from .flow import Flow

P = ParamSpec("P")
R = TypeVar("R")

_MAX_VERSION = 10**9


class _RunEnqueuer(Enqueuer):
    """Starts runs. The database decides who has a key, so that a sender can know at once."""

    def _send_one(self, token: str, payload: bytes) -> Job:
        options, job = self._options, Job(self._options.queue, token)
        if options.key is None:
            return super()._send_one(token, payload)
        alias = workflows.require_database(options.database)
        with stored.writing():
            holder = workflows.take_key(job.id, workflows.key_digests(options, options.key))
            if holder == job.id:
                self._send(alias, [[(token, payload)]], [job])
        queue, _, token = holder.rpartition(".")
        return Job(queue, token)

    def _operations(self, new_jobs: Sequence[tuple[str, bytes]]) -> list[Operation]:
        return [Operation(self._options.queue, self._command._replace(jobs=new_jobs))]


class Workflow(Task[P, R]):
    """A task whose function takes a `Flow` first. Each of its jobs is a run."""

    _enqueuer_class = _RunEnqueuer

    def __call__(self, /, *args: object, **kwargs: object) -> Never:
        raise TypeError(
            f"{self.name} is a workflow, so it runs only as a job. Call enqueue(), and in a test "
            "delayq.run() after that."
        )

    def using(self, **options: Unpack[JobOptions]) -> "Workflow[P, R]":
        task = cast("Workflow[P, R]", super().using(**options))
        if "max_wait" in options or options.get("on_conflict", "keep") != "keep":
            raise InvalidOption(
                f"{self.name}: a run holds its key until it ends, so it cannot be replaced. To "
                "start again, cancel it and wait for its end."
            )
        return task


class _Decorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Flow, P], R], /) -> Workflow[P, R]: ...


@overload
def delayed_workflow(
    function: Callable[Concatenate[Flow, P], R],
    /,
    *,
    version: int = 1,
    **options: Unpack[TaskOptions],
) -> Workflow[P, R]: ...


@overload
def delayed_workflow(*, version: int = 1, **options: Unpack[TaskOptions]) -> _Decorator: ...


def delayed_workflow(
    function: Callable[Concatenate[Flow, P], R] | None = None,
    /,
    *,
    version: int = 1,
    **options: Unpack[TaskOptions],
) -> Workflow[P, R] | _Decorator:
    """Declare a workflow. It takes the options of `@delayed_task`, and a `version`."""
    if function is None:
        return cast(_Decorator, functools.partial(delayed_workflow, version=version, **options))

    def make(body: Callable[..., R], given: Options) -> Workflow[P, R]:
        _check(body, given, version)
        return Workflow(body, replace(given, workflow=version, audit="all"))

    return cast(Workflow[P, R], declare("@delayed_workflow", function, options, make))


def _check(body: Callable[..., object], options: Options, version: object) -> None:
    if iscoroutinefunction(body):
        raise TypeError("a workflow is a plain def. Its steps may be async.")
    first = next(iter(inspect.signature(body).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        raise TypeError(
            "a workflow's first parameter is its Flow, as in def fulfil(flow, order_id)."
        )
    if type(version) is not int or not 1 <= version <= _MAX_VERSION:
        raise InvalidOption(f"version must be a whole number from 1, not {version!r:.80}.")
    if options.atomic:
        raise InvalidOption("a workflow cannot be atomic, since it waits. Make its steps atomic.")
    if options.audit not in (None, "all"):
        raise InvalidOption("a workflow always has a record, from which a run is restored.")
