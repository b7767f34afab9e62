"""The commands that write pages and contracts."""

import sys
from pathlib import Path

import click

from tailrace.cli.options import log_option, opened_log, state_option
from tailrace.cli.output import say


@click.command()
@click.argument("run_id", metavar="ID")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write it. [default: report-ID.html]",
)
@state_option
@log_option
def report(run_id: str, output: Path | None, state: str | None, log: str | None) -> None:
    """Write one self-contained page about a run."""
    from urllib.parse import quote

    from tailrace.engine import recorded
    from tailrace.export.pages import write_report

    with opened_log(state, log) as (opened, folder):
        status = opened.require(run_id).status
        result = recorded.from_log(opened, run_id, folder)
        remote = opened.is_remote
    path = output or Path(f"report-{quote(run_id, safe='')}.html")
    say(f"Wrote {write_report(result, path, status=status, remote=remote)}.")


@click.command()
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="0 takes any free one.",
)
@click.option("--open", "opens", is_flag=True, help="Open the page in your browser.")
@state_option
@log_option
def ui(port: int, opens: bool, state: str | None, log: str | None) -> None:
    """Serve the list of runs and their reports, to this machine only.

    The pages follow runs as they go on, and can change nothing.
    """
    from tailrace.export.pages.server import Server

    with opened_log(state, log) as (opened, folder), Server(opened, folder, port) as server:
        say(f"Serving {server.url} until you press Ctrl+C.")
        if opens:
            click.launch(server.url)
        server.serve_forever()


@click.command()
@click.argument("target")
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="contracts",
    show_default=True,
    help="The folder of the files.",
)
@click.option(
    "--check", is_flag=True, help="Write nothing, and exit with 1 if a change breaks those files."
)
def contracts(target: str, folder: Path, check: bool) -> None:
    """Write a pipeline's contracts as ODCS, DTCS and DPCS files.

    TARGET is MODULE:NAME or FILE:NAME. The name can be left out if there is only one.
    """
    from tailrace.export import standards
    from tailrace.loading import load_target

    if not check:
        say("\n".join(map(str, standards.write_contracts(load_target(target), folder))))
        return
    changes = standards.changes(load_target(target), folder)
    for change in changes:
        say(f"{'breaking' if change.breaking else 'allowed '}  {change.file}: {change.message}")
    if any(change.breaking for change in changes):
        say("Undo what is breaking, or announce it with a higher major version= on its class.")
        sys.exit(1)
    say("Nothing breaks. To update the files, leave out --check." if changes else "Up to date.")


COMMANDS = (report, ui, contracts)
