"""Compiles a spec to a DAG file of Airflow's own operators, which does not need Tailrace."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from tailrace.airflow.source import (
    Call,
    DagFile,
    Name,
    Names,
    duration,
    file_text,
    import_lines,
    link_lines,
    statement,
)
from tailrace.specs.model import Group, Model, Settings, Task
from tailrace.specs.sections import CALLBACK_KEYS, DURATION_KEYS, BigQueryTask

_DEADLINE_NAMES = ("DeadlineAlert", "DeadlineReference", "SyncCallback")
_RESERVED = (
    *("DAG", "TaskGroup", "dag", "default_args", "METADATA", "pendulum", "timedelta"),
    *("sla_missed", *_DEADLINE_NAMES),
)


def compile_spec(model: Model) -> DagFile:
    return DagFile(f"{model.dag['dag_id']}.py", _Writer(model).text())


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._uses_timedelta = False
        names = Names(*_RESERVED)
        self._classes = sorted({task.operator.path for task in model.root.tasks})
        paths = sorted({reference.path for reference in model.references()})
        self._operators = {path: names.new(_last(path)) for path in self._classes}
        self._aliases = {path: names.new(f"callable_{stem}") for path, stem in _stems(paths)}
        self._variables = {member.id: names.new(member.id) for member in model.root.walk()}

    def text(self) -> str:
        model = self._model
        shared = {reference.path for reference in model.shared_references()}
        deferred = [
            *self._imports(self._classes, self._operators, 1),
            *self._imports(self._aliases.keys() - shared, self._aliases, 1),
        ]
        definitions = [
            statement("METADATA = ", dict(model.metadata)) if model.metadata else [],
            statement("default_args = ", self._default_args()),
            self._sla_adapter(),
            [*statement("with ", Call("DAG", self._dag_arguments()), " as dag:"), *deferred],
            *self._body(model.root, 1),
        ]
        return file_text(
            ["from datetime import timedelta"] * self._uses_timedelta,
            self._airflow_imports(),
            self._imports(shared, self._aliases, 0),
            *definitions,
        )

    def _airflow_imports(self) -> list[str]:
        model, names = self._model, ["DAG"]
        if "sla_miss_callback" in model.dag:
            names += _DEADLINE_NAMES
        if any(isinstance(member, Group) for member in model.root.members):
            names.append("TaskGroup")
        dated = not model.dag.keys().isdisjoint(("start_date", "end_date"))
        return ["import pendulum"] * dated + import_lines("airflow.sdk", names)

    def _imports(self, paths: Iterable[str], names: dict[str, str], depth: int) -> list[str]:
        lines = []
        for path in sorted(paths):
            module, _, name = path.rpartition(".")
            imported = name if names[path] == name else f"{name} as {names[path]}"
            lines += import_lines(module, [imported], depth)
        return lines

    def _default_args(self) -> dict[str, Any]:
        model = self._model
        owner = {"owner": model.metadata["owner"]} if "owner" in model.metadata else {}
        return owner | self._arguments(model.default_args, CALLBACK_KEYS)

    def _sla_adapter(self) -> list[str]:
        if "sla_miss_callback" not in self._model.dag:
            return []
        alias = self._aliases[self._model.dag["sla_miss_callback"]]
        return [
            "",
            "def sla_missed(**kwargs):",
            "    # The arguments of an SLA callback. A deadline does not say which tasks are late.",
            *statement("", Call(alias, arguments=[Name("dag"), [], [], [], []]), "", 1),
            "",
        ]

    def _dag_arguments(self) -> dict[str, Any]:
        dag = self._model.dag
        arguments = {"dag_id": dag["dag_id"], **self._arguments(dag, CALLBACK_KEYS)}
        zone = arguments.pop("timezone", "UTC")
        for key in arguments.keys() & {"start_date", "end_date"}:
            moment = datetime.fromisoformat(dag[key])
            fields = moment.timetuple()[: 6 if moment.time() != datetime.min.time() else 3]
            arguments[key] = Call("pendulum.datetime", {"tz": zone}, fields)
        seconds = arguments.pop("sla", dag.get("dagrun_timeout"))
        if arguments.pop("sla_miss_callback", None):
            alert = {
                "reference": Name("DeadlineReference.DAGRUN_QUEUED_AT"),
                "interval": self._duration(seconds),
                "callback": Call("SyncCallback", arguments=[Name("sla_missed")]),
            }
            arguments["deadline"] = [Call("DeadlineAlert", alert)]
        return arguments | {"default_args": Name("default_args")}

    def _body(self, group: Group, depth: int) -> Iterator[list[str]]:
        for member in group.members:
            variable = self._variables[member.id]
            if isinstance(member, Task):
                call = Call(self._operators[member.operator.path], self._task_arguments(member))
                yield statement(f"{variable} = ", call, "", depth)
                continue
            heading = {key: each for key, each in member.settings.items() if key != "operator"}
            opening = statement("with ", Call("TaskGroup", heading), f" as {variable}:", depth)
            first, *others = self._body(member, depth + 1)
            yield opening + first
            yield from others
        lines: list[str] = []
        for chain in group.chains:
            stages = [[self._variables[each] for each in stage] for stage in chain.stages]
            lines += link_lines(stages, chain.arrows, depth)
        yield lines

    def _task_arguments(self, task: Task) -> dict[str, Any]:
        arguments = {"task_id": task.settings["task_id"]}
        arguments |= self._arguments(task.settings, task.callable_keys)
        del arguments["operator"]
        if params := self._model.params_of(task):
            arguments["params"] = params
        if task.operator.section is BigQueryTask:
            if "sql" in arguments:
                query = {"query": arguments.pop("sql"), "useLegacySql": False}
                arguments["configuration"] = {"query": query}
            arguments |= {
                key: each for key, each in self._model.gcp.items() if key not in arguments
            }
        return arguments

    def _arguments(self, settings: Settings, callable_keys: Iterable[str]) -> dict[str, Any]:
        arguments = dict(settings)
        for key, value in settings.items():
            if value is None:
                continue
            if key in callable_keys:
                aliases = [Name(self._aliases[each.path]) for each in settings.references(key)]
                arguments[key] = aliases if isinstance(value, list) else aliases[0]
            elif key in DURATION_KEYS and isinstance(value, int | float):
                arguments[key] = self._duration(value)
            elif key == "retry_exponential_backoff":  # Airflow 3 takes the multiplier.
                arguments[key] = 2 if value else 0
        return arguments

    def _duration(self, seconds: float) -> Call:
        self._uses_timedelta = True
        return duration(seconds)


def _last(path: str, count: int = 1) -> str:
    return "_".join(path.split(".")[-count:])


def _stems(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Each function's name, with as much of its module in front as sets it apart."""
    longest = max((path.count(".") + 1 for path in paths), default=0)
    uses = [Counter(_last(path, count) for path in paths) for count in range(1, longest + 1)]
    for path in paths:
        stems = ((_last(path, count), used) for count, used in enumerate(uses, 1))
        yield path, next((stem for stem, used in stems if used[stem] == 1), _last(path, longest))
