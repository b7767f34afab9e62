"""The log as a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tailrace.core import events as e
from tailrace.engine.result import RunResult
from tailrace.errors import RunRefused
from tailrace.log import open_log
from tailrace.profile import Profile

if TYPE_CHECKING:
    import polars as pl

_TEXT = ("hook", "callback", "action", "binding", "status", "reason", "cause")


def events_frame(
    run: RunResult[Any] | str | None = None, profile: Profile | None = None
) -> pl.DataFrame:
    """One row for each event of a result, of a run id, or else of every run in the profile's log.

    The columns are always the same, and hold no stored values.
    """
    import polars as pl

    schema = pl.Schema(
        {
            **dict.fromkeys(("pipeline_id", "run_id"), pl.String()),
            "seq": pl.Int64(),
            "at": pl.Datetime("us", "UTC"),
            **dict.fromkeys(("type", "step_id"), pl.String()),
            "item": pl.List(pl.Int64),
            "attempt": pl.Int64(),
            "seconds": pl.Float64(),
            **dict.fromkeys((*_TEXT, "category", "error_type", "error"), pl.String()),
            **dict.fromkeys(("valid", "rejected", "written"), pl.Int64()),
            "event_id": pl.String(),
        }
    )
    runs = [(run.pipeline_id, run.events)] if isinstance(run, RunResult) else _read(run, profile)
    return pl.from_dicts((row for each in runs for row in _rows(*each)), schema)


def _read(run_id: str | None, profile: Profile | None) -> Iterator[tuple[str, Sequence[e.Event]]]:
    with closing(open_log(profile or Profile(), read_only=True)) as log:
        for record in reversed(log.runs()) if run_id is None else [log.require(run_id)]:
            if run_id is not None and record.remains is not None:
                raise RunRefused(f"Run {run_id!r} has been pruned. Only its outcome is left.")
            yield record.pipeline_id, log.read(record.run_id)


def _rows(pipeline_id: str, events: Sequence[e.Event]) -> Iterator[dict[str, object]]:
    for event, seconds in timed(events):
        copied = ("run_id", "seq", "at", "type", "step_id", "attempt", "category", "written")
        row = {name: getattr(event, name, None) for name in (*copied, *_TEXT, "event_id")}
        row.update(pipeline_id=pipeline_id, item=list(event.item), seconds=seconds)
        if error := getattr(event, "error", None):
            row.update(category=error.category, error_type=error.type, error=error.message)
        if outputs := getattr(event, "outputs", None):
            row["valid"] = sum(rows.valid_count for rows in outputs.values())
            row["rejected"] = sum(rows.invalid_count for rows in outputs.values())
        yield row


def timed(events: Sequence[e.Event]) -> Iterator[tuple[e.Event, float | None]]:
    """Each event and, if it answers a command, how long that took. A crash took no known time."""
    commands: dict[object, e.Event] = {}
    for event in events:
        place, seconds = (event.step_id, event.item), None
        if type(event) is e.RunResumed:
            commands.clear()
        elif type(event) in e.ANSWERS:
            commands[place] = event
        elif place in commands and type(event) in e.ANSWERS[type(commands[place])]:
            seconds = (event.at - commands.pop(place).at).total_seconds()
        yield event, seconds
