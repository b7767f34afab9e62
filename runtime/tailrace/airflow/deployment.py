"""Runs one part of a pipeline inside an Airflow task. Parsing a DAG file imports little else."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tailrace.core.records import Part

if TYPE_CHECKING:
    from tailrace.plan.model import Plan
    from tailrace.profile import Profile


@dataclass(frozen=True, kw_only=True)
class Deployment:
    target: str  # As MODULE:NAME.
    profile: str  # Likewise, or a file, or empty for the default profile.
    state: str | None  # None if the log and the checkpoints are both elsewhere.
    shape: str  # Tells whether the steps are still those that the DAG file has tasks for.

    def first(self, **context: Any) -> None:
        self._run(Part(_parent_id(context), "first"), context)

    def step(self, step_id: str) -> Callable[..., None]:
        def run_step(**context: Any) -> None:
            self._run(Part(_parent_id(context), "step", step_id), context)

        return run_step

    def last(self, **context: Any) -> None:
        self._run(Part(_parent_id(context), "last"), context)

    def _run(self, part: Part, context: Mapping[str, Any]) -> None:
        from tailrace.airflow.tasks import run_task

        run_task(self, part, context)


def _parent_id(context: Mapping[str, Any]) -> str:
    """Airflow's run ids are unique only within a DAG."""
    return f"{context['dag'].dag_id}/{context['run_id']}"


def on_airflow(profile: Profile, state: str | None) -> Profile:
    placed = profile.replace(orchestrator="airflow")
    placed.original = profile.original or profile
    return placed.stored_in(state)


def shape_of(plan: Plan) -> str:
    from tailrace.plan.code import digest

    return digest(plan.id, [(step.id, step.needs) for step in plan.graph.bodies[None]])
