"""Compiles a pipeline or a flow to a DAG file, in which each task calls back into Tailrace."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tailrace.airflow.deployment import shape_of
from tailrace.airflow.source import (
    Call,
    DagFile,
    Name,
    Names,
    duration,
    file_text,
    link_lines,
    statement,
)
from tailrace.errors import ConfigurationError, suggest
from tailrace.plan.model import Plan
from tailrace.plan.origin import reference_of
from tailrace.specs.sections import SCHEDULE

RESUME_DELAY_SECONDS = 10
FIRST, LAST = "pipeline_start", "pipeline_end"

_IMPORTS = [
    "from airflow.providers.standard.operators.python import PythonOperator",
    "from airflow.sdk import DAG",
    "from tailrace.airflow import Deployment",
]
_RESERVED = (
    "DAG",
    "Deployment",
    "PythonOperator",
    "dag",
    "default_args",
    "deployment",
    "timedelta",
)


def compile_plan(
    plan: Plan, *, dag_id: str | None, schedule: str | None, params: Mapping[str, str]
) -> DagFile:
    dag_id = dag_id or re.sub(r"[^\w.-]+", "_", plan.id)
    if not re.fullmatch(r"[\w.-]{1,100}", dag_id):
        raise ConfigurationError(
            f"{dag_id!r} cannot be a DAG's id. Give --dag-id up to 100 letters, digits, _, - and ."
        )
    if schedule and not re.fullmatch(SCHEDULE.pattern or "", schedule):
        raise ConfigurationError(f"--schedule must be {SCHEDULE.description}.")
    for name in sorted(params.keys() - plan.params.keys()):
        raise ConfigurationError(f"{plan.id} has no param {name!r}. {suggest(name, plan.params)}")
    execution = plan.profile.execution
    defaults: dict[str, Any] = {
        "retries": execution.maximum_crashes,
        "retry_delay": duration(RESUME_DELAY_SECONDS),
        "trigger_rule": "none_failed",  # A branch that is not taken does not stop what follows it.
        "weight_rule": "absolute",
    }
    if params:
        defaults["op_kwargs"] = {"compiled_params": dict(sorted(params.items()))}
    dag: dict[str, Any] = {"dag_id": dag_id, "schedule": schedule, "catchup": False}
    if execution.max_concurrency:
        dag["max_active_tasks"] = execution.max_concurrency
    dag |= {"tags": ["tailrace"], "default_args": Name("default_args")}
    tasks, links = _tasks(plan)
    text = file_text(
        ["from datetime import timedelta"],
        _IMPORTS,
        statement("deployment = ", Call("Deployment", _deployment(plan))),
        [
            "# Tailrace retries failed attempts itself. These retries only resume after a crash.",
            *statement("default_args = ", defaults),
        ],
        [*statement("with ", Call("DAG", dag), " as dag:"), *tasks],
        links,
    )
    # The DAGs folder is on the path, so the file must not take the name of the target's module.
    return DagFile(f"{dag_id}_dag.py", text)


def caveats(plan: Plan) -> Iterator[str]:
    """What the workers must have, which compiling cannot check."""
    target, profile = plan.origin.target, reference_of(plan.profile)
    named = (each for each in (target, profile) if each and not Path(each).is_absolute())
    modules = dict.fromkeys(each.partition(":")[0] for each in named)
    yield f"Workers need Tailrace installed, and must be able to import {' and '.join(modules)}."
    if profile and Path(profile).is_absolute():
        yield f"They read the profile from {profile}."
    if plan.profile.log is None:
        yield (
            f"The log is SQLite in {plan.profile.state}, so all workers must be on one machine. "
            "For several, give the profile a PostgreSQL `log`."
        )
    for name, options in plan.profile.assets.items():
        path = options.get("path")
        if isinstance(path, str | os.PathLike) and _is_relative(str(os.fspath(path))):
            yield f"The path of asset {name!r} is relative to each worker's working folder."


def _is_relative(path: str) -> bool:
    return not ("://" in path or path.startswith(("~", "{")) or Path(path).is_absolute())


def _deployment(plan: Plan) -> dict[str, Any]:
    target, profile = plan.origin.target, reference_of(plan.profile)
    if target is None or profile is None:
        what = "pipeline" if target is None else "profile"
        raise ConfigurationError(
            f"Airflow's workers could not import the {what}. Define it as a variable of a module, "
            "and name that module."
        )
    explicit = plan.profile.state_is_explicit
    if not (explicit or (plan.profile.log and plan.profile.checkpoints)):
        raise ConfigurationError(
            "Each task runs in a process of its own, and they pass rows through the state folder. "
            "Give --state, or the profile's `state`, an absolute path that all workers share. "
            "Or give the profile both a PostgreSQL `log` and `checkpoints` in a bucket."
        )
    return {
        "target": target,
        "profile": profile,
        "state": str(plan.profile.state) if explicit else None,
        "shape": shape_of(plan),
    }


def _tasks(plan: Plan) -> tuple[list[str], list[str]]:
    steps = plan.graph.bodies[None]
    names, task_ids = Names(*_RESERVED, FIRST, LAST), Names(FIRST, LAST)
    variables = {step.id: names.new(step.id) for step in steps}

    def task(variable: str, task_id: str, function: Any, **others: Any) -> list[str]:
        arguments = {"task_id": task_id, "python_callable": function, **others}
        return statement(f"{variable} = ", Call("PythonOperator", arguments), "", 1)

    tasks, links = task(FIRST, FIRST, Name("deployment.first")), list[str]()
    for position, step in enumerate(steps):
        function = Call("deployment.step", arguments=[step.id])
        # When slots are short, earlier steps go first, as they do in one process.
        weight = len(steps) - position
        tasks += task(variables[step.id], task_ids.new(step.id), function, priority_weight=weight)
        before = [variables[need] for need in step.needs] or [FIRST]
        links += link_lines([before, [variables[step.id]]], [">>"], 1)
    tasks += task(LAST, LAST, Name("deployment.last"), trigger_rule="all_done")
    # All of them: Airflow marks a task upstream_failed while others before it are still running.
    links += link_lines([[LAST], [*variables.values()] or [FIRST]], ["<<"], 1)
    return tasks, links
