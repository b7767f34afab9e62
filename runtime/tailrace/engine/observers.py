"""How tracing, logging and test tools watch runs. Replay tells no observer anything."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from tailrace.core.events import Event, RunResumed, RunStarted
from tailrace.core.state import State


class Observer:
    """Every method must be quick, and must leave the state as it is."""

    def metadata(self) -> Mapping[str, str]:
        """What to record as a run starts or resumes. Called in the caller's context."""
        return {}

    def committed(self, state: State, events: Sequence[Event]) -> None:
        """Called in the supervisor, before any of the work that the events announce starts."""

    def around(self, state: State, command: Event) -> AbstractContextManager[object]:
        """Encloses an attempt or a callback, in the context that user code inherits.

        What it raises fails that attempt or callback.
        """
        return nullcontext()

    def released(self, state: State) -> None:
        """This process has let go of the run, whether or not it has finished."""


OBSERVERS: list[Observer] = []
"""These watch every run that starts in this process."""


def process_observers() -> Sequence[Observer]:
    """Those for one run. With tracing and logging off there are none, and nothing is imported."""
    logging = sys.modules.get("logging")
    is_heard = logging and logging.getLogger("tailrace").hasHandlers()
    if not is_heard and "structlog" not in sys.modules:
        return OBSERVERS
    from tailrace.engine.log_lines import LogLines

    return [*OBSERVERS, LogLines()]


def trace_id_of(opening: RunStarted | RunResumed) -> str | None:
    """From the W3C `traceparent` that tracing records: VERSION-TRACE-SPAN-FLAGS."""
    parts = opening.metadata.get("traceparent", "").split("-")
    return parts[1] if len(parts) == 4 else None
