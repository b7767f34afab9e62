import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tailrace_otel


class Telemetry:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("user")
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        """Each span, in the order they ended, as the names from its root down to it."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return [*map(path, self.spans)]

    def points(self, name):
        (resource,) = self.reader.get_metrics_data().resource_metrics
        metrics = (metric for scope in resource.scope_metrics for metric in scope.metrics)
        return [point for it in metrics if it.name == name for point in it.data.data_points]


@pytest.fixture
def telemetry():
    telemetry = Telemetry()
    tailrace_otel.instrument(telemetry.provider, telemetry.meters)
    yield telemetry
    tailrace_otel.uninstrument()
