"""Finds what has spoilt finished steps since they ran, and what it is not safe to do again."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from tailrace.core import events as e
from tailrace.core.graph import Graph, Step
from tailrace.core.resume import Cause, DependsOn
from tailrace.core.state import State, Task
from tailrace.engine.assumptions import caveat_on_assuming
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.run import files_of
from tailrace.errors import RunRefused
from tailrace.plan.assets import Bound
from tailrace.plan.model import Plan, with_dependencies

LOST = "its checkpoint is missing or damaged"
_CHANGES = {
    "removed": "it is no longer in the pipeline",
    "changed": "its code, contracts or options have changed",
    "moved": "its place in the pipeline has changed",
}


class Decisions(NamedTuple):
    rerun: tuple[str, ...]
    assume_done: tuple[str, ...]


def damaged_steps(
    state: State, events: Sequence[e.Event], plan: Plan, assets: Bound, checkpoints: Checkpoints
) -> dict[str, str]:
    """Those of which only the world outside the plan can tell, each with the reason."""
    damaged = {}
    unclosed = [*_unclosed_resources(events, plan)]
    written = {step.location for step in assets.graph.steps if step.kind == "load"}
    for task in state.tasks.values():
        planned = plan.by_id.get(task.step_id)
        if state.status and _went_on_from_failure(state, task):
            damaged[task.step.id] = "a step before it, which had failed, is run again"
        # A task that has a result and never ran was inherited, and is not this run's to redo.
        if task.result is None or task.ran_as is None or planned is None:
            continue
        # A source that this run itself writes has no newer rows to offer.
        if task.step.location not in written and _source_has_changed(task, assets):
            damaged[planned.id] = "its source has changed"
        asked = planned.call.resources.values() if planned.call else ()
        for name, region in unclosed:
            if region in (None, planned.region) and name in with_dependencies(
                asked, plan.available
            ):
                damaged[planned.id] = f"the resource {name!r} failed to close after it"
        for file in files_of(task.result):
            if checkpoints.is_intact(file):
                checkpoints.trust(file)
            else:
                damaged[planned.id] = LOST
    return damaged


def withdrawn_assumptions(state: State, rerun: Collection[str]) -> dict[str, str]:
    """A step goes stale as a whole, so this is safe only if all that it began was assumed done."""
    begun = {(task.step_id, type(task.result)) for task in state.tasks.values() if task.attempt}
    return {
        step: "it was only assumed to be done"
        for step in rerun
        if {kind for step_id, kind in begun if step_id == step} == {e.StepAssumedDone}
    }


def in_words(stale: Mapping[str, Cause], damaged: Mapping[str, str]) -> dict[str, str]:
    """Why each step is stale. One that is so through another says what is wrong with that one."""

    def reason(step_id: str) -> str:
        match stale[step_id]:
            case DependsOn(origin):
                why = reason(origin)
                if why.startswith("its "):
                    return f"it depends on {origin!r}, whose {why.removeprefix('its ')}"
                return f"it depends on {origin!r}, which must run again since {why}"
            case "damaged":
                return damaged[step_id]
            case change:
                return _CHANGES[change]

    return {step_id: reason(step_id) for step_id in stale}


def refuse_unsafe(
    state: State,
    graph: Graph,
    stale: Mapping[str, str],
    decisions: Decisions,
    way_out: Callable[[], str],
    harmless: Collection[str] = (),
) -> None:
    """Unless the user has decided, nothing that may have had its effect is given another."""
    dangers = [it for it in _dangers(state, graph, stale, decisions) if it[1].id not in harmless]
    if not dangers:
        return
    steps = [step.id for _, step, _ in dangers]
    keepable = [step for _, step, may_assume in dangers if may_assume]
    # Of several, one that failed has left no work to keep.
    succeeded = {task.step_id for task in state.tasks.values() if task.result}
    keep = [step.id for step in keepable if step.id in succeeded] or [it.id for it in keepable]

    def command(kept: Sequence[str]) -> str:
        """With the decisions that were given, since the next resume needs those too."""
        rerun = [it for it in dict.fromkeys([*decisions.rerun, *steps]) if it not in kept]
        assumed = [*(it for it in decisions.assume_done if it not in steps), *kept]
        flags = [f"--assume-done {quote(it)}" for it in assumed]
        flags += [f"--rerun {quote(it)}" for it in rerun]
        return f"`tailrace resume {quote(state.run_id)} {' '.join(flags)}`"

    ways = [f"To run all of it again: {command([])}."]
    if keep:
        unrecorded = {it.step_id for it in state.tasks.values() if it.attempt and not it.result}
        caveats = "".join(caveat_on_assuming(graph, it) for it in keep if it in unrecorded)
        ways.append(f"To keep what it did: {command(keep)}.{caveats}")
    if any(step.within for step in keepable):
        ways.append("To keep the items that succeeded and run the others, give both.")
    faults = ";\n".join(fault for fault, _, _ in dangers)
    heading = f"Run {state.run_id!r} cannot be resumed: {faults}. Check what it did."
    raise RunRefused("\n".join([heading, *ways, way_out()]))


def _dangers(
    state: State, graph: Graph, stale: Mapping[str, str], decisions: Decisions
) -> Iterator[tuple[str, Step, bool]]:
    """Each fault, its step, and whether that step's earlier work could stand."""
    begun = {task.step.id: task.step for task in state.tasks.values() if task.attempt}
    appended = {task.step.id for task in state.tasks.values() if _appended_rejects(state, task)}
    gone = [step for step in begun.values() if step.id not in graph.by_id and _has_effect(step)]
    for step in graph.steps:
        is_rerun = step.id in decisions.rerun
        has_new_items = _has_new_items(graph, step, stale)
        if step.id in decisions.assume_done and step.id in begun and has_new_items:
            yield f"the items of step {step.id!r} may no longer be the same", step, False
        elif is_rerun or step.id in decisions.assume_done:
            continue
        elif step.id in stale and step.id in begun and (_has_effect(step) or step.id in appended):
            fault = (
                f"step {step.id!r} is out of date, because {stale[step.id]}, and running it again "
                "could repeat its effects"
            )
            yield fault, step, step.kind in ("node", "load") and not has_new_items
        elif gone and _has_effect(step) and step.id not in state.graph.by_id:
            fault = (
                f"step {gone[0].id!r} had begun and is gone, and step {step.id!r} is new. If it "
                "was renamed, its effects would be repeated, so give it its old name back"
            )
            yield fault, step, False


