"""Makes a spec's tasks into steps that keep Airflow's rules."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from tailrace.callbacks.contexts import CallbackContext, PipelineFailureContext
from tailrace.callbacks.settings import Configured
from tailrace.core.graph import Retry
from tailrace.diagnostics import Code, Diagnostic, Severity, ValidationReport
from tailrace.plan.blueprint import Blueprint, Draft
from tailrace.plan.code import digest
from tailrace.plan.problems import Problems
from tailrace.plan.reach import Reach
from tailrace.plan.signatures import Parameter
from tailrace.plan.step_options import StepOptions
from tailrace.profile import Execution, Profile
from tailrace.specs.callables import Callables, import_callables
from tailrace.specs.local.bash import run_bash
from tailrace.specs.local.context import LOGICAL_DATE, check_logical_date, context_of, exception_of
from tailrace.specs.local.job import Job
from tailrace.specs.local.python import FATAL, run_branch, run_python
from tailrace.specs.local.sensor import run_sensor
from tailrace.specs.model import Model, Settings, Task
from tailrace.specs.sections import CALLBACK_KEYS, TaskSettings
from tailrace.specs.templates import script_of
from tailrace.whereabouts import current

_STAND_INS: dict[str, Callable[[Job], Any]] = {
    "EmptyOperator": Job.done,
    "PythonOperator": run_python,
    "BranchPythonOperator": run_branch,
    "BashOperator": run_bash,
    "ExternalTaskSensor": run_sensor,
}
# Changing one of these does not put a finished task out of date.
_POLICY_KEYS = {*TaskSettings.__struct_fields__, "doc_md", "timeout", "poke_interval", "mode"}
_EXECUTION_OF = {"dagrun_timeout": "run_timeout_seconds", "max_active_tasks": "max_concurrency"}


def wire_spec(model: Model, profile: Profile) -> Blueprint:
    dag = model.dag
    problems = Problems(dag["dag_id"])
    for diagnostic in _beyond_us(model):
        problems.add(diagnostic)
    ValidationReport(dag["dag_id"], list(problems)).raise_for_errors()  # Before any code runs.
    wiring = _Wiring(model, import_callables(model, problems), profile.execution, problems)
    ValidationReport(dag["dag_id"], list(problems)).raise_for_errors()
    drafts = [wiring.draft(wiring.tasks[task_id]) for task_id in model.needs]
    return Blueprint(
        id=dag["dag_id"],
        drafts=drafts,
        version=model.metadata.get("version"),
        callbacks=wiring.hooks(dag),
        problems=list(problems),
        params=tuple(_params(model)),
        execution={ours: dag[key] for key, ours in _EXECUTION_OF.items() if key in dag},
        reference=str(model.path.absolute()),
    )


class _Wiring:
    def __init__(
        self, model: Model, callables: Callables, execution: Execution, problems: Problems
    ) -> None:
        self._model, self._callables = model, callables
        self._execution, self._problems = execution, problems
        self.tasks: dict[str | None, Task] = {task.id: task for task in model.root.tasks}
        self._fingerprints = {path: Reach(each).fingerprint for path, each in callables.items()}
        # Tasks share these, so that planning inspects each of them once.
        self._bodies = {name: self._body(stand_in) for name, stand_in in _STAND_INS.items()}
        self._callbacks = {path: self._callback(path) for path in callables}
        self._known_options: dict[str, dict[str, Any]] = {}

    def draft(self, task: Task) -> Draft:
        settings = task.settings.over(self._model.default_args)
        return Draft(
            id=task.id,
            kind="node",
            name=settings["operator"],
            source=task.source,
            options=self._options(settings),
            needs=tuple(self._model.needs[task.id]),
            function=self._bodies[settings["operator"]],
            fingerprint=self._fingerprint(task),
            retry=self._retry(settings),
            trigger=settings.get("trigger_rule", "all_success"),
            steers=True,
            tells_last_failure_only=True,
        )

    def hooks(self, settings: Settings) -> dict[str, Any]:
        hooks: dict[str, Any] = {}
        for reference in settings.references(*CALLBACK_KEYS):
            hook = reference.key.removesuffix("_callback")
            hooks.setdefault(hook, []).append(self._callbacks[reference.path])
        return hooks

    def _options(self, settings: Settings) -> dict[str, Any]:
        options = self.hooks(settings)
        if "execution_timeout" in settings:
            options["timeout_seconds"] = settings["execution_timeout"]
        key = repr([settings.get(name, ...) for name in (*CALLBACK_KEYS, "execution_timeout")])
        return self._known_options.setdefault(key, options)

    def _body(self, stand_in: Callable[[Job], Any]) -> Callable[[], Any]:
        def blocking() -> Any:
            return stand_in(Job(self._model, self.tasks[current().step_id], self._callables))

        async def awaitable() -> Any:
            return await blocking()

        return awaitable if inspect.iscoroutinefunction(stand_in) else blocking

    def _callback(self, path: str) -> Configured:
        def deliver(ours: CallbackContext) -> None:
            task = self.tasks.get(ours.step_id)
            context = context_of(self._model, task or self._deciding_task(ours))
            error = getattr(ours, "error", None)
            context["exception"] = error and exception_of(error)
            if task is None:
                context["reason"] = "task_failure" if error else "success"
            self._callables[path](context)

        deliver.__name__ = path.rpartition(".")[2]
        return Configured(deliver, policy="warn")

    def _deciding_task(self, ours: CallbackContext) -> Task:
        """The one that a callback of the DAG is told of: the first to fail, or else the last."""
        failed = ours.failed_steps if isinstance(ours, PipelineFailureContext) else ()
        return self.tasks[failed[0] if failed else next(reversed(self._model.needs))]

    def _retry(self, settings: Settings) -> Retry:
        """The profile has the part of Airflow's configuration: it gives what the spec does not."""
        retry = StepOptions(
            maximum_attempts=settings["retries"] + 1 if "retries" in settings else None,
            retry_delay_seconds=settings.get("retry_delay"),
        ).retry(self._execution)
        backoff = {True: 2.0, False: 1.0, None: retry.backoff}
        return replace(
            retry,
            delay_seconds=float(retry.delay_seconds),
            backoff=backoff[settings.get("retry_exponential_backoff")],
            max_delay_seconds=settings.get("max_retry_delay", retry.max_delay_seconds),
            unless=(*FATAL, "CannotStore"),
        )

    def _fingerprint(self, task: Task) -> str:
        work = {key: value for key, value in task.settings.items() if key not in _POLICY_KEYS}
        if "bash_command" in work:
            with self._problems.noted(Code.BAD_SPEC, source=task.settings.sources["bash_command"]):
                work["bash_command"] = script_of(work["bash_command"], self._model.path)
        references = task.settings.references(*task.operator.callables)
        code = [self._fingerprints[reference.path] for reference in references]
        return digest(sorted(work.items()), code, self._model.dag.get("params"))


