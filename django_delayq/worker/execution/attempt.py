"""One run of a job, from its claim to the settlement that ends it."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from django.conf import settings
from django.urls import set_script_prefix

from ... import signals
from ...api.job import Job
from ...core import codec, fields, hooks
from ...core.job import EventKind, Settlement, StoredJob
from ...core.options import Options
from ...core.registry import Declaration
from ...core.runtime_context import running_attempt, running_job
from ...exceptions import InvalidReturnValue, JobCancelled, JobTimeout, SimulatedCrash, Suspended
from . import outcomes


class Shutdown(BaseException):
    """Raised inside a task that is stopped through no fault of its own, and spends no retry."""


Interruption = type[JobTimeout] | type[JobCancelled] | type[Shutdown]


class Watcher(Protocol):  # the watchdog, or the test helpers' stand-in
    @property
    def is_stopping(self) -> bool: ...

    def watch(self, attempt: "Attempt", began: float) -> None: ...

    def move_deadline(self, attempt: "Attempt", deadline: float) -> None: ...

    def cancel_of(self, job: StoredJob) -> int: ...


@dataclass(slots=True, eq=False, repr=False)  # A repr would show the job's arguments to Sentry.
class Attempt:
    """One run of a job. The dispatcher creates it, an executor runs it, the watchdog times it."""

    job: StoredJob
    declaration: Declaration
    index: int  # into the shared state's arrays
    claimed: float
    clock_offset: float  # Redis's clock less time.monotonic()
    began: float | None = None
    begin_by: float = math.inf
    slot_claimed: float = math.inf  # when the request that took its concurrency slot was sent
    awaits_result_until: float = -math.inf
    awaits_connection: bool = False  # for one that another job of this process holds
    interruption: Interruption | None = None
    stop_reason: str = ""  # for the log
    has_left_loop_running: bool = False
    cancel: int = 0  # the job's CANCEL_REQUESTED, as far as this process has heard
    has_noticed_cancel: bool = False  # the task has been told
    is_cancellable: bool = True  # false in the steps that undo a cancelled run's work
    loops: tuple[tuple[str, object], ...] = ()
    suspension: Suspended | None = None  # for tracing, since no hook gets it as an error
    flow_values: Sequence[object] = ()  # what a workflow's steps and messages have carried
    is_inline: bool = False  # a workflow's step that runs inside its run's attempt
    has_jitter: bool = True  # false where a test needs to know when a retry comes
    # Surrounds each inline step. The test helpers use it for a savepoint, and to see its error.
    around_step: Callable[["Attempt"], AbstractContextManager[object]] = nullcontext
    # `begin` sets these.
    watchdog: Watcher = field(init=False)
    options: Options = field(init=False)
    call: codec.Call = field(init=False)
    context: dict[str, Any] = field(init=False)  # what each hook captured, by its name
    deadline: float = field(init=False)
    interrupt: Callable[[Interruption], None] = field(init=False)

    settlement: Settlement = field(init=False)

    def keep_to_limits(self, asked: float, longest_wait: float) -> None:
        """Set how late a job with a slot or a rate may begin, from when it was `asked` for."""
        paced, has_slot = self.job.get(fields.COUNTS_FOR_RATE), self.job.get(fields.SLOT)
        if has_slot:
            self.slot_claimed = asked
        if paced == fields.PREFETCHED:
            longest_wait = min(longest_wait, fields.PREFETCH_MILLIS / 1000)
        if paced or has_slot:
            self.begin_by = asked + longest_wait

    def begin(self, watchdog: Watcher, interrupt: Callable[[Interruption], None]) -> bool:
        """Prepare the run in the job's context. If it cannot run, settle it and return False."""
        self.began = time.monotonic()
        expires = self.job.get(fields.EXPIRES_AT)
        if self.began >= self.begin_by or (
            expires is not None and (self.began + self.clock_offset) * 1000 >= expires + 1
        ):
            # The job expired, or its claim grew too old, while it waited in this process.
            self.give_back()
            return False
        self.options, self.watchdog, self.interrupt = self.declaration.options, watchdog, interrupt
        # Watch before decoding the payload, since a project's decoder may crash or hang too.
        self._watch()
        try:
            self.call = codec.decode_call(self.job.payload)
            overrides = self.call.overrides
            self.context = dict(overrides.pop(hooks.CONTEXT, ())) if overrides else {}
            if overrides:
                self.options = self.options.overridden(overrides)
                self._watch()
        except BaseException as error:
            self._settle(outcomes.unretryable(self.job, error))
            return False
        if not self.has_jitter:
            self.options = _without_jitter(self.options)
        running_job.set(self.job)
        running_attempt.set(self)
        if prefix := settings.FORCE_SCRIPT_NAME:
            set_script_prefix(prefix)
        return True

    def give_back(self) -> None:
        self.began = time.monotonic()
        self.settlement = Settlement(self.job, EventKind.RETURNED)

    def announce_start(self) -> None:
        job = Job(self.job.queue, self.job.token)
        signals.job_started.send_robust(self.declaration.task, job=job)

    def read_cancel(self) -> int:
        """The job's CANCEL_REQUESTED, or 0. It stays set even if Redis then loses the cancel."""
        self.cancel = max(self.cancel, self.watchdog.cancel_of(self.job))
        return self.cancel

    def notice_cancel(self) -> bool:
        """Whether the job is cancelled. A task that is told so may have left its work undone."""
        if self.read_cancel():
            self.has_noticed_cancel = True
        return self.has_noticed_cancel

    def checkpoint(self) -> None:
        """Between two pieces of work: raise if the task must stop, or else restart its timeout."""
        if self.notice_cancel():
            raise JobCancelled
        self.stop_if_asked()
        self.restart_timeout(self.options.timeout)

    def stop_if_asked(self) -> None:
        """Raise if the worker is stopping, or if the task has outlived an interruption."""
        if self.interruption is None and self.watchdog.is_stopping:
            self.interruption = Shutdown
        if self.interruption:
            raise self.interruption

    def restart_timeout(self, timeout: float | None) -> None:
        self.watchdog.move_deadline(self, time.monotonic() + (timeout or math.inf))

    def succeed(self, result: Any) -> None:
        if self.has_noticed_cancel:
            self._settle(Settlement(self.job, EventKind.CANCELLED))
            return
        if result is None:
            # This is the common case, so avoid building the settlement twice.
            self.settlement = Settlement(
                self.job, EventKind.SUCCEEDED, b"", None, False, *self._timing()
            )
            return
        # An atomic task's result is in its marker, and so has been encoded already.
        try:
            self._settle(result if self.options.atomic else outcomes.succeeded(self.job, result))
        except InvalidReturnValue as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        match self.true_error(error):
            case Suspended() as suspension:
                self._settle(outcomes.suspended(self.job, suspension))
            case Shutdown():
                self._settle(outcomes.interrupted(self.job, self.stop_reason))
            case JobCancelled():
                self._settle(Settlement(self.job, EventKind.CANCELLED))
            case SimulatedCrash():
                self._settle(outcomes.lost(self.job, str(error)))
            case _:
                self._settle_error(error)

    def _settle_error(self, error: BaseException) -> None:
        # The traceback starts at the executor, which is of no interest to the task's author.
        trace = error.__traceback__
        while (
            trace and trace.tb_next and trace.tb_frame.f_globals.get("__package__") == __package__
        ):
            trace = trace.tb_next
        error = self.true_error(error).with_traceback(trace)
        self._settle(outcomes.raised(self.job, error, self.options, self.arguments()))

    def true_error(self, error: BaseException) -> BaseException:
        """The error to report. An interrupted task may raise anything, or just be cancelled."""
        if isinstance(error, Suspended):
            return error
        if self.interruption is JobCancelled and self.options.workflow:
            # The interruption can land anywhere, so only the next attempt can tell the body.
            return Suspended(0)
        if self.interruption is JobTimeout:
            return timeout_error(self.options.timeout)
        return error if self.interruption is None else self.interruption()

    def arguments(self) -> dict[str, object]:
        """The task's arguments by name, with any changes that the task made to them."""
        args, kwargs, _ = self.call
        carried = {"*flow": self.flow_values} if self.flow_values else {}
        with suppress(TypeError):
            return self.declaration.signature.bind(*args, **kwargs).arguments | carried
        return {"*args": args, **kwargs, **carried}

    def _watch(self) -> None:
        assert self.began is not None
        self.deadline = self.began + (self.options.timeout or math.inf)
        self.watchdog.watch(self, self.began)

    def _settle(self, settlement: Settlement) -> None:
        # This sets the start and the duration. It runs for every job, and _replace() is slower.
        self.settlement = Settlement._make((*settlement[:5], *self._timing(), *settlement[7:]))

    def _timing(self) -> tuple[int, float]:
        """The start in milliseconds by Redis's clock, and the seconds since then."""
        assert self.began is not None
        return int((self.began + self.clock_offset) * 1000), time.monotonic() - self.began


def _without_jitter(options: Options) -> Options:
    retry = copy.copy(options.retry)
    object.__setattr__(retry, "jitter", False)
    return replace(options, retry=retry)


def timeout_error(timeout: float | None) -> JobTimeout:
    return JobTimeout(f"The task ran longer than its timeout of {timeout or math.inf:g} s.")
