"""Log lines, through whichever of structlog and logging the program has set up."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.diagnostics import label
from tailrace.engine.news import News, news_of
from tailrace.engine.observers import Observer, trace_id_of
from tailrace.printable import printable

Ids = dict[str, object]
Writer = Callable[[e.Event, News, Ids], None]

_LOGGER = logging.getLogger("tailrace")
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


class LogLines(Observer):
    """Watches one run."""

    def __init__(self) -> None:
        self._trace_id: str | None = None
        # Unconfigured, structlog prints. We stay quiet then, but users' own lines get the ids.
        self._write: Writer | None = None
        if (structlog := sys.modules.get("structlog")) and structlog.is_configured():
            self._write = _to_structlog
        elif _LOGGER.hasHandlers():
            self._write = _to_logging

    def committed(self, state: State, events: Sequence[e.Event]) -> None:
        if isinstance(events[0], e.RunStarted | e.RunResumed):
            self._trace_id = trace_id_of(events[0])
        if self._write:
            for event in events:
                if news := news_of(state, event):
                    self._write(event, news, self._ids(state, event))

    def around(self, state: State, command: e.Event) -> AbstractContextManager[object]:
        if "structlog" not in sys.modules:
            return nullcontext()
        from structlog.contextvars import bound_contextvars

        return bound_contextvars(**self._ids(state, command))

    def _ids(self, state: State, event: e.Event) -> Ids:
        ids = {
            "pipeline_id": state.graph.pipeline.id,
            "run_id": event.run_id,
            "step_id": event.step_id,
            "item": list(event.item),
            "attempt": event.attempt,
            "hook": event.hook,
            "trace_id": self._trace_id,
        }
        return {name: value for name, value in ids.items() if value}


def _to_structlog(event: e.Event, news: News, ids: Ids) -> None:
    import structlog

    getattr(structlog.get_logger("tailrace"), news.level)(event.type, **ids, **_fields(news))


def _to_logging(event: e.Event, news: News, ids: Ids) -> None:
    level = _LEVELS[news.level]
    if _LOGGER.isEnabledFor(level):
        step = f", step {label(event.step_id, event.item)}" if event.step_id else ""
        line = printable(f"{ids['pipeline_id']}, run {event.run_id}{step}: {news.words}")
        _LOGGER.log(level, line, extra={"event": event.type, **ids, **_fields(news)})


def _fields(news: News) -> Ids:
    return {
        name: printable(value) if isinstance(value, str) else value
        for name, value in news.fields.items()
        if value is not None
    }
