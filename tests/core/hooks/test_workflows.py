"""Hooks and spans around a workflow's steps, waits and messages."""

from contextlib import contextmanager, suppress

import pytest
from django.utils import translation
from opentelemetry import trace

from django_delayq import ContextHook, DelayQError, StepFailed, current_job, get_job
from django_delayq.core.runtime_context import running_job
from tests.core.hooks.hooks import setting, tenant
from tests.core.hooks.test_tracing import EMAIL, IBAN, exporter
from tests.project.tasks import echo
from tests.workflows.conftest import calls, delayq, deploy, failing, step

__all__ = ["calls", "delayq", "exporter", "step"]

pytestmark = pytest.mark.usefixtures("scratch_registry")

OWN_JOB = pytest.mark.parametrize("options", [{}, {"queue": "other"}], ids=["inline", "own job"])


@pytest.fixture(autouse=True)
def _no_schedules(delayq):
    delayq.only_schedules()


class SwitchingHook(ContextHook):
    """Like a hook that switches the schema, it goes back to none, and not to the one before."""

    name = "switching"
    schema = None
    seen = []

    def capture(self):
        return tenant.get() or SwitchingHook.schema

    @contextmanager
    def restore(self, value):
        SwitchingHook.schema = value
        yield
        SwitchingHook.schema = None

    @contextmanager
    def wrap_step(self):
        self.seen.append(current_job().task)
        yield

    @contextmanager
    def wrap_send(self, call):
        yield
        self.seen.append((call.name, call.job_id, call.is_accepted))


@pytest.fixture
def switching(use):
    use(SwitchingHook)
    SwitchingHook.seen.clear()
    return SwitchingHook


def test_every_step_has_the_runs_context_and_a_wait_is_no_error_to_a_hook(delayq, switching, step):
    def look():
        return switching.schema, translation.get_language()

    inline, own = step("inline", look), step("own", look, queue="other")

    @deploy
    def flow(flow):
        flow.receive("go", timeout=None)
        return [flow.step(inline), flow.step(own), flow.step(inline)]

    with setting(tenant, "acme"), translation.override("de"):
        run = flow.enqueue()
    delayq.run()
    assert switching.schema is None
    with setting(tenant, "another"), translation.override("fr"):
        run.send("go")
    delayq.run()
    run.send("late")

    assert run.result() == [("acme", "de")] * 3
    assert switching.seen == [("go", run.id, True), "inline", "inline", ("late", None, False)]


def endings(exporter, task):
    return [
        (span.attributes["delayq.outcome"], span.status.is_ok) for span in spans_of(exporter, task)
    ]


def spans_of(exporter, task):
    spans = exporter.get_finished_spans()
    attempts = [span for span in spans if "delayq.attempt" in span.attributes]
    return [span for span in attempts if span.attributes["delayq.task"] == task]


@OWN_JOB
def test_each_attempt_of_a_step_has_a_span_and_a_wait_is_no_error(delayq, exporter, step, options):
    fail, current = failing(1), []

    def look():
        current.append((current_job().id, trace.get_current_span().get_span_context()))
        fail()

    flaky = step("flaky", look, atomic=True, **options)
    run = deploy(lambda flow: flow.step(flaky)).enqueue()
    delayq.allow_failures(ValueError)
    delayq.advance(hours=1)

    assert endings(exporter, "flaky") == [("failed", False), ("succeeded", True)]
    assert endings(exporter, "flow") == [("suspended", True), ("succeeded", True)]
    spans, wake = spans_of(exporter, "flaky"), spans_of(exporter, "flow")[0]
    assert [(span.attributes["delayq.step"], span.context) for span in spans] == current
    assert {span.attributes["delayq.run"] for span in [*spans, wake]} == {run.id}
    assert spans[0].context.trace_id == wake.context.trace_id
    if not options:
        assert (spans[0].name, spans[0].parent) == ("step flaky", wake.context)


@OWN_JOB
def test_a_failure_that_the_body_catches_is_the_steps_alone(delayq, exporter, step, options):
    def refuse(*args):
        raise ConnectionError(f"no charge for {args}")

    charge = step("charge", refuse, retry=0, **options)

    @deploy
    def flow(flow):
        with suppress(StepFailed):
            flow.step(charge, EMAIL, {"token": IBAN})

    flow.enqueue()
    delayq.run()

    assert endings(exporter, "charge") == [("failed", False)]
    assert endings(exporter, "flow")[-1] == ("succeeded", True)
    exported = str([span.to_json() for span in exporter.get_finished_spans()])
    assert ("no charge for" in exported, EMAIL in exported, IBAN in exported) == (
        True,
        False,
        False,
    )


@OWN_JOB
def test_a_step_that_returns_after_a_cancel_has_succeeded(delayq, exporter, step, options):
    def cancel():
        run.cancel()
        if options:
            get_job(running_job.get().id).cancel()
        assert current_job().is_cancelled

    charge = step("charge", cancel, **options)
    run = deploy(lambda flow: [flow.step(charge), flow.sleep(60)]).enqueue()
    delayq.run()

    assert endings(exporter, "charge") == [("succeeded", True)]
    assert endings(exporter, "flow")[-1] == ("cancelled", True)


def test_a_send_is_a_producer_span_with_the_name_and_not_the_value(delayq, exporter):
    flow = deploy(lambda flow: flow.receive("paid", timeout=None))
    run, other = flow.using(key=1).enqueue(), echo.enqueue()
    exporter.clear()

    with trace.get_tracer("shop").start_as_current_span("webhook") as webhook:
        flow.by_key(1).send("paid", IBAN, id=EMAIL)
        flow.by_key(2).send("paid")
        with pytest.raises(DelayQError):
            other.send("paid")

    sent, refused, failed, _ = exporter.get_finished_spans()
    assert (sent.name, sent.kind) == ("send message", trace.SpanKind.PRODUCER)
    assert sent.parent == webhook.context
    assert dict(sent.attributes) == {
        "messaging.system": "django_delayq",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "delayq.message": "paid",
        "delayq.outcome": "accepted",
        "delayq.run": run.id,
    }
    assert (refused.attributes["delayq.outcome"], refused.status.is_ok) == ("refused", True)
    assert not failed.status.is_ok