def _params(model: Model) -> Iterator[Parameter]:
    """One that is passed must have the type of the value that the spec gives it."""
    for settings in (model.dag, *(task.settings for task in model.root.tasks)):
        for name, default in settings.get("params", {}).items():
            kind = type(default) if isinstance(default, bool | int | float | str) else Any
            yield Parameter(name=name, type=kind, default=None)
    yield Parameter(name=LOGICAL_DATE, default=None, check=check_logical_date)


def _beyond_us(model: Model) -> Iterator[Diagnostic]:
    """What only Airflow can do."""

    def found(code: Code, source: str, message: str, severity: Severity) -> Diagnostic:
        remedy = "To have that, deploy the spec with `tailrace compile airflow`."
        return Diagnostic(
            code=code, message=message, remedy=remedy, source=source, severity=severity
        )

    for task in model.root.tasks:
        settings = task.settings.over(model.default_args)
        if (operator := settings["operator"]) not in _STAND_INS:
            message = f"Task {task.id!r} uses {operator}, which only Airflow can run."
            yield found(Code.UNSUPPORTED, settings.sources["operator"], message, "error")
        if settings.get("depends_on_past"):
            message = "Only Airflow can keep to 'depends_on_past'."
            yield found(Code.UNSUPPORTED, settings.sources["depends_on_past"], message, "error")
        if settings.get("email"):
            message = "Only Airflow sends email, so none will be sent."
            yield found(Code.NOT_PORTABLE, settings.sources["email"], message, "warning")
    if source := model.dag.sources.get("sla_miss_callback"):
        message = "Only Airflow watches deadlines, so 'sla_miss_callback' will not be called."
        yield found(Code.NOT_PORTABLE, source, message, "warning")
