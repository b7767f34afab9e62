"""ExternalTaskSensor, which looks in our own log for a run with the right logical date."""

from datetime import datetime, timedelta
from functools import partial
from threading import Event
from time import monotonic

from tailrace.core.events import RunStarted
from tailrace.core.records import Remains
from tailrace.core.replay import replay
from tailrace.core.state import State
from tailrace.engine import values
from tailrace.engine.run import RUNNING
from tailrace.errors import PermanentError, suggest
from tailrace.log import RunRecord
from tailrace.plan.step_options import listed
from tailrace.specs.local.context import LOGICAL_DATE, call_with, in_utc, logical_date_of
from tailrace.specs.local.job import Job, Value, interruptibly

# Airflow's defaults.
TIMEOUT_SECONDS = 7 * 24 * 3600
POKE_SECONDS = 60

_RUN_IT_FIRST = (
    f"Run it with the same state folder and that --param {LOGICAL_DATE}, then resume this run."
)
_ENDS: dict[str | None, str] = {"succeeded": "success", "failed": "failed", "cancelled": "failed"}


class AirflowSensorTimeout(TimeoutError):
    """It has Airflow's name, since callbacks may look for that, and is never retried."""


class ExternalTaskFailed(Exception):
    pass


async def run_sensor(job: Job) -> Value:
    return await interruptibly(partial(_wait, job))


def _wait(job: Job, stop: Event) -> Value:
    settings, dates = job.settings, _dates(job)
    external = _External(job.rendered("external_dag_id"), job.rendered("external_task_id"))
    what = f"{external} for {', '.join(each.isoformat() for each in dates)}"
    seconds = settings.get("timeout", TIMEOUT_SECONDS)
    deadline = monotonic() + seconds
    job.say(f"{what} has {seconds:g} seconds to be ready.")
    while True:
        states = {external.state_at(each) for each in dates}
        if failed := states.intersection(settings.get("failed_states", ())):
            return _give_up(job, ExternalTaskFailed, f"{what} ended as {failed.pop()}.")
        if states.issubset(settings.get("allowed_states") or ["success"]):
            return job.done()
        if (remaining := deadline - monotonic()) <= 0:
            fault = f"{what} was not ready after {seconds:g} seconds."
            return _give_up(job, AirflowSensorTimeout, fault, _RUN_IT_FIRST)
        if stop.wait(min(settings.get("poke_interval", POKE_SECONDS), remaining)):
            raise InterruptedError


def _give_up(job: Job, kind: type[Exception], fault: str, remedy: str = "") -> Value:
    if not job.settings.get("soft_fail"):
        raise kind(f"{fault} {remedy}".rstrip())
    job.say(f"{fault} With soft_fail, that is a skip.")
    return job.skipped()


def _dates(job: Job) -> list[datetime]:
    own = job.context[LOGICAL_DATE]
    if "execution_date_fn" not in job.settings:
        return [in_utc(own) - timedelta(seconds=job.settings.get("execution_delta", 0))]
    chosen = listed(call_with(job.callable("execution_date_fn"), [own], job.context))
    if not chosen or not all(isinstance(each, datetime) for each in chosen):
        raise PermanentError(
            f"{job.settings['execution_date_fn']} must return a datetime, or a list of them."
        )
    return [in_utc(each) for each in chosen]


class _External:
    def __init__(self, pipeline_id: str, step_id: str | None) -> None:
        self._pipeline_id, self._step_id = pipeline_id, step_id
        self._run = RUNNING.get()
        self._dates: dict[str, datetime | None] = {}  # By run, so that a poke reads only new ones.

    def __str__(self) -> str:
        dag = f"DAG {self._pipeline_id!r}"
        return f"Task {self._step_id!r} of {dag}" if self._step_id else dag

    def state_at(self, moment: datetime) -> str | None:
        """How it ended in the newest run for a date. None if it has not."""
        for record in self._run.log.runs(pipeline_id=self._pipeline_id):
            if record.run_id not in self._dates:
                self._dates[record.run_id] = self._date_of(record)
            if self._dates[record.run_id] != moment:
                continue
            if self._step_id is None:
                return _ENDS.get(record.status)
            if record.remains is not None:  # Of its steps, a pruned run tells only by its success.
                return "success" if record.status == "succeeded" else None
            return self._state_of_step(replay(self._run.log.read(record.run_id)), self._step_id)
        return None

    def _date_of(self, record: RunRecord) -> datetime | None:
        if record.remains is not None:
            stored = Remains.decode(record.remains).params
        else:
            started = next(iter(self._run.log.read(record.run_id)), None)
            if not isinstance(started, RunStarted) or (
                started.part and started.part.role != "last"
            ):
                return None
            stored = started.params
        given = values.load(stored.get(LOGICAL_DATE, "null"), self._run.checkpoints.state_folder)
        try:
            return logical_date_of({LOGICAL_DATE: given}, record.started_at)
        except (ValueError, OverflowError):  # A pipeline may mean anything by that param.
            return None

    def _state_of_step(self, state: State, step_id: str) -> str | None:
        if step_id not in state.graph.by_id:
            hint = suggest(step_id, state.graph.by_id)
            raise PermanentError(f"{self._pipeline_id} has no task {step_id!r}. {hint}")
        task = state.tasks.get((step_id, ()))
        if task is None or task.phase != "done":
            return None
        if task.status == "skipped":
            return "skipped" if task.fine else "upstream_failed"
        return _ENDS[task.status]
