"""How a step stands, for the summary and the report alike."""

from collections.abc import Iterable

from tailrace.core.events import Event, RunResumed, RunStarted, WaitStarted
from tailrace.core.state import Item, State, Task

_OPENINGS = (RunStarted, RunResumed)


def status_of(task: Task, run_status: str) -> str:
    """`run_status` is the log's, which alone knows whether an unfinished run still has an owner."""
    if task.skip == ("needs_decision", None):
        return "undecided"
    if task.status:
        return task.status
    if task.phase == "begin" and not (task.attempt or task.command or task.body):
        return "pending"
    if run_status != "running":
        return "interrupted" if run_status == "interrupted" else "unfinished"
    return "waiting" if type(task.command) is WaitStarted else "running"


def openings(events: Iterable[Event]) -> list[RunStarted | RunResumed]:
    return [event for event in events if isinstance(event, _OPENINGS)]


def inherited(events: Iterable[Event]) -> set[tuple[str | None, Item]]:
    """The steps whose outcomes a child run has only taken over from other parts of the run."""
    outcomes = (outcome for opening in openings(events) for outcome in opening.inherited)
    return {(outcome.step_id, outcome.item) for outcome in outcomes if outcome.step_id}


def homes_of_rejects(state: State, step_id: str, port: str) -> list[str]:
    """Where an output's rejects have been written, by a quarantine or by loads."""
    graph, task = state.graph, state.tasks.get((step_id, ()))
    quarantines = [asset for name, asset in task.quarantined if name == port] if task else []
    assets = graph.by_id[step_id].rejects_to.get(port, ())
    loads = (it.step for it in state.tasks.values() if it.step.kind == "load" and it.result)
    places = [
        *(graph.quarantines[asset].location for asset in quarantines if asset in graph.quarantines),
        *(load.location for load in loads if load.asset in assets),
    ]
    return [*dict.fromkeys(filter(None, places))]
