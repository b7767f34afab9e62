"""The commands for pipelines that run again and again."""

from __future__ import annotations

import sys
from shlex import quote
from typing import TYPE_CHECKING, Any

import click

from tailrace.cli import tracing
from tailrace.cli.options import (
    TARGET_HELP,
    json_option,
    load,
    log_option,
    opened_log,
    options_to_find_log,
    param_option,
    profile_option,
    quiet_option,
    state_option,
)
from tailrace.cli.output import say, say_json, users_output, with_options
from tailrace.wording import columns, counted

if TYPE_CHECKING:
    from tailrace import RunResult
    from tailrace.incremental.backfill import Partition
    from tailrace.plan.model import Plan

_COUNT = click.IntRange(1)


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@profile_option
@param_option
@click.option(
    "--parallel", metavar="N", type=_COUNT, default=1, help="Runs at a time. [default: 1]"
)
@click.option("--keep-going", is_flag=True, help="Go on past a run that fails.")
@click.option(
    "--name",
    help="Begins each run's id. A new one does the range anew. [default: PIPELINE.PROFILE]",
)
@quiet_option
@json_option
@state_option
@log_option
def backfill(
    target: str,
    profile: str | None,
    params: dict[str, str],
    quiet: bool,
    as_json: bool,
    state: str | None,
    log: str | None,
    **options: Any,
) -> None:
    """Run once for each value in a range, as in --param day=2026-01-01..2026-03-31.

    A range is FIRST..LAST or FIRST..LAST..STEP, of dates, months, times or whole numbers, and
    includes both ends. A step is a number, or such as 6h, 7d or 1mo. The same command again does
    only what has not succeeded.
    """
    from collections import Counter

    from tailrace import Runtime

    def tell(partition: Partition, ended: int, total: int) -> None:
        if not quiet and partition.status != "done":
            say(f"[{ended}/{total}] {partition.run_id} {partition.status}", error=True)

    over = _ranges(params)
    fixed = {name: text for name, text in params.items() if name not in over}
    with users_output(as_json):
        loaded, chosen = load(target, profile, state, log)
        with tracing.as_the_environment_asks(), Runtime(chosen) as runtime:
            _tell_warnings(runtime.plan(loaded))
            result = runtime.backfill(
                loaded, over, params=fixed, on_progress=tell, raise_on_failure=False, **options
            )
    if as_json:
        say_json(result.partitions)
    else:
        _tell_failure(result.first_failure)
        words = {"done": "had succeeded already", "pending": "not started"}
        counts = Counter(words.get(it.status, it.status) for it in result.partitions)
        tally = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        again = "" if result.success else " The same command goes on from there."
        if all(it.status == "done" for it in result.partitions):
            again = " To do the range anew, give a new --name."
        say(f"{counted(len(result.partitions), 'run')}: {tally}.{again}")
    sys.exit(0 if result.success else 1)


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@profile_option
@param_option
@click.option("--batch-rows", metavar="N", type=_COUNT, help="Rows in a batch. [default: 100000]")
@click.option("--batch-files", metavar="N", type=_COUNT, help="Files in a batch. [default: 100]")
@click.option(
    "--batch-seconds",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="How long rows wait for their batch to fill. [default: 0]",
)
@click.option(
    "--poll-seconds",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    help="How often to look for rows. [default: as suits the source]",
)
@click.option("--until-idle", is_flag=True, help="Stop when nothing more is waiting.")
@click.option("--max-batches", metavar="N", type=_COUNT, help="Stop after this many batches.")
@click.option(
    "--keep-batches", metavar="N", type=_COUNT, help="Batches kept in the log. [default: 100]"
)
@quiet_option
@json_option
@state_option
@log_option
def stream(
    target: str,
    profile: str | None,
    quiet: bool,
    as_json: bool,
    state: str | None,
    log: str | None,
    **options: Any,
) -> None:
    """Run a pipeline for each batch of new rows, as they arrive.

    Ctrl-C or SIGTERM stops it once the current batch has ended. However it stops, the same command
    goes on from there.
    """
    from tailrace import Runtime
    from tailrace.cli.batches import BatchLines

    given: Any = {name: value for name, value in options.items() if value is not None}
    lines = BatchLines(quiet=quiet, as_json=as_json)
    with users_output(as_json):
        loaded, chosen = load(target, profile, state, log)
        with tracing.as_the_environment_asks(), Runtime(chosen, observers=[lines]) as runtime:
            _tell_warnings(runtime.plan(loaded))
            result = runtime.stream(loaded, raise_on_failure=False, **given)
        if not result.success:
            last = result.last_batch
            failed = last if last and last.status == "failed" else result.query
            _tell_failure(failed)
            say("The stream failed. The same command goes on from there.")
    sys.exit(0 if result.success else 1)


@click.command()
@click.argument("pipeline", required=False)
@click.option("--reset", metavar="CURSOR", help="Forget it, so that the next run reads everything.")
@click.option("--follow", metavar="CURSOR", help="Let it go on, with another source or sink.")
@json_option
@state_option
@log_option
def cursors(
    pipeline: str | None,
    reset: str | None,
    follow: str | None,
    as_json: bool,
    state: str | None,
    log: str | None,
) -> None:
    """Show how far each extract has read, or reset that.

    CURSOR is a name from the listing, or the id of a step that has only one. Resetting leaves the
    sinks as they are, so empty those that append.
    """
    from contextlib import closing

    from tailrace import Profile
    from tailrace.incremental import marks
    from tailrace.log import open_log

    with opened_log(state, log) as (opened, _):
        found = marks.list_cursors(opened, pipeline)
    if name := reset or follow:
        if not pipeline or (reset and follow):
            raise click.UsageError("Name a pipeline, and give one of --reset and --follow.")
        with closing(open_log(Profile(state=state, log=log))) as writable:
            cursor = (marks.reset if reset else marks.follow)(writable, pipeline, name)
        next_run = "reads everything" if reset else "goes on, wherever the source and the sinks are"
        say(f"The cursor {cursor.name} was at {cursor.position}. The next run {next_run}.")
    elif as_json:
        say_json(found)
    elif found:
        heading = ("PIPELINE", "CURSOR", "FOLLOWS", "POSITION", "WATERMARK", "HELD BY")
        table = [
            (
                it.pipeline_id,
                it.name,
                it.follows,
                it.position,
                str(it.watermark or ""),
                it.held_by or "",
            )
            for it in found
        ]
        say("\n".join(columns([heading, *table])))
    else:
        say(f"There are no cursors{f' of {quote(pipeline)}' if pipeline else ''}.")


def _ranges(params: dict[str, str]) -> dict[str, str]:
    """The params that vary or, if none does, the one that looks most as if it were meant to."""
    from tailrace.incremental.ranges import parse_range

    numeric = [(name, text) for name, text in params.items() if text.lstrip("-")[:1].isdigit()]
    numeric.sort(key=lambda pair: (".." not in pair[1], pair[1].isdigit()))
    ranges = {name: text for name, text in numeric if ".." in text and parse_range(text)}
    return ranges or dict(numeric[:1])


def _tell_warnings(plan: Plan) -> None:
    for finding in plan.diagnostics:
        if finding.severity == "warning":
            say(str(finding), error=True)


def _tell_failure(result: RunResult[Any] | None) -> None:
    from tailrace.export.summary import summarize

    if result:
        options = options_to_find_log()
        say(with_options(summarize(result, result.status, in_full=False), options))
        say(f"\nFor more: {' '.join(['tailrace show', quote(result.run_id), *options])}")


COMMANDS = (backfill, stream, cursors)
