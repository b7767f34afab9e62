"""The context that Airflow gives to callables, callbacks and templates, from a run of ours."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from tailrace.core.records import ErrorInfo
from tailrace.engine import values
from tailrace.engine.run import RUNNING, Run
from tailrace.errors import ConfigurationError
from tailrace.specs.model import Model, Task

Context = dict[str, Any]

LOGICAL_DATE = "logical_date"
RETURN_VALUE = "return_value"


def logical_date_of(params: Mapping[str, Any], started_at: datetime) -> datetime:
    """The param, or else the day on which the run started. In UTC, as Airflow has it."""
    return in_utc(params.get(LOGICAL_DATE) or started_at.astimezone(UTC).date())


def check_logical_date(given: date | str | None) -> None:
    try:
        if given is not None:
            in_utc(given)
    except (ValueError, OverflowError):
        raise ConfigurationError(
            f"The param {LOGICAL_DATE!r} must be a date such as 2026-01-31, or a time such as "
            "2026-01-31T06:00:00Z."
        ) from None


def in_utc(given: date | str) -> datetime:
    moment = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else str(given))
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class TaskInstance:
    """The part of Airflow's class that callables commonly use."""

    map_index = -1

    def __init__(self, run: Run, task_id: str, logical_date: datetime) -> None:
        task = run.state.tasks[task_id, ()]
        self.dag_id, self.run_id, self.task_id = run.plan.id, run.state.run_id, task_id
        self.try_number = task.attempt
        self.max_tries = task.step.retry.maximum_attempts - 1
        self.start_date = task.started_at
        self.logical_date = self.execution_date = logical_date
        self.state = _STATES.get(task.status, "up_for_retry" if task.error else "running")
        self.log_url = run.checkpoints.state_folder.as_uri()
        self.pushed: dict[str, Any] = {}
        self._run = run

    def xcom_push(self, key: str, value: Any) -> None:
        self.pushed[key] = value

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        *,
        key: str = RETURN_VALUE,
        default: Any = None,
    ) -> Any:
        if isinstance(task_ids, str | None):
            return self._xcoms(task_ids or self.task_id).get(key, default)
        return [self._xcoms(task_id).get(key, default) for task_id in task_ids]

    def _xcoms(self, task_id: str) -> dict[str, Any]:
        task = self._run.state.tasks.get((task_id, ()))
        if task is None or task.result is None:
            return self.pushed if task_id == self.task_id else {}
        stored = values.load(task.result.value, self._run.checkpoints.state_folder)
        return dict(stored["xcom"]) if stored else {}


_STATES: dict[str | None, str] = {"succeeded": "success", "failed": "failed"}


def context_of(model: Model, task: Task) -> Context:
    """For the step or callback that calls this."""
    run = RUNNING.get()
    dag_id, run_id, conf = run.plan.id, run.state.run_id, run.params()
    moment = logical_date_of(conf, run.state.started.at)
    if pendulum := _pendulum():
        moment = pendulum.instance(moment)
    conf.pop(LOGICAL_DATE, None)
    instance = TaskInstance(run, task.id, moment)
    owner = task.settings.over(model.default_args).get("owner", model.metadata.get("owner"))
    params = {**model.dag.get("params", {}), **model.params_of(task), **conf}
    return {
        "dag": SimpleNamespace(dag_id=dag_id, tags=set(model.dag.get("tags", ()))),
        "dag_run": SimpleNamespace(
            dag_id=dag_id,
            run_id=run_id,
            conf=conf,
            logical_date=moment,
            start_date=run.state.started.at,
        ),
        "run_id": run_id,
        "task": SimpleNamespace(task_id=task.id, dag_id=dag_id, owner=owner),
        "ti": instance,
        "task_instance": instance,
        "task_instance_key_str": f"{dag_id}__{task.id}__{moment:%Y%m%d}",
        "params": deepcopy(params),
        **dict.fromkeys(_DATE_KEYS, moment),
        "ds": f"{moment:%Y-%m-%d}",
        "ds_nodash": f"{moment:%Y%m%d}",
        "ts": moment.isoformat(),
        "ts_nodash": f"{moment:%Y%m%dT%H%M%S}",
        "macros": _MACROS,
    }


def exception_of(error: ErrorInfo) -> Exception:
    """The log keeps an error as masked text, so this has only its name and its message."""
    return type(error.type, (Exception,), {})(error.message)  # type: ignore[no-any-return]


def call_with(function: Callable[..., Any], args: Sequence[Any], offered: Context) -> Any:
    """Pass the keywords that a function names, or all of them if it takes any."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some functions written in C do not say.
        return function(*args)
    filled = {each.name for each in parameters[: len(args)] if each.kind < each.VAR_POSITIONAL}
    wanted = offered.keys() - filled
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        wanted &= {each.name for each in parameters}
    return function(*args, **{key: value for key, value in offered.items() if key in wanted})


@cache  # An import that fails searches the whole path each time.
def _pendulum() -> ModuleType | None:
    """Airflow's dates are pendulum's. Callables that use its methods will have it installed."""
    try:
        return import_module("pendulum")
    except ImportError:
        return None


def _ds_add(ds: str, days: int) -> str:
    return (date.fromisoformat(ds) + timedelta(days=days)).isoformat()


def _ds_format(ds: str, input_format: str, output_format: str) -> str:
    return datetime.strptime(ds, input_format).strftime(output_format)


_DATE_KEYS = (LOGICAL_DATE, "execution_date", "data_interval_start", "data_interval_end")
_MACROS = SimpleNamespace(
    ds_add=_ds_add, ds_format=_ds_format, datetime=datetime, timedelta=timedelta
)
