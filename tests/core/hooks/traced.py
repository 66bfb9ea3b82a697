"""Sets up OpenTelemetry's SDK in a worker, to write to the journal instead of to a collector."""

import json

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tests.project.journal import note


class JournalExporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", label=json.loads(span.to_json()))
        return SpanExportResult.SUCCESS


# Nothing but the worker's own flush gets a span out within the hour.
provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(BatchSpanProcessor(JournalExporter(), schedule_delay_millis=3.6e6))
trace.set_tracer_provider(provider)
