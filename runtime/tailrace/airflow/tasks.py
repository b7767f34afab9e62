"""The body of a task: runs a child run, and tells Airflow how it went."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace import loading
from tailrace.airflow.deployment import Deployment, on_airflow, shape_of
from tailrace.core.events import RunResumed, RunStarted
from tailrace.core.records import Part
from tailrace.diagnostics import ValidationError
from tailrace.engine.findings import failed_tasks
from tailrace.engine.observers import Observer
from tailrace.engine.request import NO_INPUT
from tailrace.engine.result import RunFailed, RunResult
from tailrace.engine.runtime import Runtime
from tailrace.errors import ConfigurationError
from tailrace.log import Log
from tailrace.profile import Profile

# Airflow raises a task's `max_tries` when someone clears it, and not when it retries it.
_ROUND = "airflow.max_tries"


class _NoteRound(Observer):
    def __init__(self, max_tries: int) -> None:
        self.round = str(max_tries)

    def metadata(self) -> dict[str, str]:
        return {_ROUND: self.round}


def run_task(deployment: Deployment, part: Part, context: Mapping[str, Any]) -> None:
    """An AirflowFailException is final. After any other error, Airflow's retry resumes the part."""
    from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

    try:
        result = _run_part(deployment, part, context)
    except (ConfigurationError, ValidationError) as error:
        raise AirflowFailException(str(error)) from None
    if not result.success:
        raise AirflowFailException(
            "\n\n".join([str(RunFailed(result)), *_inherited_failures(result)])
        )
    for diagnostic in result.diagnostics:
        print(diagnostic)
    if part.step and result.state and result.state.tasks[part.step, ()].status == "skipped":
        raise AirflowSkipException(f"Step {part.step!r} is in a branch that was not taken.")


def _run_part(deployment: Deployment, part: Part, context: Mapping[str, Any]) -> RunResult[Any]:
    target: Any = loading.load_target(deployment.target)
    profile = loading.load_profile(deployment.profile) if deployment.profile else Profile()
    note = _NoteRound(context["ti"].max_tries)
    with Runtime(on_airflow(profile, deployment.state), observers=[note]) as runtime:
        plan = runtime.plan(target)
        if shape_of(plan) != deployment.shape:
            raise ConfigurationError(
                f"The steps of {deployment.target} are not those that this DAG file was written "
                "for. Run `tailrace compile airflow` again, and start a new run."
            )
        if _has_failed_in(note.round, part, runtime.log):
            return runtime.replay(part.run_id)
        params = {**context.get("compiled_params", {}), **(context["dag_run"].conf or {})}
        value = NO_INPUT if "input" in plan.params else params.pop("input", NO_INPUT)
        return runtime.run(target, value, part=part, params=params, raise_on_failure=False)


def _inherited_failures(result: RunResult[Any]) -> Iterator[str]:
    for task in failed_tasks(result.state) if result.state else ():
        if task.ran_as is None and task.error:
            yield f"Step {task.step_id!r} failed in its own task: {task.error}"


def _has_failed_in(round: str, part: Part, log: Log) -> bool:
    """Whether its worker died before it could tell Airflow so. A resume would try it afresh."""
    record = log.find(part.run_id)
    if record is None or record.status != "failed":
        return False
    openings = [each for each in log.read(part.run_id) if isinstance(each, RunStarted | RunResumed)]
    return bool(openings) and openings[-1].metadata.get(_ROUND) == round
