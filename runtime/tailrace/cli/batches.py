"""Shows a stream as it goes: a line for each batch."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import click

from tailrace.cli.output import say
from tailrace.cli.progress import line_of
from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.engine.contexts import batch_counts
from tailrace.engine.news import news_of
from tailrace.engine.observers import Observer
from tailrace.wording import duration


class BatchLines(Observer):
    def __init__(self, *, quiet: bool, as_json: bool) -> None:
        self._quiet = quiet
        self._resumed_at: dict[str, datetime] = {}
        self._json_to = sys.stdout if as_json else None  # Before users' output is sent elsewhere.

    def committed(self, state: State, events: Sequence[e.Event]) -> None:
        with suppress(OSError):  # Whoever was reading has gone, which is no reason to stop.
            for event in events:
                if (line := self._line(state, event)) and not self._quiet:
                    say(line, error=True)

    def _line(self, state: State, event: e.Event) -> str | None:
        stream, at = state.started.stream, f"{event.at:%H:%M:%S}"
        if stream and stream.batch is None:
            if type(event) is e.RunStarted:
                return f"{at} streaming, as run {event.run_id}"
            if type(event) is e.AttemptSucceeded:
                return f"{at} stopped, because {json.loads(event.value)}"
            return None
        if type(event) is e.RunResumed:
            self._resumed_at[event.run_id] = event.at
        if stream and type(event) is e.RunFinished and event.status == "succeeded":
            counts = batch_counts(state)
            if self._json_to:
                facts = {"run_id": event.run_id, "batch_id": stream.batch, **counts}
                click.echo(json.dumps(facts), self._json_to)
            late = f", {counts['late_count']:,} late" if counts["late_count"] else ""
            rows = f"{counts['valid_count']:,} valid, {counts['invalid_count']:,} rejected{late}"
            resumed = self._resumed_at.pop(event.run_id, None)
            took = duration((event.at - (resumed or state.started.at)).total_seconds())
            since = " since it was resumed" if resumed else ""
            return f"{at} batch {stream.batch}: {rows} ({took}{since})"
        news = news_of(state, event)
        is_trouble = news and news.level != "info" and type(event) is not e.AttemptSucceeded
        return line_of(event, news) if news and is_trouble else None
