"""Spans and metrics for Tailrace runs. Both derive from the events that a run commits."""

from tailrace_otel.environment import export_recorded, from_environment
from tailrace_otel.instrumentation import TailraceInstrumentor, instrument, replay, uninstrument

__all__ = [
    "TailraceInstrumentor",
    "export_recorded",
    "from_environment",
    "instrument",
    "replay",
    "uninstrument",
]
