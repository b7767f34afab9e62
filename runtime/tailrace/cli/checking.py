"""The commands that look at a pipeline without running it."""

import sys

import click

from tailrace.cli.options import TARGET_HELP, json_option, load, profile_option
from tailrace.cli.output import say, say_json, users_output


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@profile_option
@click.option(
    "--imports", is_flag=True, help="Also import a spec's callables, which runs their modules."
)
@json_option
def validate(target: str, profile: str | None, imports: bool, as_json: bool) -> None:
    """List every problem of a pipeline, without running it.

    It checks wiring, contracts, callbacks, assets and resources, and opens no data. The exit
    status is 2 if there is an error.
    """
    from tailrace.plan import planner

    with users_output(as_json):
        loaded, chosen = load(target, profile)
        is_unbound = profile is None and chosen.reference == ""
        report = planner.validate(loaded, None if is_unbound else chosen, imports=imports)
    if as_json:
        say_json(report.diagnostics)
    else:
        say(str(report))
    if is_unbound and not loaded.blueprint().validate:
        say("No assets or resources were checked. To check them, give --profile.", error=True)
    sys.exit(0 if report.valid else 2)


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@profile_option
@click.option("--html", metavar="FILE", help="Also write a self-contained page that documents it.")
@click.option("--mermaid", metavar="FILE", help="Also write its data flow as a Mermaid diagram.")
@json_option
def plan(
    target: str, profile: str | None, html: str | None, mermaid: str | None, as_json: bool
) -> None:
    """List a pipeline's steps, assets and callbacks, in order."""
    from tailrace.plan.planner import make_plan

    with users_output(as_json):
        made = make_plan(*load(target, profile))
    if html:
        made.write_html(html)
    if mermaid:
        made.write_mermaid(mermaid)
    if as_json:
        say_json((*made.graph.steps, made.graph.pipeline))
    else:
        say(str(made))


COMMANDS = (validate, plan)
