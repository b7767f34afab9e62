"""The commands that read a log."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from tailrace.cli.options import json_option, opened_log, state_option
from tailrace.cli.output import say
from tailrace.cli.running import load_recorded

if TYPE_CHECKING:
    from tailrace.core.events import Event


@click.command()
@click.argument("run_id", metavar="ID")
@json_option
@click.option(
    "--export",
    metavar="FILE",
    type=click.File("wb", atomic=True),
    help="Write the whole log, values included, as JSON Lines that `replay` takes.",
)
@state_option
def events(run_id: str, as_json: bool, export: BinaryIO | None, state: str | None) -> None:
    """List a run's events."""
    import msgspec

    from tailrace.engine.recorded import require
    from tailrace.errors import RunRefused
    from tailrace.log.codec import to_lines

    with opened_log(state) as (log, _):
        if require(log, run_id).remains is not None:
            raise RunRefused(f"Run {run_id!r} has been pruned. Only its outcome is left.")
        recorded = log.read(run_id)
    if export:
        export.writelines(to_lines(recorded))
        return
    for event in recorded:
        if as_json:
            fields = msgspec.to_builtins(event)
            click.echo(msgspec.json.encode({k: v for k, v in fields.items() if k != "value"}))
        else:
            say(_line(event))


@click.command()
@click.argument("run", metavar="ID|FILE")
@click.option("--until", metavar="SEQ", type=int, help="Show the state just after this event.")
@click.option("--deliver", is_flag=True, help="Call the callbacks again, under their original ids.")
@state_option
def replay(run: str, until: int | None, deliver: bool, state: str | None) -> None:
    """Check a run's log against the rules, and show its result. No user code runs."""
    from tailrace.engine import recorded
    from tailrace.export.summary import summarize
    from tailrace.profile import state_folder

    is_file = run.endswith(".jsonl") and Path(run).is_file()
    if deliver:
        from tailrace import Runtime

        if is_file:
            raise click.UsageError("--deliver takes the id of a run, not a file.")
        target, profile = load_recorded(run, state)
        with Runtime(profile) as runtime:
            result = runtime.replay(run, until=until, deliver=target)
    elif is_file:
        result = recorded.from_file(Path(run), state_folder(state), until)
    else:
        with opened_log(state) as (log, folder):
            result = recorded.from_log(log, run, folder, until)
    say(summarize(result))
    sys.exit(1 if result.status in ("failed", "cancelled") else 0)


def _line(event: Event) -> str:
    from tailrace.diagnostics import label

    step = label(event.step_id, event.item) if event.step_id else None
    details = (getattr(event, name, None) for name in _DETAILS)
    words = (step, event.attempt and step and f"#{event.attempt}", event.hook, *details)
    text = " ".join(str(word).partition("\n")[0] for word in words if word)
    return f"{event.seq:>4}  {event.at:%H:%M:%S.%f}"[:-3] + f"  {event.type:<20} {text}".rstrip()


_DETAILS = ("callback", "action", "binding", "status", "category", "reason", "cause", "error")

COMMANDS = (events, replay)
