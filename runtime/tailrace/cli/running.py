"""The commands that run user code or change the log."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tailrace.cli.options import load, opened_log, param_option, profile_option, state_option
from tailrace.cli.output import say

if TYPE_CHECKING:
    from tailrace import RunResult, Runtime
    from tailrace.plan.blueprint import Target
    from tailrace.profile import Profile

F = TypeVar("F", bound=Callable[..., Any])


def _decisions(command: F) -> F:
    rerun = "Start this step again, although that may repeat its effects."
    assume = "Take this step as done, without running it."
    command = click.option("--assume-done", metavar="STEP", multiple=True, help=assume)(command)
    return click.option("--rerun", metavar="STEP", multiple=True, help=rerun)(command)


@click.command()
@click.argument("target")
@profile_option
@click.option("--run-id", metavar="ID", help="Running an id again resumes it.")
@param_option
@click.option("--input", "value", metavar="JSON", help="A flow's input.")
@_decisions
@state_option
def run(
    target: str, profile: str | None, value: str | None, state: str | None, **options: Any
) -> None:
    """Run a pipeline or a flow.

    TARGET is MODULE:NAME or FILE:NAME. The name can be left out if there is only one.
    """
    import msgspec

    from tailrace.engine.request import NO_INPUT

    try:
        given = NO_INPUT if value is None else msgspec.json.decode(value)
    except msgspec.DecodeError as error:
        raise click.BadParameter(str(error), param_hint="--input") from None
    loaded: Any
    loaded, chosen = load(target, profile, state)
    _work(chosen, lambda runtime: runtime.run(loaded, given, raise_on_failure=False, **options))


@click.command()
@click.argument("run_id", metavar="ID")
@_decisions
@state_option
def resume(run_id: str, state: str | None, **decisions: Any) -> None:
    """Go on with a run that was cut off, failed or was cancelled."""
    target, profile = load_recorded(run_id, state)
    _work(profile, lambda rt: rt.resume(run_id, target, raise_on_failure=False, **decisions))


@click.command()
@click.argument("run_id", metavar="ID")
@state_option
def cancel(run_id: str, state: str | None) -> None:
    """Cancel a run, whichever process owns it."""
    from tailrace import Profile, Runtime
    from tailrace.engine.recorded import require

    with opened_log(state) as (log, _):
        orphaned = require(log, run_id).status == "interrupted"
    # A run with no owner is cancelled here, so its `on_cancel` must be at hand.
    target, profile = load_recorded(run_id, state) if orphaned else (None, Profile(state=state))
    with Runtime(profile) as runtime:
        runtime.cancel(run_id, target)
    say(f"Run {run_id} {'is cancelled' if orphaned else 'has been asked to stop'}.")


@click.command()
@click.option(
    "--older-than",
    metavar="DAYS",
    type=click.FloatRange(0, 36500),
    default=0,
    help="Only runs that finished at least this long ago.",
)
@click.option(
    "--failed", is_flag=True, help="Also failed and cancelled runs, which cannot then resume."
)
@state_option
def prune(older_than: float, failed: bool, state: str | None) -> None:
    """Drop the events and files of runs that succeeded. Each id keeps its outcome."""
    from tailrace.engine import pruning

    with opened_log(state, writable=True) as (log, folder):
        pruned = pruning.prune(log, folder, older_than=timedelta(days=older_than), failed=failed)
    say(f"Pruned {len(pruned):,} run{'s' * (len(pruned) != 1)}.")


def load_recorded(run_id: str, state: str | None) -> tuple[Target, Profile]:
    """Import a run's code, and move to the folder from which its relative paths count."""
    from tailrace import loading
    from tailrace.engine.recorded import origin_of

    with opened_log(state) as (log, folder):
        origin = origin_of(log, run_id)
    if os.path.isdir(origin.folder):  # noqa: PTH112
        os.chdir(origin.folder)
    target = loading.load_recorded_target(origin, run_id)
    return target, loading.load_recorded_profile(origin, run_id).stored_in(folder)


def _work(profile: Profile, start: Callable[[Runtime], RunResult[Any]]) -> None:
    from tailrace import Observer, Runtime
    from tailrace.core.events import Event
    from tailrace.core.state import State
    from tailrace.engine.recorded import from_log
    from tailrace.export.summary import summarize

    run_ids: set[str] = set()

    class NoteRunId(Observer):
        def committed(self, state: State, events: Sequence[Event]) -> None:
            run_ids.add(state.run_id)

    with Runtime(profile, observers=[NoteRunId()]) as runtime:
        try:
            result: RunResult[Any] = start(runtime)
        except (KeyboardInterrupt, SystemExit):
            for run_id in run_ids:
                say(summarize(from_log(runtime.log, run_id, profile.state)))
            raise
    say(summarize(result))
    sys.exit(0 if result.success else 1)


COMMANDS = (run, resume, cancel, prune)
