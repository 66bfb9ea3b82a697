"""OpenTelemetry spans for enqueues, attempts, steps and messages, made by a context hook."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

from .core import fields
from .core.hooks import ContextHook, EnqueueCall, SendCall
from .core.job import StoredJob
from .core.redaction.errors import Redactor
from .core.text import class_name
from .db.workflows import Overtaken
from .exceptions import ConfigurationError, JobCancelled, SimulatedCrash
from .worker.execution.attempt import Attempt, Shutdown
from .worker.execution.error_policy import Action, decide
from .worker.execution.hooks import hooked_attempt

try:
    from opentelemetry import context, propagate, trace
except ImportError as error:
    raise ConfigurationError(
        "django_delayq.tracing needs opentelemetry-api. Install the extra "
        "django-delayq[opentelemetry]."
    ) from error

__all__ = ["OpenTelemetryHook"]

_FLUSH_MILLIS = 2_000
_STOPS = {
    Shutdown: "interrupted",
    Overtaken: "interrupted",
    JobCancelled: "cancelled",
    SimulatedCrash: "lost",
}
_NO_FAILURES = {Action.POSTPONE: "postponed", Action.DISCARD: "discarded"}


class OpenTelemetryHook(ContextHook):
    name = "otel"
    async_safe = True
    repeats = False
    # An attempt that begins this many seconds or more after the enqueue starts its own trace.
    continue_within: ClassVar[float] = 60

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("django_delayq")

    @contextmanager
    def wrap_enqueue(self, call: EnqueueCall) -> Iterator[None]:
        attributes = _attributes("send") | _destination(call.task, call.queue)
        with self._producing(f"send {call.queue}", attributes) as span:
            try:
                yield
            finally:
                if len(call.job_ids) == 1:
                    span.set_attribute("messaging.message.id", call.job_ids[0])
                elif call.job_ids:
                    span.set_attribute("messaging.batch.message_count", len(call.job_ids))

    @contextmanager
    def wrap_send(self, call: SendCall) -> Iterator[None]:
        # A message's name may contain an id, and a span's name must not.
        attributes = _attributes("send") | {"delayq.message": call.name}
        with self._producing("send message", attributes) as span:
            yield
            span.set_attribute("delayq.outcome", "accepted" if call.is_accepted else "refused")
            if call.job_id:
                span.set_attribute("delayq.run", call.job_id)

    def capture(self) -> list[Any] | None:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return [int(time.time()), headers] if headers else None

    def restore(self, value: Any) -> AbstractContextManager[None]:
        # `delayq workflows check` restores a run's context, but makes no attempt.
        if (attempt := hooked_attempt.get(None)) is None:
            return nullcontext()
        job = attempt.job
        enqueued, headers = value or (0, {})
        carried = propagate.extract(headers, context.Context())
        producer = trace.get_current_span(carried).get_span_context()
        if abs(time.time() - enqueued) >= self.continue_within:
            carried = trace.set_span_in_context(trace.INVALID_SPAN, carried)
        span = self._tracer.start_span(
            f"process {job.queue}",
            carried,
            trace.SpanKind.CONSUMER,
            {**_attributes("process"), "messaging.message.id": job.id, **_describe(job)},
            [trace.Link(producer)] if producer.is_valid else [],
        )
        return _attempting(span, carried, attempt)

    def wrap_step(self) -> AbstractContextManager[None]:
        step = hooked_attempt.get()
        span = self._tracer.start_span(f"step {step.job.task}", attributes=_describe(step.job))
        return _attempting(span, context.get_current(), step)

    def flush(self) -> None:
        # Only the SDK's provider has the method.
        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            force_flush(_FLUSH_MILLIS)

    @contextmanager
    def _producing(self, name: str, attributes: dict[str, str]) -> Iterator[trace.Span]:
        span = self._tracer.start_span(name, kind=trace.SpanKind.PRODUCER, attributes=attributes)
        with _current(span, context.get_current()):
            try:
                yield span
            except Exception as error:
                # Its message may quote an argument, and the caller gets the error itself anyway.
                span.set_attribute("error.type", class_name(type(error)))
                span.set_status(trace.StatusCode.ERROR)
                raise


def _attributes(operation: str) -> dict[str, str]:
    return {
        "messaging.system": "django_delayq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }


def _destination(task: str, queue: str) -> dict[str, str]:
    return {"messaging.destination.name": queue, "delayq.task": task}


def _describe(job: StoredJob) -> dict[str, str | int]:
    described: dict[str, str | int] = {**_destination(job.task, job.queue)}
    described["delayq.attempt"] = job.attempts
    if step := job.step:
        described["delayq.step"], described["delayq.run"] = step
    elif job.has(fields.WORKFLOW):
        described["delayq.run"] = job.id
    return described


@contextmanager
def _attempting(span: trace.Span, parent: context.Context, attempt: Attempt) -> Iterator[None]:
    with _current(span, parent):
        try:
            yield
        except BaseException as error:
            if span.is_recording():
                _record(span, attempt, error)
            raise
        span.set_attribute("delayq.outcome", _outcome_without_error(attempt))


def _outcome_without_error(attempt: Attempt) -> str:
    if attempt.suspension:
        return "postponed" if attempt.suspension.due is None else "suspended"
    # A step that returns has succeeded, whatever it knows of a cancel.
    return "cancelled" if attempt.has_noticed_cancel and not attempt.job.step else "succeeded"


@contextmanager
def _current(span: trace.Span, parent: context.Context) -> Iterator[None]:
    """Make the span current and end it. `trace.use_span` would drop the parent's baggage."""
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
    finally:
        context.detach(token)
        span.end()


def _record(span: trace.Span, attempt: Attempt, error: BaseException) -> None:
    if outcome := _STOPS.get(type(error)):
        span.set_attribute("delayq.outcome", outcome)
        return
    action, cause, *_ = decide(attempt.job, error, attempt.options)
    if action in _NO_FAILURES:
        span.set_attribute("delayq.outcome", _NO_FAILURES[action])
        return
    redactor = Redactor(attempt.job, attempt.arguments())
    name, message = class_name(type(cause)), redactor.message(cause)
    span.set_attributes({"delayq.outcome": "failed", "error.type": name})
    span.set_status(trace.StatusCode.ERROR, message)
    # `record_exception` would take the message and the traceback unmasked.
    details = {"type": name, "message": message, "stacktrace": redactor.traceback(error)}
    span.add_event("exception", {f"exception.{key}": text for key, text in details.items()})
