"""The commands that write files for other tools."""

import json
import re
from pathlib import Path

import click

from tailrace.cli.options import load, param_option, profile_option
from tailrace.cli.output import say


@click.group("compile")
def compile_for() -> None:
    """Write a pipeline out for another orchestrator."""


@compile_for.command()
@click.argument("target")
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    help="The folder to write the DAG file in.",
)
@profile_option
@click.option("--state", metavar="DIR", help="The state folder that all workers share.")
@click.option("--dag-id", metavar="ID", help="[default: the pipeline's id]")
@click.option("--schedule", metavar="CRON", help="[default: only when it is triggered]")
@param_option
def airflow(
    target: str,
    output: Path,
    profile: str | None,
    state: str | None,
    dag_id: str | None,
    schedule: str | None,
    params: dict[str, str],
) -> None:
    """Write a DAG file for Airflow 3.

    TARGET is a YAML spec, or a pipeline or flow as MODULE:NAME or FILE:NAME. A spec says the rest
    itself, so it takes only --output and --profile. A --param may be a template, such as
    day={{ ds }}.
    """
    from tailrace.airflow.deployment import on_airflow
    from tailrace.airflow.plan_dag import caveats, compile_plan
    from tailrace.airflow.source import HEADER
    from tailrace.airflow.spec_dag import compile_spec
    from tailrace.export.writing import Kind
    from tailrace.plan.planner import make_plan
    from tailrace.specs import Spec

    loaded, chosen = load(target, profile)
    if isinstance(loaded, Spec):
        if state or dag_id or schedule or params:
            raise click.UsageError("A spec takes only --output and --profile.")
        file = compile_spec(loaded.checked(chosen))
        notes = [*map(str, loaded.validate(chosen).diagnostics)]
    else:
        plan = make_plan(loaded, on_airflow(chosen, state))
        file = compile_plan(plan, dag_id=dag_id, schedule=schedule, params=params)
        notes = [*map(str, plan.diagnostics), *caveats(plan)]
    written = Kind("a DAG file", re.escape(HEADER)).write(output / file.name, file.text)
    say(f"Wrote {written}")
    for note in notes:
        say(note, error=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of YAML specs, for editors."""
    from tailrace.specs import json_schema

    say(json.dumps(json_schema(), indent=2))


COMMANDS = (compile_for, schema)
