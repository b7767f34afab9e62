"""A spec once it has been read: checked sections, and tasks under their full ids."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tailrace.plan.step_options import listed
from tailrace.specs import sections
from tailrace.specs.sections import CALLBACK_KEYS


class Operator(Struct, frozen=True):
    path: str  # Of Airflow's class.
    section: type[sections.AnyTask] = sections.AnyTask
    callables: tuple[str, ...] = ()  # The keys that hold dotted paths, besides the callbacks.
    takes_any_key: bool = False
    is_registered: bool = False


_STANDARD, _GOOGLE = "airflow.providers.standard", "airflow.providers.google.cloud"
OPERATORS = {
    operator.path.rpartition(".")[2]: operator
    for operator in (
        Operator(f"{_STANDARD}.operators.empty.EmptyOperator"),
        Operator(f"{_STANDARD}.operators.bash.BashOperator", sections.BashTask),
        Operator(
            f"{_STANDARD}.operators.python.PythonOperator",
            sections.PythonTask,
            ("python_callable",),
        ),
        Operator(
            f"{_STANDARD}.operators.python.BranchPythonOperator",
            sections.PythonTask,
            ("python_callable",),
        ),
        Operator(
            f"{_STANDARD}.sensors.external_task.ExternalTaskSensor",
            sections.SensorTask,
            ("execution_date_fn",),
        ),
        Operator(f"{_GOOGLE}.operators.bigquery.BigQueryInsertJobOperator", sections.BigQueryTask),
    )
}


class Reference(NamedTuple):
    """A place where a spec names Python code."""

    path: str
    key: str
    source: str


class Settings(dict[str, Any]):
    """The keys of a section that were given and are right. `sources` has the line of each."""

    def __init__(self, values: Mapping[str, Any], sources: Mapping[str, str]) -> None:
        super().__init__(values)
        self.sources = sources

    def over(self, defaults: Settings) -> Settings:
        return Settings({**defaults, **self}, {**defaults.sources, **self.sources})

    def references(self, *keys: str) -> Iterator[Reference]:
        for key in keys:
            for path in listed(self.get(key)):
                yield Reference(path, key, self.sources[key])


class Task(Struct, frozen=True, eq=False):
    id: str  # With those of the groups around it in front: group.task.
    source: str
    operator: Operator
    settings: Settings

    @property
    def callable_keys(self) -> tuple[str, ...]:
        return (*self.operator.callables, *CALLBACK_KEYS)


class Chain(NamedTuple):
    """One line of `dependencies`. Between each two stages is an arrow, ">>" or "<<"."""

    stages: list[list[str]]  # Full ids, of tasks or groups.
    arrows: list[str]
    source: str


class Group(Struct, frozen=True, eq=False):
    id: str  # Empty for the DAG itself.
    settings: Settings
    members: list[Task | Group]
    chains: list[Chain]

    def walk(self) -> Iterator[Task | Group]:
        for member in self.members:
            yield member
            if isinstance(member, Group):
                yield from member.walk()

    @property
    def tasks(self) -> list[Task]:
        return [member for member in self.walk() if isinstance(member, Task)]


class Model(Struct, frozen=True, kw_only=True):
    path: Path
    metadata: Settings
    dag: Settings
    gcp: Settings
    default_args: Settings
    root: Group
    needs: dict[str, list[str]]  # By task. Each comes after those it needs.

    def params_of(self, task: Task) -> dict[str, Any]:
        """Those that a task adds to the DAG's. Airflow would not fill in a template among them."""
        given, shared = task.settings.get("op_kwargs"), self.dag.get("params", {})
        keywords = given if task.operator.section is sections.PythonTask and given else {}
        plain = {k: v for k, v in keywords.items() if k not in shared and not _has_template(v)}
        return {**plain, **task.settings.get("params", {})}

    def shared_references(self) -> Iterator[Reference]:
        yield from self.dag.references(*CALLBACK_KEYS, "sla_miss_callback")
        yield from self.default_args.references(*CALLBACK_KEYS)

    def task_references(self) -> Iterator[Reference]:
        for task in self.root.tasks:
            yield from task.settings.references(*task.callable_keys)

    def references(self) -> list[Reference]:
        return [*self.shared_references(), *self.task_references()]


def _has_template(value: object) -> bool:
    return bool(re.search(r"\{[{%#]", repr(value)))
