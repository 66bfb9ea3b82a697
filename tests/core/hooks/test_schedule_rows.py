"""What the hooks capture in repeat() reaches each tick, unless it belongs to the one request."""

import pytest
from django.utils import translation
from opentelemetry import trace

from django_delayq import delayed_task
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from django_delayq.tracing import OpenTelemetryHook
from tests.core.hooks.hooks import TenantHook, setting, tenant
from tests.core.hooks.test_tracing import exporter  # noqa: F401 - a fixture


@pytest.fixture
def seen():
    return []


@pytest.fixture
def look(delayq, scratch_registry, seen):  # noqa: F811
    @delayed_task(name="look")
    def look(label):
        seen.append((label, tenant.get(), translation.get_language()))

    delayq.only_schedules(look)
    return look


def test_each_tick_has_the_context_of_the_latest_repeat(delayq, use, look, seen):  # noqa: F811
    use(TenantHook)
    with setting(tenant, "acme"), translation.override("de"):
        schedule = look.using(key=1, every=60).repeat("first")
    delayq.advance(120)

    with setting(tenant, "staff"):
        schedule.args = ["edited"]
        schedule.save()
    delayq.advance(60)

    with setting(tenant, "globex"), translation.override("fr"):
        look.using(key=1, every=60).repeat("replaced")
    delayq.advance(60)

    assert seen == [
        *[("first", "acme", "de")] * 2,
        ("edited", "acme", "de"),
        ("replaced", "globex", "fr"),
    ]


def test_each_tick_has_a_trace_of_its_own(delayq, exporter, use, look, seen):  # noqa: F811
    use(OpenTelemetryHook, TenantHook)
    with setting(tenant, "acme"), trace.get_tracer("shop").start_as_current_span("request") as span:
        look.using(key=1, every=60).repeat("tick")
        look.enqueue("job")

    delayq.advance(120)

    runs = [each for each in exporter.get_finished_spans() if each.kind is trace.SpanKind.CONSUMER]
    traces = [{each.context.trace_id for each in (run, *run.links)} for run in runs]
    assert [span.context.trace_id in each for each in traces] == [True, False, False]
    assert traces[1] != traces[2]
    assert [each[:2] for each in seen] == [("job", "acme"), ("tick", "acme"), ("tick", "acme")]
