import subprocess
import sys
import time

import pytest
import time_machine
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_delayq import SerializationError
from django_delayq.tracing import OpenTelemetryHook
from tests.core.hooks import jobs
from tests.core.hooks.conftest import JOBS
from tests.core.hooks.test_hooks import payloads
from tests.project.tasks import echo
from tests.support.waiting import wait_for

EMAIL, IBAN, TOKEN = "somebody@example.com", "DE89370400440532013000", "sk_live_4eC39HqLyjWD"
SECRETS = EMAIL, IBAN, TOKEN, "fetched-later-on"


@pytest.fixture
def exporter(monkeypatch, use, configure):
    """This process's spans. The global provider can be set only once, so it is patched."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    configure(IMPORTS=[JOBS, "tests.core.hooks.traced"])
    use(OpenTelemetryHook)
    return exporter


def consumers(journal, job):
    spans = journal.labels("span")
    return [span for span in spans if span["attributes"].get("messaging.message.id") == job.id]


def ids_of(span):
    return f"0x{span.context.trace_id:032x}", f"0x{span.context.span_id:016x}"


def links_of(span):
    return [(link["context"]["trace_id"], link["context"]["span_id"]) for link in span["links"]]


def test_an_enqueue_is_a_producer_span_inside_the_callers(exporter):
    with trace.get_tracer("shop").start_as_current_span("request") as request:
        job = echo.using(queue="mail").enqueue()
        echo.enqueue_many([()] * 3)
        with pytest.raises(SerializationError):
            echo.enqueue_many([(object(),)])
        assert trace.get_current_span() is request

    one, many, failed, _ = exporter.get_finished_spans()
    assert (one.name, one.kind, one.parent) == (
        "send mail",
        trace.SpanKind.PRODUCER,
        request.context,
    )
    assert dict(one.attributes) == {
        "messaging.system": "django_delayq",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": "mail",
        "messaging.message.id": job.id,
        "delayq.task": echo.name,
    }
    assert many.attributes["messaging.batch.message_count"] == 3
    assert (many.status.is_ok, failed.status.is_ok) == (True, False)
    assert failed.attributes["error.type"].endswith("SerializationError")


def test_a_prompt_attempt_continues_the_trace_and_a_late_one_links_to_it(
    exporter, burst, journal, use
):
    token = context.attach(baggage.set_baggage("plan", "gold"))
    prompt, awaited = jobs.read_baggage.enqueue(), jobs.aread_baggage.enqueue()
    with time_machine.travel(time.time() - 1800):
        late = jobs.read_baggage.enqueue()
    context.detach(token)
    use()
    untraced = jobs.read_baggage.enqueue()
    use(OpenTelemetryHook)

    burst("--threads", "1", "--max-jobs", "3")

    assert [job.result() for job in (prompt, awaited, late, untraced)] == [*["gold"] * 3, None]
    parents = {span["parent_id"] for span in journal.labels("span") if span["name"] == "inner"}
    for job, producer in zip((prompt, awaited, late), exporter.get_finished_spans(), strict=True):
        [span] = consumers(journal, job)
        assert links_of(span) == [ids_of(producer)]
        assert span["context"]["span_id"] in parents
        if job is not late:
            assert (span["context"]["trace_id"], span["parent_id"]) == ids_of(producer)
    assert span["parent_id"] is None
    assert span["context"]["trace_id"] != ids_of(producer)[0]
    [span] = consumers(journal, untraced)
    assert (span["name"], span["kind"]) == ("process default", "SpanKind.CONSUMER")
    assert (span["parent_id"], span["links"]) == (None, [])
    assert span["attributes"] == {
        "messaging.system": "django_delayq",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": untraced.id,
        "delayq.task": jobs.read_baggage.name,
        "delayq.attempt": 1,
        "delayq.outcome": "succeeded",
    }


def test_only_a_failure_is_an_error_and_its_span_holds_no_secret(exporter, manage, journal):
    failing = jobs.charge.enqueue(EMAIL, IBAN, {"X-Token": TOKEN})
    retried, postponed = jobs.look_until.enqueue(2), jobs.postpone.enqueue()
    slow, stopped = jobs.adawdle.enqueue(), jobs.outstay.enqueue()

    worker = manage("runqueue", "--queues", "default", "--grace", "0")
    wait_for(
        lambda: [j.state for j in (failing, slow, retried)] == ["dead", "dead", "succeeded"], 30
    )
    wait_for(lambda: journal.entries("began") and postponed.state == "scheduled")
    assert worker.stop() == 0

    def endings(job):
        return [
            (span["attributes"]["delayq.outcome"], span["status"]["status_code"])
            for span in consumers(journal, job)
        ]

    assert endings(failing) == endings(slow) == [("failed", "ERROR")]
    assert endings(retried) == [("failed", "ERROR"), ("succeeded", "UNSET")]
    assert endings(postponed) + endings(stopped) == [
        ("postponed", "UNSET"),
        ("interrupted", "UNSET"),
    ]
    assert consumers(journal, slow)[0]["attributes"]["error.type"].endswith("JobTimeout")
    [span] = consumers(journal, failing)
    [event] = span["events"]
    assert span["status"]["description"] == "no charge for *** on ***"
    assert event["attributes"]["exception.type"] == "ConnectionError"
    assert "OSError: sent *** and *** ***" in event["attributes"]["exception.stacktrace"]
    assert "in call_bank" in event["attributes"]["exception.stacktrace"]
    assert not [secret for secret in SECRETS if secret in str(journal.labels("span"))]


def test_without_an_sdk_a_job_does_not_grow(use, redis_server):
    use(OpenTelemetryHook)

    echo.enqueue(1)

    assert payloads(redis_server) == [b"[[1]]"]


def test_without_the_extra_the_error_names_it():
    program = "import sys; sys.modules['opentelemetry'] = None; import django_delayq.tracing"

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "Install the extra django-delayq[opentelemetry]" in ran.stderr
