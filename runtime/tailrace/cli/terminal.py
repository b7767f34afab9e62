"""The live board: what is in flight, under a scroll of what has gone wrong."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tailrace.cli.progress import Progress, line_of
from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.diagnostics import label
from tailrace.engine.news import news_of
from tailrace.printable import printable
from tailrace.wording import duration

MOST_IN_FLIGHT = 10
_STYLES = {"warning": "yellow", "error": "red"}


class _Board(Progress):
    """The supervisor notes events here, and another thread draws them."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._heading = ""
        self._in_flight: dict[tuple[str | None, tuple[int, ...]], e.Event] = {}
        self._done = 0

    def show(self, state: State, events: Sequence[e.Event]) -> None:
        for event in events:
            place = (event.step_id, event.item)
            if type(event) in e.ANSWERS:
                self._in_flight[place] = event
            else:
                self._in_flight.pop(place, None)
            if type(event) is e.RunResumed:
                steps = (task for task in state.tasks.values() if task.step_id)
                ending = sum(isinstance(it, e.StepFinished | e.StepSkipped) for it in events)
                self._done = sum(task.phase == "done" for task in steps) - ending
            self._done += isinstance(event, e.StepFinished | e.StepSkipped)
            if (news := news_of(state, event)) and news.level in _STYLES:
                line = Text(printable(line_of(event, news)), _STYLES[news.level])
                self._console.print(line, soft_wrap=True)
        self._heading = (
            f"{state.graph.pipeline.id}: run {state.run_id}, "
            f"{self._done:,} of {len(state.tasks) - 1:,} steps done"
        )

    def __rich__(self) -> Group:
        commands, now = list(self._in_flight.values()), datetime.now(UTC)
        lines = [self._heading, *(f"  {_doing(it, now)}" for it in commands[:MOST_IN_FLIGHT])]
        if len(commands) > MOST_IN_FLIGHT:
            lines.append(f"  and {len(commands) - MOST_IN_FLIGHT:,} more")
        return Group(*(Text(printable(it), no_wrap=True, overflow="ellipsis") for it in lines))


def _doing(command: e.Event, now: datetime) -> str:
    subject = label(command.step_id, command.item) if command.step_id else "(run)"
    match command:
        case e.WaitStarted():
            return f"{subject}: tries again in {duration((command.until - now).total_seconds())}"
        case e.CallbackStarted():
            work = f"{command.hook} callback {command.callback}()"
        case e.AttemptStarted():
            work = f"attempt {command.attempt}"
        case _:
            work = command.type.removesuffix("_started")
    return f"{subject}: {work}, {duration((now - command.at).total_seconds())}"


@contextmanager
def live_board() -> Iterator[Progress]:
    # What steps print passes through this console, and must come out as they wrote it.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    board = _Board(console)
    with Live(board, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
        console.show_cursor()  # Or a killed process would leave the terminal without one.
        yield board
