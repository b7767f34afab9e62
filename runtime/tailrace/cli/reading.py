"""The commands that read a log."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.cli import tracing
from tailrace.cli.options import (
    POLL_SECONDS,
    json_option,
    load_recorded,
    log_option,
    moment,
    opened_log,
    recorded_profile_option,
    state_option,
)
from tailrace.cli.output import say, say_json, users_output
from tailrace.errors import ConfigurationError, RunRefused, suggest
from tailrace.wording import columns, counted, duration

if TYPE_CHECKING:
    from tailrace import RunResult
    from tailrace.core.events import Event
    from tailrace.log import Log, RunRecord

SCREENFUL = 20

_STATUSES = ("running", "interrupted", "succeeded", "failed", "cancelled")
_DETAILS = ("callback", "action", "binding", "status", "category", "reason", "cause", "error")
_STORED_VALUES = ("value", "params", "inherited")


@click.command()
@click.option("--status", type=click.Choice(_STATUSES), help="Interrupted: its process died.")
@click.option("--pipeline", metavar="ID", help="Only the runs of this pipeline or flow.")
@click.option(
    "--since",
    metavar="AGE|TIME",
    type=moment,
    help="Only runs that started after this, as in 12h, 7d or 2026-01-31. 7 means 7d.",
)
@click.option(
    "-n",
    "--limit",
    metavar="N",
    type=click.IntRange(1, 10**12),
    help=f"The most to list. [default: {SCREENFUL}, or all with --json]",
)
@json_option
@state_option
@log_option
def runs(
    status: str | None,
    pipeline: str | None,
    since: datetime | None,
    limit: int | None,
    as_json: bool,
    state: str | None,
    log: str | None,
) -> None:
    """List runs, newest first."""
    limit = limit or (None if as_json else SCREENFUL)
    with opened_log(state, log) as (opened, _):
        one_more = limit and limit + 1
        found = opened.runs(pipeline_id=pipeline, status=status, since=since, limit=one_more)
    records = found[:limit]
    if as_json:
        say_json(map(_fields_of_run, records))
    elif records:
        heading = ("RUN", "PIPELINE", "STATUS", "STARTED (UTC)", "TOOK")
        say("\n".join(columns([heading, *map(_row_of_run, records)])))
        if len(found) > len(records):
            say("There are older ones. List more with --limit.", error=True)
    else:
        say("No run matches." if status or pipeline or since else "There are no runs.", error=True)


@click.command()
@click.argument("run_id", metavar="[ID]", required=False)
@json_option
@state_option
@log_option
def show(run_id: str | None, as_json: bool, state: str | None, log: str | None) -> None:
    """Say what happened in a run, and what to type next.

    That is its steps, rejects, retries, callbacks and errors. ID is the newest run's by default.
    """
    from tailrace.cli.outcomes import tell
    from tailrace.engine.recorded import from_log

    with opened_log(state, log) as (opened, folder):
        run_id = _record(opened, run_id).run_id
        result = from_log(opened, run_id, folder)
        status = _status(opened, result)
    tell(result, status, as_json=as_json, in_full=True)


@click.command()
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on listing until the run stops.")
@click.option("--step", metavar="STEP", help="Only the events of this step.")
@json_option
@click.option(
    "--export",
    metavar="FILE",
    help="Write the whole log, values included, as JSON Lines that `replay` takes. - is stdout.",
)
@state_option
@log_option
def events(
    run_id: str | None,
    follow: bool,
    step: str | None,
    as_json: bool,
    export: str | None,
    state: str | None,
    log: str | None,
) -> None:
    """List a run's events.

    Times are in UTC. ID is the newest run's by default.
    """
    if export and (step or as_json):
        raise click.UsageError("--export writes every event, so leave out --step and --json.")
    with opened_log(state, log) as (opened, _):
        record = _record(opened, run_id)
        if record.remains is not None:
            raise RunRefused(f"Run {record.run_id!r} has been pruned. Only its outcome is left.")
        batches = _followed(opened, record.run_id) if follow else [opened.read(record.run_id)]
        if export is not None:
            _export(batches, export)
            return
        for batch in batches:
            chosen = _of_step(batch, step) if step else batch
            if as_json:
                say_json(map(_fields_of_event, chosen))
            elif chosen:
                say("\n".join(map(_line, chosen)))


@click.command()
@click.argument("run", metavar="ID|FILE")
@click.option("--until", metavar="SEQ", type=int, help="Show the state just after this event.")
@click.option(
    "--deliver",
    is_flag=True,
    help="Call the callbacks again, under their original ids. Not for a FILE.",
)
@click.option(
    "--otel",
    is_flag=True,
    help="Send its trace, with the original times, to where the OTEL_* variables say.",
)
@recorded_profile_option
@json_option
@state_option
@log_option
def replay(
    run: str,
    until: int | None,
    deliver: bool,
    otel: bool,
    profile: str | None,
    as_json: bool,
    state: str | None,
    log: str | None,
) -> None:
    """Check a run's log against the rules, and show its result.

    No user code runs and nothing is sent, unless an option asks for it. FILE is one that
    `tailrace events --export` wrote. The exit status is 1 if the run failed or was cancelled.
    """
    from tailrace.engine import recorded
    from tailrace.export.summary import outline, summarize
    from tailrace.profile import state_folder

    if profile and not deliver:
        raise click.UsageError("--profile is for --deliver, which alone runs any code.")
    if _is_file(run, state, log):
        if deliver:
            raise click.UsageError("--deliver takes the id of a run, not a file.")
        result, is_live = recorded.from_file(Path(run), state_folder(state), until), False
    else:
        with opened_log(state, log) as (opened, folder):
            result = recorded.from_log(opened, run, folder, until)
            is_live = _status(opened, result) == "running"
    if deliver:
        from tailrace import Runtime

        with users_output(as_json):
            target, chosen = load_recorded(run, state, log, profile)
            with Runtime(chosen) as runtime:
                runtime.replay(run, until=until, deliver=target)
    if otel:
        with users_output(as_json):
            trace_id, spans = tracing.plugin().export_recorded(result, live=is_live or bool(until))
        say(f"Sent {counted(spans, 'span')} as trace {trace_id}.", error=True)
    if as_json:
        say_json([outline(result)])
    else:
        say(summarize(result))
    sys.exit(1 if result.status in ("failed", "cancelled") else 0)


def _export(batches: Iterable[list[Event]], path: str) -> None:
    from tailrace.export.writing import Kind
    from tailrace.log.codec import to_lines

    lines = (line for batch in batches for line in to_lines(batch))
    if path == "-":
        click.echo(b"".join(lines), nl=False)
        return
    kind = Kind("an exported log", r'\{"type":"run_started","event_id":')
    kind.check(path)  # Before the wait for a run that is followed.
    kind.write(path, b"".join(lines).decode())


def _record(log: Log, run_id: str | None) -> RunRecord:
    if run_id is not None:
        return log.require(run_id)
    for newest in log.runs(limit=1):
        return newest
    raise RunRefused("This log has no runs yet. Start one with `tailrace run`.")


def _status(log: Log, result: RunResult[Any]) -> str:
    """Only the log knows whether a run whose events stop short is still going."""
    if result.status != "unfinished":
        return result.status
    return "interrupted" if _record(log, result.run_id).status == "interrupted" else "running"


def _is_file(run: str, state: str | None, log: str | None) -> bool:
    """A run may well be named after a file, and then the run is meant."""
    if not (run.endswith(".jsonl") or os.path.isfile(run)):  # noqa: PTH113
        return False
    with suppress(RunRefused), opened_log(state, log) as (opened, _):
        return opened.find(run) is None
    return True


def _followed(log: Log, run_id: str) -> Iterator[list[Event]]:
    seq = 0
    while True:
        status = _record(log, run_id).status  # First, so that no event can come after the read.
        if batch := log.read(run_id, after=seq):
            seq = batch[-1].seq
            yield batch
        if status == "interrupted":
            say(f"Run {run_id} was cut off: its process is gone.", error=True)
        if status != "running":
            return
        time.sleep(POLL_SECONDS)


def _of_step(batch: Sequence[Event], step: str) -> list[Event]:
    known = {name for event in batch if (it := getattr(event, "graph", None)) for name in it.by_id}
    if batch[0].seq == 1 and step not in known:
        raise ConfigurationError(f"The run has no step {step!r}. {suggest(step, known)}")
    return [event for event in batch if event.step_id == step]


def _row_of_run(record: RunRecord) -> tuple[str, ...]:
    end = record.finished_at or (datetime.now(UTC) if record.status == "running" else None)
    return (
        record.run_id,
        record.pipeline_id,
        record.status + " (pruned)" * (record.remains is not None),
        f"{record.started_at:%Y-%m-%d %H:%M:%S}",
        duration((end - record.started_at).total_seconds()) if end else "",
    )


def _fields_of_run(record: RunRecord) -> dict[str, object]:
    names = ("run_id", "pipeline_id", "status", "started_at", "finished_at", "cancel_requested")
    return {name: getattr(record, name) for name in names} | {"pruned": record.remains is not None}


def _fields_of_event(event: Event) -> dict[str, object]:
    import msgspec

    return {
        name: it for name, it in msgspec.to_builtins(event).items() if name not in _STORED_VALUES
    }


def _line(event: Event) -> str:
    from tailrace.diagnostics import label

    step = label(event.step_id, event.item) if event.step_id else None
    details = (getattr(event, name, None) for name in _DETAILS)
    words = (step, event.attempt and step and f"#{event.attempt}", event.hook, *details)
    text = " ".join(str(word).partition("\n")[0] for word in words if word)
    return f"{event.seq:>4}  {event.at:%H:%M:%S.%f}"[:-3] + f"  {event.type:<20} {text}".rstrip()


COMMANDS = (runs, show, events, replay)
