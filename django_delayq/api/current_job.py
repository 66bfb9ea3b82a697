"""What a running task can learn about its own job."""

import sys
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db.models.manager import BaseManager

from ..core import codec, fields, registry
from ..core.conf import database_alias
from ..core.job import FAILURE, Failure, StoredJob
from ..core.runtime_context import running_attempt, running_job
from ..core.time_values import from_millis
from ..core.wrappers import run_coroutine
from ..engine import loops, progress
from ..engine.dependencies import prerequisites
from ..engine.submit import choose_database
from ..exceptions import InvalidLoop, JobFailed

T = TypeVar("T")

# `running_job` stays set meanwhile, since log lines and connections still belong to that job.
_in_plain_call = ContextVar("delayq_plain_call", default=False)


class CurrentJob:
    __slots__ = ("_attempt", "_claimed", "_job")

    def __init__(self, job: StoredJob) -> None:
        attempt = running_attempt.get()
        self._attempt, self._claimed = attempt, job
        # In a step on its workflow's thread, the attempt is the step's and the claim is the run's.
        self._job = attempt.job if attempt and job.has(fields.WORKFLOW) else job

    @property
    def id(self) -> str:
        """The job's id. It is the same for every attempt, so it can be an idempotency key."""
        step = self._job.step
        return step[0] if step else self._job.id

    @property
    def task(self) -> str:
        """The task name that the job was enqueued under."""
        return self._job.task

    @property
    def queue(self) -> str:
        return self._job.queue

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A replay does not reset it."""
        return self._job.attempts

    @property
    def is_last_attempt(self) -> bool:
        """Whether the job has no retry left, so that a failure now would make a dead letter."""
        declaration = registry.find(self._job.task)
        assert declaration is not None
        retry = declaration.options.for_payload(self._job.payload).retry
        return self._job.number(fields.FAILURES) >= retry.times

    @property
    def is_cancelled(self) -> bool:
        """Whether cancel() was called. If the task sees True here, the job ends `cancelled`."""
        return self._attempt is not None and self._attempt.notice_cancel()

    @property
    def key(self) -> str | None:
        return self._job.key

    @property
    def due_at(self) -> datetime:
        """When this attempt became due."""
        return from_millis(self._job.due)

    @property
    def tick(self) -> datetime | None:
        """The scheduled time that made this job, if any. Retries and replays keep it."""
        tick = self._job.get(fields.TICK)
        return None if tick is None else from_millis(int(tick))

    @property
    def prerequisites(self) -> list[str]:
        """The ids of the jobs in `after`, each once. For an `on_dead` handler, the dead job's."""
        return self._job.prerequisites

    def results(self) -> list[Any]:
        """What the prerequisites returned, in their order. Raises JobFailed if one failed."""
        return [_result(*each) for each in prerequisites.outcomes(self._job)]

    def errors(self) -> list[Failure | None]:
        """Why each prerequisite did not succeed, in their order, or None for one that did."""
        return [_error(outcome) for _, outcome in prerequisites.outcomes(self._job)]

    async def aerrors(self) -> list[Failure | None]:
        return await sync_to_async(self.errors)()

    async def aresults(self) -> list[Any]:
        return await sync_to_async(self.results)()

    def progress(self, done: float, total: float | None, note: str = "") -> None:
        """Report progress to the job's admin page. It never blocks, so it may be called often."""
        progress.report(self._claimed, done, total, note)

    async def aprogress(self, done: float, total: float | None, note: str = "") -> None:
        self.progress(done, total, note)

    def for_each(
        self,
        rows: "Iterable[T] | BaseManager[Any]",
        function: Callable[[list[T]], object],
        size: int = 500,
        *,
        name: str | None = None,
        database: str | None = None,
    ) -> int:
        """Call `function` with each chunk, in a transaction that also moves the loop's cursor.

        A later attempt goes on from there. Returns how many rows the loop has had in all.
        """
        return self._for_each(rows, function, size, name, database, _call_site())

    async def afor_each(
        self,
        rows: "Iterable[T] | BaseManager[Any]",
        function: Callable[[list[T]], object],
        size: int = 500,
        *,
        name: str | None = None,
        database: str | None = None,
    ) -> int:
        loop = sync_to_async(self._for_each)
        return await loop(rows, function, size, name, database, _call_site())

    def _for_each(
        self,
        rows: object,
        function: Callable[[list[T]], object],
        size: int,
        name: str | None,
        database: str | None,
        site: object,
    ) -> int:
        attempt = self._attempt
        assert attempt is not None
        source = loops.source_of(rows, database and database_alias(database), choose_database())
        label, site = (source.label, site) if name is None else (f"name {name}", None)
        if (label, site) in attempt.loops:
            raise InvalidLoop(
                "for_each() was called again from the same line, or with the same name, so a later "
                'attempt could mix up its cursors. Name each loop, as in name=f"shop {shop.pk}".'
            )
        attempt.loops += ((label, site),)
        # The cursor of a step's loop belongs to the run, which outlasts the step's own job.
        *step, owner = self._job.step or [self._job.id]
        count = sum(each == label for each, _ in attempt.loops)
        identity = loops.Identity(
            owner, " ".join([*step, label, str(count)]), None if name else _name_of(function)
        )
        report = partial(progress.report, self._claimed, note="", has_committed=True)
        return loops.run(identity, source, partial(_call, function), size, attempt, report)

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id}, attempt {self.attempt}>"


def _call_site() -> object:
    caller = sys._getframe(2)
    return caller.f_code, caller.f_lasti


def _name_of(function: object) -> str:
    inner = function.func if isinstance(function, partial) else function
    return str(getattr(inner, "__name__", ""))


def _call(function: Callable[[list[T]], object], chunk: list[T]) -> None:
    result = function(chunk)
    if isinstance(result, CoroutineType):
        run_coroutine(result)
    elif isinstance(result, GeneratorType | AsyncGeneratorType):
        raise InvalidLoop("The function of for_each() is a generator, whose code never ran.")


def _error(outcome: bytes) -> Failure | None:
    return Failure.from_outcome(outcome) if outcome.startswith(FAILURE) else None


def _result(job_id: str, outcome: bytes) -> Any:
    if error := _error(outcome):
        raise JobFailed(f"The prerequisite {job_id} did not succeed: {error}", error)
    return codec.decode_result(job_id, outcome)


def current_job() -> CurrentJob | None:
    """The job that is being run, or None when the task was called as a plain function."""
    job = running_job.get()
    return None if job is None or _in_plain_call.get() else CurrentJob(job)


def call_plainly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a task's function so that it does not take its caller's job for its own."""
    if running_job.get() is None:
        return function(*args, **kwargs)
    token = _in_plain_call.set(True)
    try:
        result = function(*args, **kwargs)
    finally:
        _in_plain_call.reset(token)
    return _await_plainly(result) if type(result) is CoroutineType else result


async def _await_plainly(coroutine: Awaitable[Any]) -> Any:
    token = _in_plain_call.set(True)
    try:
        return await coroutine
    finally:
        _in_plain_call.reset(token)
