"""Reads runs back. Nothing here starts a loop, imports user code or writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from shlex import quote
from typing import Any

from tailrace.core.events import Event, RunResumed, RunStarted
from tailrace.core.records import Origin, Remains
from tailrace.core.replay import ReplayError, replay
from tailrace.engine.result import RunResult
from tailrace.errors import ConfigurationError, LogError, RunRefused
from tailrace.garbage import collected_afterwards
from tailrace.log import Log, codec


def events_of(log: Log, run_id: str) -> list[Event]:
    if log.require(run_id).remains is not None:
        raise RunRefused(f"Run {run_id!r} has finished and been pruned. Only its outcome is left.")
    return log.read(run_id)


def origin_of(log: Log, run_id: str) -> Origin:
    return origin_in(events_of(log, run_id))


def origin_in(events: Sequence[Event]) -> Origin:
    """Where the code was when the run last started or resumed."""
    openings = (each for each in events if isinstance(each, RunStarted | RunResumed))
    origins = [opening.origin for opening in openings]
    return next((origin for origin in reversed(origins) if origin.target), origins[-1])


@collected_afterwards()
def from_log(log: Log, run_id: str, folder: Path, until: int | None = None) -> RunResult[Any]:
    record = log.require(run_id)
    if record.remains is not None:
        return RunResult(run_id, record.pipeline_id, Remains.decode(record.remains), (), folder)
    return _fold(log.read(run_id), folder, until)


def from_file(path: os.PathLike[str], folder: Path, until: int | None = None) -> RunResult[Any]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text. Save it as that")
        raise LogError(f"The exported log {os.fspath(path)} cannot be read: {reason}.") from None
    try:
        return _fold(codec.from_lines(text.encode().splitlines(), os.fspath(path)), folder, until)
    except ReplayError as error:
        error.args = (
            f"The exported log {os.fspath(path)} is not intact at event {error.seq}: {error.fault}"
            f"\nExport it again, with `tailrace events {quote(error.run_id)} --export FILE`.",
        )
        raise


def _fold(events: Sequence[Event], folder: Path, until: int | None) -> RunResult[Any]:
    if until is not None and not 1 <= until <= len(events):
        raise ConfigurationError(f"The run has events 1 to {len(events)}, and so no event {until}.")
    events = events if until is None else events[:until]
    return RunResult.of(replay(events), events, folder)