def _has_effect(step: Step) -> bool:
    return step.appends or not step.idempotent


def _appended_rejects(state: State, task: Task) -> bool:
    bindings = {*(each.binding for each in task.granted), *(each for _, each in task.quarantined)}
    assets = (state.graph.quarantines.get(binding or "") for binding in bindings)
    return any(asset and asset.appends for asset in assets)


def _has_new_items(graph: Graph, step: Step, stale: Mapping[str, str]) -> bool:
    while step.within is not None:
        step = graph.by_id[step.within]
        if any(need in stale for need in step.needs):
            return True
    return False


def _source_has_changed(task: Task, assets: Bound) -> bool:
    source = assets.sources.get(task.step.asset or "")
    if not (source and task.result and task.result.source_version):
        return False
    try:
        return source.version() not in (None, task.result.source_version)
    except Exception:  # One that is gone has no newer rows to offer.
        return False


def _went_on_from_failure(state: State, task: Task) -> bool:
    """Whether its trigger let it end well after a failure, which a resume may yet undo."""
    upstream = (state.tasks[need, task.item] for need in task.step.needs)
    return bool(task.step.trigger) and task.fine and not all(each.fine for each in upstream)


def _unclosed_resources(events: Sequence[e.Event], plan: Plan) -> Iterator[tuple[str, str | None]]:
    """Those that several steps shared and that may not have committed, each with its region."""
    for event in reversed(events):
        if type(event) is e.RunResumed and not event.cancel:
            return
        for error in event.errors if type(event) is e.TeardownFinished else ():
            binding = plan.available.get(error.resource or "")
            closer = plan.by_id.get(event.step_id)
            if binding and closer is plan.pipeline:
                yield binding.name, None
            elif binding and closer and closer.region and binding.scope == "region":
                yield binding.name, closer.region
