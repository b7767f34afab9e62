"""What the child runs of one run learn from each other, through the log that they share."""

from collections.abc import Iterator

from msgspec.structs import replace

from tailrace.core.events import Outcome
from tailrace.core.graph import Graph, Step
from tailrace.core.parts import outcome_of
from tailrace.core.records import ErrorInfo, Part
from tailrace.core.replay import replay
from tailrace.core.state import State, key_of
from tailrace.engine.checkpoints import Checkpoints
from tailrace.errors import RunRefused
from tailrace.log import Log

UNFINISHED = ErrorInfo(
    type="Crashed",
    message="The orchestrator gave up on its task, or never started it.",
    category="crashed",
)


def inheritance(log: Log, part: Part, graph: Graph) -> tuple[Outcome, ...]:
    """What the parts before this one came to. `graph` is the part's own."""
    if part.role == "first":
        return ()
    return tuple((_for_last if part.role == "last" else _for_step)(log, part, graph))


def _for_step(log: Log, part: Part, graph: Graph) -> Iterator[Outcome]:
    for step in graph.bodies[None]:
        if step.id == part.step:
            continue
        state = _finished(log, Part(part.parent, "step", step.id))
        if state is None:
            fault = "has not finished in this log. Check that all workers share the state location"
        elif state.graph.by_id[step.id].fingerprint != step.fingerprint:
            fault = "has changed since it ran. Start a new run"
        else:
            yield from (each for each in _outcomes(state, step) if each.step_id in graph.by_id)
            continue
        raise RunRefused(
            f"Step {part.step!r} of run {part.parent!r} comes after {step.id!r}, which {fault}."
        )


def _for_last(log: Log, part: Part, graph: Graph) -> Iterator[Outcome]:
    first = _finished(log, Part(part.parent, "first"))
    if first is None:
        yield Outcome(step_id=None, status="failed", error=UNFINISHED)
        return
    yield outcome_of(first.root)
    if first.status != "succeeded":
        return
    fine: set[str] = set()
    for step in graph.bodies[None]:
        if not fine.issuperset(step.needs):
            continue  # The rules skip it, as they would have in one process.
        state = _finished(log, Part(part.parent, "step", step.id))
        if state is None:
            yield Outcome(step_id=step.id, status="failed", error=UNFINISHED)
            continue
        yield from (each for each in _outcomes(state, step) if each.step_id in graph.by_id)
        if state.status == "succeeded":
            fine.add(step.id)


def _finished(log: Log, part: Part) -> State | None:
    record = log.find(part.run_id)
    if record is None or record.finished_at is None or record.remains is not None:
        return None
    state = replay(log.read(part.run_id))
    return state if state.status else None


def _outcomes(state: State, step: Step) -> Iterator[Outcome]:
    """Of the step that a part owns, and of the tasks within it."""
    for task in state.tasks.values():
        holder = task
        while holder.parent is not None and holder.parent is not state.root:
            holder = holder.parent
        if holder.step_id != step.id or task.status is None:
            continue
        outcome = outcome_of(task)
        if task is holder and task.fine and state.status != "succeeded":
            # A resource that did not close may not have committed the step's work.
            outcome = replace(outcome, status="failed", result=None, error=state.root.error)
        yield outcome


def checkpoints_of_siblings(state: State, own: Checkpoints) -> Iterator[Checkpoints]:
    for step in state.graph.bodies[None]:
        run_id = Part(state.whole_id, "step", step.id).run_id
        yield Checkpoints(own.state_folder, key_of(state.graph.pipeline.id, run_id), own.bucket)


def is_awaited(log: Log, state: State) -> bool:
    """Whether a run is a part whose results later parts may still ask for."""
    part = state.started.part
    if part is None or part.role == "last":
        return False
    last = log.find(Part(part.parent, "last").run_id)
    return last is None or not (last.status == "succeeded" or last.remains is not None)
