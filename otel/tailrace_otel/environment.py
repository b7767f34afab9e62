"""Sets up the SDK from the standard OTEL_* variables, for the command line."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import context, metrics, trace

from tailrace.errors import ConfigurationError, TailraceError, suggest
from tailrace_otel.instrumentation import instrument, is_instrumented, replay, uninstrument
from tailrace_otel.spans import W3C

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

    from tailrace.engine.result import RunResult

Signal = Literal["traces", "metrics"]

BATCH = 512
QUEUE = 65_536  # Quick steps would overflow the SDK's own 2,048, and it drops what does not fit.

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_INSTALL = {
    "otlp_proto_http": "'tailrace[otlp]'",
    "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc",
}


@contextmanager
def from_environment() -> Iterator[None]:
    """Export the runs within, under $TRACEPARENT. What the program has set up itself is kept."""
    with ExitStack() as stack:
        if not _is_disabled():
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                _provide_tracers(stack)
            if type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics"):
                _provide_meters(stack)
            if not is_instrumented():
                instrument()
                stack.callback(uninstrument)
            carrier = {key: os.environ.get(key.upper(), "") for key in W3C.fields}
            stack.callback(context.detach, context.attach(W3C.extract(carrier)))
        yield


def export_recorded(result: RunResult[Any], *, live: bool = False) -> tuple[str, int]:
    """Send a recorded run's trace. Returns its id, and how many spans it has."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    exporters = [] if _is_disabled() else _exporters("traces")
    if not exporters:
        raise ConfigurationError(
            "There is nowhere to send the trace. Set OTEL_EXPORTER_OTLP_ENDPOINT, or "
            "OTEL_TRACES_EXPORTER=console, and leave OTEL_SDK_DISABLED unset."
        )
    # A batching processor would neither wait for room nor tell of a failure.
    provider, kept = TracerProvider(ALWAYS_ON, _resource()), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    trace_id = replay(result, provider, live=live).trace_id
    spans = kept.get_finished_spans()
    for exporter in exporters:
        for start in range(0, len(spans), BATCH):
            if exporter.export(spans[start : start + BATCH]) != SpanExportResult.SUCCESS:
                raise TailraceError(
                    "The trace was not accepted. Check OTEL_EXPORTER_OTLP_ENDPOINT and "
                    "OTEL_EXPORTER_OTLP_HEADERS, and that the collector is up."
                )
        exporter.shutdown()
    return trace.format_trace_id(trace_id), len(spans)


def _provide_tracers(stack: ExitStack) -> None:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if exporters := _exporters("traces"):
        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        queue = None if _setting("BSP_MAX_QUEUE_SIZE") else QUEUE
        for exporter in exporters:
            provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue))
        trace.set_tracer_provider(provider)
        stack.callback(provider.shutdown)


def _provide_meters(stack: ExitStack) -> None:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    if readers := [
        each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
        for each in _exporters("metrics")
    ]:
        provider = MeterProvider(readers, _resource(), shutdown_on_exit=False)
        metrics.set_meter_provider(provider)
        stack.callback(provider.shutdown)


def _exporters(signal: Signal) -> list[Any]:
    """Nothing is sent anywhere unless a variable names an exporter or an endpoint."""
    default = "otlp" if _otlp_setting(signal, "ENDPOINT") else "none"
    names = (_setting(f"{signal}_EXPORTER") or default).lower().replace(",", " ").split()
    return [_exporter(signal, name) for name in names if name != "none"]


def _exporter(signal: Signal, name: str) -> Any:
    if name == "otlp":
        protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
        if protocol not in _PROTOCOLS:
            raise ConfigurationError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL cannot be {protocol!r}. "
                f"{suggest(protocol, _PROTOCOLS)}"
            )
        name = _PROTOCOLS[protocol]
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name in installed.names:
        try:
            return installed[name].load()()
        except ValueError as error:
            raise ConfigurationError(f"An OTEL_EXPORTER_* variable is wrong: {error}") from None
    known = ["otlp", "none", *installed.names]
    remedy = f"Run: pip install {_INSTALL[name]}" if name in _INSTALL else suggest(name, known)
    raise ConfigurationError(
        f"The OTEL_* variables ask for the {signal} exporter {name!r}, which is not installed. "
        f"{remedy}"
    )


def _resource() -> Resource:
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    resource = Resource.create()
    is_unnamed = str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource.merge(Resource({SERVICE_NAME: "tailrace"})) if is_unnamed else resource


def _is_disabled() -> bool:
    return _setting("SDK_DISABLED").lower() == "true"


def _otlp_setting(signal: Signal, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name.upper()}", "").strip()
