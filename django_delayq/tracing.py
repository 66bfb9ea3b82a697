"""OpenTelemetry spans for enqueues and attempts. List `OpenTelemetryHook` in DELAYQ["CONTEXT"]."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from .core.hooks import ContextHook, EnqueueCall
from .core.redaction.errors import Redactor
from .core.text import class_name
from .exceptions import ConfigurationError, JobCancelled, Suspended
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
_STOPS = {Shutdown: "interrupted", JobCancelled: "cancelled", Suspended: "suspended"}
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
        span = self._tracer.start_span(
            f"send {call.queue}",
            kind=trace.SpanKind.PRODUCER,
            attributes=_attributes("send", call.task, call.queue),
        )
        with _current(span, context.get_current()):
            try:
                yield
            except Exception as error:
                # Its message may quote an argument, and the caller gets the error itself anyway.
                span.set_attribute("error.type", class_name(type(error)))
                span.set_status(trace.StatusCode.ERROR)
                raise
            finally:
                if len(call.job_ids) == 1:
                    span.set_attribute("messaging.message.id", call.job_ids[0])
                elif call.job_ids:
                    span.set_attribute("messaging.batch.message_count", len(call.job_ids))

    def capture(self) -> list[Any] | None:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return [int(time.time()), headers] if headers else None

    @contextmanager
    def restore(self, value: Any) -> Iterator[None]:
        attempt = hooked_attempt.get()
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
            {
                **_attributes("process", job.task, job.queue),
                "messaging.message.id": job.id,
                "delayq.attempt": job.attempts,
            },
            [trace.Link(producer)] if producer.is_valid else [],
        )
        with _current(span, carried):
            try:
                yield
            except BaseException as error:
                if span.is_recording():
                    _record(span, attempt, error)
                raise
            span.set_attribute(
                "delayq.outcome", "cancelled" if attempt.has_noticed_cancel else "succeeded"
            )

    def flush(self) -> None:
        # Only the SDK's provider has the method.
        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            force_flush(_FLUSH_MILLIS)


def _attributes(operation: str, task: str, queue: str) -> dict[str, str]:
    return {
        "messaging.system": "django_delayq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "delayq.task": task,
    }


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
