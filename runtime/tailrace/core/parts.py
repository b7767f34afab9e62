"""Child runs: one run, cut into parts that an orchestrator can give to different workers.

The first part calls the pipeline's opening hooks, each step has a part of its own, and the last
calls the closing hooks. A part is a run like any other, of a graph in which the steps that it does
not own are done from the start. Its steps' and callbacks' events bear the ids of the whole run.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tailrace.core.events import Outcome
from tailrace.core.graph import Graph, Half, Many, Port, Ref, Step
from tailrace.core.hooks import HOOKS
from tailrace.core.phases import spoil
from tailrace.core.records import Part
from tailrace.core.state import State, Task, key_of


def graph_of(part: Part, whole: Graph) -> Graph:
    pipeline, opening = whole.pipeline, HOOKS["pipeline"].before
    hooks = {
        hook: callbacks
        for hook, callbacks in pipeline.hooks.items()
        if part.role == ("first" if hook in opening else "last")
    }
    if part.role == "last":
        return replace(whole, pipeline=replace(pipeline, hooks=hooks))
    kept = _involved(whole, whole.by_id[part.step]) if part.step else set()
    steps = tuple(
        replace(step, needs=tuple(need for need in step.needs if need in kept))
        for step in whole.steps
        if step.id in kept
    )
    return replace(whole, pipeline=replace(pipeline, hooks=hooks, results=()), steps=steps)


def _involved(graph: Graph, own: Step) -> set[str]:
    """A step, those it waits for, and those that the values it takes are put together from."""
    involved = {own.id, *own.needs}
    pending, followed = [own], set[str]()
    while pending:
        step = pending.pop()
        body = graph.bodies.get(step.id, [])
        refs = step.inputs if step is own or body else ()
        # A branch's value comes from its arms, which are still to run when the branch itself does.
        refs += step.results if step is not own else ()
        for step_id in (*_steps_in(refs), *(inner.id for inner in body)):
            if step_id not in followed:
                followed.add(step_id)
                pending.append(graph.by_id[step_id])
    return involved | followed


def _steps_in(refs: Iterable[Ref]) -> Iterator[str]:
    for ref in refs:
        if type(ref) is Port:
            yield ref.step
        elif type(ref) is Many:
            yield from _steps_in(ref.parts)
        elif type(ref) is Half:
            yield from _steps_in([ref.pair])


def outcome_of(task: Task) -> Outcome:
    assert task.status is not None
    return Outcome(
        step_id=task.step_id,
        item=task.item,
        status=task.status,
        skip=task.skip,
        attempt=task.attempt,
        started_at=task.started_at,
        result=task.result,
        error=task.error,
        quarantined=task.quarantined,
    )


def inherit(state: State, outcomes: Iterable[Outcome]) -> None:
    """Take over what other parts came to."""
    for outcome in outcomes:
        step_id, item = outcome.step_id, outcome.item
        if step_id is None:
            state.root.started_at = outcome.started_at
            if outcome.error:
                spoil(state, state.root, outcome.error)
            continue
        state.tasks[step_id, item] = Task(
            state.graph.by_id[step_id],
            step_id,
            item,
            key_of(state.graph.pipeline.id, state.whole_id, step_id, item),
            phase="done",
            status=outcome.status,
            skip=outcome.skip,
            attempt=outcome.attempt,
            started_at=outcome.started_at,
            result=outcome.result,
            error=outcome.error,
            quarantined=outcome.quarantined,
        )
