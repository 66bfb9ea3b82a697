"""A backend for Django's Tasks framework. `DelayQBackend` is its whole public interface."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from ..api.current_job import call_plainly
from ..api.enqueue import Enqueuer
from ..core import ids, registry, runtime
from ..core.options import Options
from ..core.registry import Declaration
from ..core.text import WHY_NO_JOB
from ..db.outbox import on_commit
from ..engine import lookup
from ..engine.submit import choose_database
from ..exceptions import ConfigurationError, InvalidOption
from . import declaring, results, running
from .aliases import AliasBackend
from .framework import (
    AnyResult,
    AnyTask,
    InvalidTask,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
    unvalidated_copy,
)
from .values import to_json_types

__all__ = ["DelayQBackend"]

P = ParamSpec("P")
R = TypeVar("R")


class DelayQTask(Task):  # type: ignore[type-arg]
    """A Django task for which `current_job()` is None in a plain call, even from inside a job."""

    __slots__ = ()

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_plainly(super().call, *args, **kwargs)

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        return await call_plainly(super().acall, *args, **kwargs)


class DelayQBackend(AliasBackend):
    """Runs Django tasks as django-delayq jobs. A result's id is its job's id."""

    task_class = DelayQTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: AnyTask) -> None:
        """Also registers the task for the workers. Django calls this for every task it creates."""
        # Django documents a timedelta for run_after, but its own check takes only a datetime.
        with _as_invalid(task):
            super().validate_task(unvalidated_copy(task, run_after=declaring.run_after_of(task)))
        self._declare(task)

    def enqueue(
        self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "TaskResult[P, R]":
        """Enqueues a job. Inside `atomic()`, the job commits with the transaction."""
        if self._settings.problems:
            raise ConfigurationError(" ".join(self._settings.problems))
        self.validate_task(task)
        declaration, options = self._declare(task)
        with _as_invalid(task):
            registry.require_queue(options.queue)
        plain_args, plain_kwargs = to_json_types(args), to_json_types(kwargs)

        enqueuer = Enqueuer(declaration, options)
        with runtime.sending():
            job = enqueuer.enqueue(enqueuer.prepare(plain_args, plain_kwargs))

            result = results.from_new_job(task, job.id, plain_args, plain_kwargs)
            send_enqueued = partial(running.send, signals.task_enqueued, result)
            database = choose_database(options.database)
            if on_commit.in_transaction(database):
                on_commit.CommitHook(database, (), send_enqueued).register()
            else:
                send_enqueued()
        return cast("TaskResult[P, R]", result)

    def get_result(self, result_id: str) -> AnyResult:
        parts = ids.split(result_id)
        if parts is None:
            raise TaskResultDoesNotExist(f"{result_id!r:.80} is not the id of a task result.")
        job = lookup.by_token(*parts)
        if job is None:
            raise TaskResultDoesNotExist(f"There is no job {result_id}: it {WHY_NO_JOB}")
        task = declaring.find(job.task)
        if task is None:
            raise TaskResultDoesNotExist(
                f"Job {result_id} is of {job.task}, which this process does not know as a Django "
                "task. Import the module that declares it, or use django_delayq.get_job()."
            )
        return results.from_stored_job(task, job)

    def _declare(self, task: AnyTask) -> tuple[Declaration, Options]:
        with _as_invalid(task):
            declaration = declaring.declare(task)
            return declaration, declaring.job_options(task, declaration, self._settings)


@contextmanager
def _as_invalid(task: AnyTask) -> Iterator[None]:
    try:
        yield
    except InvalidOption as error:
        raise InvalidTask(f"{task.module_path}: {error}") from None
