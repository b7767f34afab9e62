"""Decides whether an id that is run again resumes, is answered from the log, or is refused."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from shlex import quote
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.graph import Callback, Graph, Step
from tailrace.core.parts import graph_of
from tailrace.core.records import Remains
from tailrace.core.replay import replay
from tailrace.core.resume import stale_steps
from tailrace.core.state import State
from tailrace.engine.admission import Admission
from tailrace.engine.identity import destination_of, identity_of
from tailrace.engine.request import NO_INPUT
from tailrace.engine.run import Run
from tailrace.engine.staleness import (
    LOST,
    Decisions,
    damaged_steps,
    in_words,
    refuse_unsafe,
    withdrawn_assumptions,
)
from tailrace.errors import ConfigurationError, RunRefused
from tailrace.log import RunRecord
from tailrace.plan.assets import Bound

if TYPE_CHECKING:
    from tailrace.incremental.holds import Holds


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
    state = replay(events := admission.log.read(run_id))
    admission.part = state.started.part
    admission.checkpoints.may_exist = True
    if cancel and state.status != "succeeded":
        return _cancel(admission, state, events, cancel)
    return _resume(admission, state, events, value)


def _recall(admission: Admission, remains: Remains, value: Any) -> Remains:
    _refuse_other_work(admission, remains.identity, remains.params, value)
    if remains.status != "succeeded":
        raise RunRefused(
            f"Run {admission.run_id!r} {remains.status} and has been pruned, so it cannot be "
            "resumed. Use another run id."
        )
    return remains


class _Review(NamedTuple):
    """A run's recorded work, held against the code and the world as they are today."""

    inherited: tuple[e.Outcome, ...]
    stale: dict[str, str]
    holds: "Holds | None"


def _resume(admission: Admission, state: State, events: list[e.Event], value: Any) -> Run:
    unwritten = _unwritten_loads(state, events) if admission.is_picked else set()
    assets = _same_work(admission, state, value, unwritten)
    if state.status == "succeeded":
        run = admission.run(assets, state, events, None)
        run.unheeded = admission.rerun
        return run
    inherited, stale, holds = _review(admission, assets, state, events)
    rerun, assume_done = decisions = Decisions(admission.rerun, admission.assume_done)
    # A load that was given no rows has no effect to repeat.
    empty = [it for it in unwritten if (task := state.tasks.get((it, ()))) and task.result]
    refuse_unsafe(state, assets.graph, stale, decisions, lambda: _way_out(admission), empty)
    if holds:
        holds.limit_rereading(state, events, admission.checkpoints, stale, assume_done)
    resumed = stamps.run_resumed(
        state,
        admission.at,
        graph=None if assets.graph == state.graph else assets.graph,
        stale=stale,
        rerun=rerun,
        assume_done=assume_done,
        inherited=inherited,
        **admission.circumstances(),
    )
    return admission.run(assets, state, events, resumed, holds)


def _cancel(admission: Admission, state: State, events: list[e.Event], cause: str) -> Run:
    """Only a real resume may discard work, since only that asks before it repeats an effect."""
    assets, current = Bound(admission.plan.graph, {}, {}), None
    with suppress(RunRefused, ConfigurationError):  # What bars a resume is no bar to a cancel.
        assets = _same_work(admission, state, NO_INPUT)
        review = _review(admission, assets, state, events)
        has_lost_cursor = review.holds and review.holds.regained
        if not (review.stale or has_lost_cursor) and _shape(assets.graph) == _shape(state.graph):
            current = review
    today = admission.plan.graph
    if part := admission.part:  # It has only its share of the pipeline's hooks.
        today = replace(today, pipeline=graph_of(replace(part, step=None), today).pipeline)
    graph = _with_hooks_of(today, state.graph)
    resumed = stamps.run_resumed(
        state,
        admission.at,
        graph=None if graph == state.graph else graph,
        cancel=cause,
        outdated=current is None,
        inherited=current.inherited if current else (),
        **admission.circumstances(),
    )
    return admission.run(assets, state, events, resumed, current.holds if current else None)


def _review(admission: Admission, assets: Bound, state: State, events: list[e.Event]) -> _Review:
    if not all(map(admission.checkpoints.is_intact, state.started.files)):
        raise RunRefused(
            f"The stored input of run {admission.run_id!r} is missing or damaged. Run the same id "
            "again from Python, with that input."
        )
    inherited = admission.inheritance(assets)
    damaged = damaged_steps(state, events, admission.plan, assets, admission.checkpoints)
    damaged = withdrawn_assumptions(state, admission.rerun) | damaged
    holds = admission.hold(state.started.params)
    kept = {step for step in admission.assume_done if damaged.get(step) != LOST}
    if holds:
        holds.recover(state, admission.checkpoints, damaged, admission.rerun)
        kept -= holds.regained
    stale = in_words(stale_steps(state, assets.graph, damaged, kept), damaged)
    return _Review(inherited, stale, holds)


def _shape(graph: Graph) -> object:
    return graph.by_id.keys(), graph.pipeline.results


def _with_hooks_of(today: Graph, recorded: Graph) -> Graph:
    """The steps as they were, with the callbacks that there are to call."""

    def can_call(callback: Callback, step: Step) -> bool:
        """Not if it tells of rejects that the step, as it was, did not take."""
        if callback.rejects is None:
            return True
        producer, port = callback.rejects
        return producer in step.needs and port in recorded.by_id[producer].rejects_to

    def hooked(step: Step, current: Step | None) -> Step:
        if current is None or current.kind != step.kind:
            return replace(step, hooks={}, tears_down=False)
        hooks = {k: v for k, v in current.hooks.items() if all(can_call(it, step) for it in v)}
        return replace(step, hooks=hooks, tears_down=current.tears_down)

    steps = tuple(hooked(step, today.by_id.get(step.id)) for step in recorded.steps)
    return replace(recorded, pipeline=hooked(recorded.pipeline, today.pipeline), steps=steps)


def _same_work(
    admission: Admission, state: State, value: Any, unwritten: Collection[str] = ()
) -> Bound:
    started = state.started
    identity = identity_of(started.value, started.params, state.graph)
    for step_id in unwritten:  # Or a mistyped destination could never be corrected.
        identity.pop(destination_of(step_id), None)
    return _refuse_other_work(admission, identity, started.params, value)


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
