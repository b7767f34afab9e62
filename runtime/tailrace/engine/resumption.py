"""Decides whether an id that is run again resumes, is answered from the log, or is refused."""

from collections.abc import Mapping, Sequence
from shlex import quote
from typing import Any

from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.graph import Graph, Step
from tailrace.core.records import Remains
from tailrace.core.replay import replay
from tailrace.core.resume import stale_steps
from tailrace.core.state import State
from tailrace.engine.admission import Admission
from tailrace.engine.identity import destination_of, identity_of
from tailrace.engine.request import NO_INPUT
from tailrace.engine.run import Run
from tailrace.engine.staleness import LOST, Decisions, damaged_steps, refuse_unsafe
from tailrace.errors import RunRefused
from tailrace.log import RunRecord
from tailrace.plan.assets import Bound


def readmit(
    admission: Admission, record: RunRecord, value: Any, cancel: str | None
) -> Run | Remains:
    run_id, pipeline_id = admission.run_id, admission.plan.id
    if record.pipeline_id == f"{pipeline_id}.stream":
        raise RunRefused(
            f"Run {run_id!r} is the query of a stream, which is not resumed. Start the stream "
            "again, with `tailrace stream`, and it goes on from where it was."
        )
    if record.pipeline_id != pipeline_id:
        raise RunRefused(
            f"Run {run_id!r} belongs to the pipeline {record.pipeline_id!r}, not {pipeline_id!r}. "
            "Use another run id. A flow keeps its identity through added and removed steps only "
            "if it is .named()."
        )
    if record.remains is not None:
        return _recall(admission, Remains.decode(record.remains), value)
    return _resume(admission, admission.log.read(run_id), value, cancel)


def _recall(admission: Admission, remains: Remains, value: Any) -> Remains:
    _refuse_other_work(admission, remains.identity, remains.params, value)
    if remains.status != "succeeded":
        raise RunRefused(
            f"Run {admission.run_id!r} {remains.status} and has been pruned, so it cannot be "
            "resumed. Use another run id."
        )
    return remains


def _resume(admission: Admission, events: list[e.Event], value: Any, cancel: str | None) -> Run:
    state = replay(events)
    started = state.started
    admission.part = started.part
    admission.checkpoints.may_exist = True
    identity = identity_of(started.value, started.params, state.graph)
    unwritten = _unwritten_loads(state, events) if admission.is_picked else set()
    for step_id in unwritten:  # Or a mistyped destination could never be corrected.
        identity.pop(destination_of(step_id), None)
    assets = _refuse_other_work(admission, identity, started.params, value)
    if state.status == "succeeded":
        return admission.run(assets, state, events, None)
    if not all(map(admission.checkpoints.is_intact, started.files)):
        raise RunRefused(
            f"The stored input of run {admission.run_id!r} is missing or damaged. Run the same id "
            "again from Python, with that input."
        )
    inherited = admission.inheritance(assets)
    damaged = damaged_steps(state, events, admission.plan, assets, admission.checkpoints)
    holds = admission.hold(started.params)
    rerun, assume_done = decisions = Decisions(admission.rerun, admission.assume_done)
    kept = {step for step in assume_done if damaged.get(step) != LOST}
    if holds:
        holds.recover(state, admission.checkpoints, damaged, rerun)
        kept -= holds.regained
    stale = stale_steps(state, assets.graph, damaged, kept)
    if cancel:
        # Only a real resume may discard work, since only that asks before it repeats an effect.
        graph = _with_hooks_of(assets.graph, state.graph)
        changes: dict[str, Any] = {"cancel": cancel, "outdated": bool(stale)}
        holds = None if stale else holds
    else:
        # A load that was given no rows has no effect to repeat.
        empty = [it for it in unwritten if (task := state.tasks.get((it, ()))) and task.result]
        refuse_unsafe(state, assets.graph, stale, decisions, lambda: _way_out(admission), empty)
        if holds:
            holds.limit_rereading(state, events, admission.checkpoints, stale, assume_done)
        graph = assets.graph
        changes = {"stale": stale, "rerun": rerun, "assume_done": assume_done}
    resumed = stamps.run_resumed(
        state,
        admission.at,
        graph=None if graph == state.graph else graph,
        inherited=inherited,
        **changes,
        **admission.circumstances(),
    )
    return admission.run(assets, state, events, resumed, holds)


def _with_hooks_of(today: Graph, recorded: Graph) -> Graph:
    """The steps as they were, with the callbacks that there are to call."""

    def hooked(step: Step, current: Step | None) -> Step:
        if current is None or (current.needs, current.inputs) != (step.needs, step.inputs):
            return replace(step, hooks={}, tears_down=False)
        return replace(step, hooks=current.hooks, tears_down=current.tears_down)

    steps = tuple(hooked(step, today.by_id.get(step.id)) for step in recorded.steps)
    return replace(recorded, pipeline=hooked(recorded.pipeline, today.pipeline), steps=steps)


def _refuse_other_work(
    admission: Admission, recorded: Mapping[str, str], recorded_params: dict[str, str], value: Any
) -> Bound:
    """An input or params that are left out count as the recorded ones."""
    params = recorded_params if admission.given_params is None else admission.given_params
    assets = admission.bind(params)
    stored = None if value is NO_INPUT else admission.store(value)[0]
    for what, given in identity_of(stored, params, assets.graph).items():
        if recorded.get(what, given) != given:
            change = f" ({recorded[what]}, not {given})" if what.startswith("dest") else ""
            raise RunRefused(
                f"Run {admission.run_id!r} was started with a different {what}{change}. Give the "
                f"same one to resume it. {_way_out(admission)}"
            )
    return assets


def _way_out(admission: Admission) -> str:
    """How to go on without this run."""
    from tailrace.incremental.holds import is_needed
    from tailrace.incremental.marks import list_cursors

    log, run_id, pipeline_id = admission.log, admission.run_id, admission.plan.id
    cursors = list_cursors(log, pipeline_id) if admission.plan.cursors else ()
    held = [it.name for it in cursors if it.held_by == run_id]
    if held and (admission.is_picked or is_needed(log, log.read(run_id))):
        resets = (f"`tailrace cursors {quote(pipeline_id)} --reset {quote(it)}`" for it in held)
        return (
            "It holds a cursor, so no other run can take its place. To give it up, and have the "
            f"next run read everything again: {' and '.join(resets)}."
        )
    return "Or give the backfill a new name." if admission.is_picked else "Or use another run id."


def _unwritten_loads(state: State, events: Sequence[e.Event]) -> set[str]:
    """Those of an unfinished run that have never succeeded, or only with no rows."""
    if state.status == "succeeded":
        return set()
    successes = (event for event in events if isinstance(event, e.AttemptSucceeded))
    written = {event.step_id for event in successes if event.written != 0}
    return {step.id for step in state.graph.steps if step.kind == "load" and step.id not in written}
