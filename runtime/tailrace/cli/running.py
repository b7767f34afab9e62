"""The commands that run user code or change the log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from tailrace.cli import tracing
from tailrace.cli.options import (
    POLL_SECONDS,
    TARGET_HELP,
    load,
    load_recorded,
    log_option,
    moment,
    opened_log,
    param_option,
    profile_option,
    quiet_option,
    recorded_profile_option,
    state_option,
)
from tailrace.cli.output import say, users_output
from tailrace.wording import counted

if TYPE_CHECKING:
    from tailrace import RunResult, Runtime
    from tailrace.profile import Profile

F = TypeVar("F", bound=Callable[..., Any])

_WORK_OPTIONS = (
    click.option(
        "--rerun",
        metavar="STEP",
        multiple=True,
        help="Start this step again, although that may repeat its effects. Repeatable.",
    ),
    click.option(
        "--assume-done",
        metavar="STEP",
        multiple=True,
        help="Take this step as done, without running it. Repeatable.",
    ),
    quiet_option,
    click.option(
        "--json",
        "as_json",
        is_flag=True,
        help="Give the outcome as JSON. What steps print goes to standard error.",
    ),
    state_option,
    log_option,
)


def _work_options(command: F) -> F:
    for option in reversed(_WORK_OPTIONS):
        command = option(command)
    return command


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@profile_option
@click.option("--run-id", metavar="ID", help="Running an id again resumes it. [default: a new one]")
@param_option
@click.option("--input", "value", metavar="JSON", help="A flow's input.")
@_work_options
def run(
    target: str,
    profile: str | None,
    value: str | None,
    state: str | None,
    log: str | None,
    quiet: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a pipeline or a flow.

    Progress goes to standard error, and the summary to standard output. Ctrl-C or SIGTERM cancels
    the run in good order. The standard OTEL_* variables turn on tracing.
    """
    import msgspec

    from tailrace.engine.request import NO_INPUT

    try:
        given = NO_INPUT if value is None else msgspec.json.decode(value)
    except msgspec.DecodeError as error:
        advice = f"""{error}. Text needs quotes of its own, as in --input '"text"'."""
        raise click.BadParameter(advice, param_hint="--input") from None
    loaded: Any
    with users_output(as_json):
        loaded, chosen = load(target, profile, state, log)
    _work(
        chosen,
        lambda runtime: runtime.run(loaded, given, raise_on_failure=False, **options),
        quiet=quiet,
        as_json=as_json,
    )


@click.command()
@click.argument("run_id", metavar="ID")
@recorded_profile_option
@_work_options
def resume(
    run_id: str,
    profile: str | None,
    state: str | None,
    log: str | None,
    quiet: bool,
    as_json: bool,
    **decisions: Any,
) -> None:
    """Go on with a run that was cut off, failed or was cancelled.

    Its code is imported as it is now, in the folder where it last ran. Steps that succeeded and
    have not changed do not run again.
    """
    with users_output(as_json):
        target, chosen = load_recorded(run_id, state, log, profile)
    _work(
        chosen,
        lambda runtime: runtime.resume(run_id, target, raise_on_failure=False, **decisions),
        quiet=quiet,
        as_json=as_json,
    )


@click.command()
@click.argument("run_id", metavar="ID")
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="How long to wait for a live run to stop.",
)
@recorded_profile_option
@state_option
@log_option
def cancel(
    run_id: str, wait: float, profile: str | None, state: str | None, log: str | None
) -> None:
    """Cancel a run, whichever process owns it.

    If its process has died, its code is imported here, so that on_cancel can be called. A run
    with no callback left to call can be cancelled even if that code is broken or gone.
    """
    from tailrace import Profile, Runtime
    from tailrace.engine.abandonment import Unloadable

    with opened_log(state, log) as (opened, _):
        is_orphan = opened.require(run_id).status == "interrupted"
    target, chosen = None, Profile(state=state, log=log)
    if is_orphan:
        try:
            target, chosen = load_recorded(run_id, state, log, profile)
        except Exception as fault:  # Importing a user's module can raise anything.
            target = Unloadable(fault)
    with tracing.as_the_environment_asks(), Runtime(chosen) as runtime:
        runtime.cancel(run_id, target)
        give_up = time.monotonic() + wait
        while (status := runtime.log.require(run_id).status) == "running":
            if time.monotonic() >= give_up:
                break
            time.sleep(POLL_SECONDS)
    outcomes = {
        "cancelled": "is cancelled",
        "running": "has been asked to stop, and is still running",
        "interrupted": "lost its process before it could stop. Cancel it again",
    }
    too_late = f"{status} before it could be cancelled"
    if is_orphan:
        too_late = f"had no step left to cancel, so this command finished it. It {status}"
    how = ", without its code" if isinstance(target, Unloadable) else ""
    say(f"Run {run_id} {outcomes.get(status, too_late)}{how}.")


@click.command()
@click.option(
    "--older-than",
    metavar="AGE|TIME",
    type=moment,
    help="Only runs that finished before this, as in 30d, 12h or 2026-01-31. 7 means 7d.",
)
@click.option(
    "--failed", is_flag=True, help="Also failed and cancelled runs, which cannot then resume."
)
@click.option(
    "--profile", metavar="MODULE:NAME|FILE", help="Take the log and the checkpoints' place from it."
)
@state_option
@log_option
def prune(
    older_than: datetime | None,
    failed: bool,
    profile: str | None,
    state: str | None,
    log: str | None,
) -> None:
    """Drop the events and files of runs that succeeded.

    Each id keeps its outcome, so running it again still does nothing. Unfinished runs, cursors
    and published output are never touched. Results kept for reuse go too.
    """
    from tailrace import Profile, Runtime, loading
    from tailrace.log import open_log

    chosen = (loading.load_profile(profile) if profile else Profile()).stored_in(state, log)
    open_log(chosen, read_only=True).close()  # A mistyped folder must not get a new, empty log.
    now = datetime.now(UTC)
    with Runtime(chosen) as runtime:
        pruned = runtime.prune(older_than=now - (older_than or now), failed=failed)
    say(f"Pruned {counted(len(pruned), 'run')}.")


def _work(
    profile: Profile,
    start: Callable[[Runtime], RunResult[Any]],
    *,
    quiet: bool,
    as_json: bool,
) -> NoReturn:
    from tailrace import Runtime
    from tailrace.cli.outcomes import tell
    from tailrace.cli.progress import progress
    from tailrace.engine.recorded import from_log

    shown = None
    with tracing.as_the_environment_asks(), Runtime(profile) as runtime:
        try:
            with users_output(as_json), progress(quiet=quiet) as shown:
                runtime.observers.append(shown)
                result = start(runtime)
        except (KeyboardInterrupt, SystemExit):
            if shown and shown.run_id:
                result = from_log(runtime.log, shown.run_id, profile.state)
                status = "interrupted" if result.status == "unfinished" else result.status
                tell(result, status, as_json=as_json)
            raise
        if shown.run_id is None and not quiet:
            say(f"Run {result.run_id} had succeeded already, so nothing ran.", error=True)
        tell(result, result.status, as_json=as_json)
    sys.exit(0 if result.success else 1)


COMMANDS = (run, resume, cancel, prune)
