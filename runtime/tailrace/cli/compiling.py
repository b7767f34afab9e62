"""The commands that write files for other tools."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailrace.cli.options import load, param_option, profile_option
from tailrace.cli.output import say
from tailrace.errors import ConfigurationError

if TYPE_CHECKING:
    from tailrace.airflow.source import DagFile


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
    from tailrace.airflow.spec_dag import compile_spec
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
    say(f"Wrote {_write(file, output)}")
    for note in notes:
        say(note, error=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of YAML specs, for editors."""
    from tailrace.specs import json_schema

    say(json.dumps(json_schema(), indent=2))


def _write(file: DagFile, folder: Path) -> Path:
    from tailrace.airflow.source import HEADER

    path, draft = folder / file.name, folder / f".{file.name}.tmp"
    try:
        if path.exists() and not path.read_bytes().startswith(HEADER.encode()):
            raise ConfigurationError(
                f"{path} is there already, and Tailrace did not write it. Move it, or choose "
                "another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(file.text.encode())
        return draft.replace(path)  # Airflow may be reading the folder.
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be written: {error.strerror}.") from None


COMMANDS = (compile_for, schema)
