"""Attaches traces to the runs of this process, and rebuilds those of recorded ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.metrics import MeterProvider, NoOpMeter
from opentelemetry.trace import Span, SpanContext, TracerProvider

from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.engine.clock import CLOCK
from tailrace.engine.observers import OBSERVERS, Observer
from tailrace.engine.result import RunResult
from tailrace.errors import RunRefused
from tailrace_otel.metrics import Instruments
from tailrace_otel.spans import W3C, RunTrace, nanoseconds, recorded_context

SCOPE = "tailrace"


def instrument(
    tracer_provider: TracerProvider | None = None, meter_provider: MeterProvider | None = None
) -> None:
    """Trace and measure every run that starts from now on, by default with the global providers.

    Calling it again replaces the providers.
    """
    uninstrument()
    OBSERVERS.append(_Telemetry(tracer_provider, meter_provider))


def uninstrument() -> None:
    """Runs that have started are traced to their end."""
    OBSERVERS[:] = [each for each in OBSERVERS if not isinstance(each, _Telemetry)]


def is_instrumented() -> bool:
    return any(isinstance(each, _Telemetry) for each in OBSERVERS)


class TailraceInstrumentor:
    """What `opentelemetry-instrument` loads."""

    def instrument(self, **options: Any) -> None:
        instrument(options.get("tracer_provider"), options.get("meter_provider"))

    def uninstrument(self, **options: Any) -> None:
        uninstrument()


def replay(
    result: RunResult[Any], tracer_provider: TracerProvider | None = None, *, live: bool = False
) -> SpanContext:
    """Emit the spans of a recorded run, with their original times, as one new trace.

    It records no metrics, which would count the run twice. `live` says that a run whose events
    stop short was not cut off. Returns the context of the first span.
    """
    if result.state is None:
        raise RunRefused(f"Run {result.run_id!r} has been pruned, so its trace cannot be rebuilt.")
    tracer, unheard = trace.get_tracer(SCOPE, None, tracer_provider), Instruments(NoOpMeter(SCOPE))
    graph = result.state.started.graph
    first: Span | None = None
    sitting: RunTrace | None = None
    for event in result.events:
        if isinstance(event, e.RunStarted | e.RunResumed):
            graph, began = event.graph or graph, nanoseconds(event.at)
            under = trace.set_span_in_context(first) if first else None
            span = tracer.start_span("run", under, start_time=began)
            span.set_attribute("tailrace.replayed", True)
            _link(span, event.metadata)
            crashed = sitting.abandon("interrupted") if sitting else set()
            first, sitting = (
                first or span,
                RunTrace(tracer, unheard, result.state.started, graph, event, span, began),
            )
            sitting.told_crashed = crashed
        elif sitting:
            sitting.add(event)
    assert first and sitting
    sitting.abandon("running" if live else "interrupted")
    return first.get_span_context()


class _Telemetry(Observer):
    def __init__(self, tracers: TracerProvider | None, meters: MeterProvider | None) -> None:
        self._tracer = trace.get_tracer(SCOPE, tracer_provider=tracers)
        self._instruments = Instruments(metrics.get_meter(SCOPE, meter_provider=meters))
        self._admitted: dict[str | None, tuple[Span, int]] = {}  # By traceparent.
        self._traces: dict[State, RunTrace] = {}

    def metadata(self) -> Mapping[str, str]:
        # The run's span starts here, so that the log can name it for a resume to link to.
        span, began = self._start_span()
        carrier: dict[str, str] = {}
        W3C.inject(carrier, trace.set_span_in_context(span))
        if carrier:
            self._admitted[carrier["traceparent"]] = span, began
        return carrier

    def committed(self, state: State, events: Sequence[e.Event]) -> None:
        for event in events:
            if isinstance(event, e.RunStarted | e.RunResumed):
                self._traces[state] = self._open(state, event)
            else:
                self._traces[state].add(event)

    def around(self, state: State, command: e.Event) -> AbstractContextManager[object]:
        run = self._traces.get(state)
        span = run.span_around(command) if run else trace.get_current_span()
        # The exception itself is not masked. Its event is, and follows.
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def released(self, state: State) -> None:
        if run := self._traces.pop(state, None):
            run.abandon("interrupted")
        else:  # Its first commit was refused.
            self._admitted.pop(state.started.metadata.get("traceparent"), None)

    def _start_span(self) -> tuple[Span, int]:
        began = nanoseconds(CLOCK.get().now())
        return self._tracer.start_span("run", start_time=began), began

    def _open(self, state: State, opening: e.RunStarted | e.RunResumed) -> RunTrace:
        admitted = self._admitted.pop(opening.metadata.get("traceparent"), None)
        span, began = admitted or self._start_span()
        if type(opening) is e.RunResumed:
            _link(span, state.started.metadata)
        return RunTrace(
            self._tracer, self._instruments, state.started, state.graph, opening, span, began
        )


def _link(span: Span, metadata: Mapping[str, str]) -> None:
    if (context := recorded_context(metadata)).is_valid:
        span.add_link(context)
