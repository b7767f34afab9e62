"""Shows a run as it goes, on standard error: live on a terminal, and as plain lines elsewhere."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tailrace.cli.output import say
from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.diagnostics import label
from tailrace.engine.news import News, news_of
from tailrace.engine.observers import Observer


class Progress(Observer):
    """Shows nothing, and notes which run it is."""

    run_id: str | None = None

    def committed(self, state: State, events: Sequence[e.Event]) -> None:
        self.run_id = state.run_id
        with suppress(OSError):  # Whoever was reading has gone, which is no reason to stop.
            self.show(state, events)

    def show(self, state: State, events: Sequence[e.Event]) -> None:
        pass


class _Lines(Progress):
    def show(self, state: State, events: Sequence[e.Event]) -> None:
        if lines := [line_of(event, news) for event in events if (news := news_of(state, event))]:
            say("\n".join(lines), error=True)


def line_of(event: e.Event, news: News) -> str:
    subject = label(event.step_id, event.item) if event.step_id else f"run {event.run_id}"
    return f"{event.at:%H:%M:%S} {subject}: {news.words}"


@contextmanager
def progress(*, quiet: bool) -> Iterator[Progress]:
    if quiet:
        yield Progress()
    elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from tailrace.cli.terminal import live_board

        with live_board() as board:
            yield board
    else:
        yield _Lines()
