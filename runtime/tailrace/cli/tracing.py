"""Finds the OpenTelemetry package, which depends on this one, by its entry point."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tailrace.errors import ConfigurationError


def plugin() -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="tailrace.tracing"):
        return entry.load()
    raise ConfigurationError("Tracing is missing from this installation. Install Tailrace again.")


def as_the_environment_asks() -> AbstractContextManager[object]:
    asked = any(
        name.startswith("OTEL_") and name.endswith(("_EXPORTER", "_ENDPOINT")) and value
        for name, value in os.environ.items()
    )
    return plugin().from_environment() if asked else nullcontext()
