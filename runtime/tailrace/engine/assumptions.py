"""A step that is assumed done has the value None. This says where that goes."""

from collections.abc import Iterable

from tailrace.core.graph import Given, Graph, Half, Many, Port, Step
from tailrace.core.state import Task
from tailrace.diagnostics import label


def caveat_on_assuming(graph: Graph, step_id: str) -> str:
    """A sentence to add to an offer of --assume-done, if another step takes the value."""
    for step in graph.steps:
        if step_id in _givers(graph, step):
            return f" A value that was not recorded is then None, and step {step.id!r} takes it."
    return ""


def assumed_input(graph: Graph, task: Task, assumed: Iterable[Task]) -> str | None:
    """The label of a task that was assumed done, and whose None went into this one."""
    givers = _givers(graph, task.step)
    for other in assumed:
        if other.step_id in givers:
            shared = len(task.item) if other.step.within == task.step.within else 0
            if other.item[:shared] == task.item[:shared]:
                return label(other.step.id, other.item)
    return None


def _givers(graph: Graph, step: Step) -> set[str]:
    """The steps of whose values its input is put together."""
    found: set[str] = set()
    pending = [*step.inputs]
    if step.within and Given() in pending:
        pending += graph.by_id[step.within].inputs
    while pending:
        match pending.pop():
            case Port(step=giver) if giver not in found and giver in graph.by_id:
                found.add(giver)
                pending += graph.by_id[giver].results
            case Many(parts=parts):
                pending += parts
            case Half(pair=pair):
                pending.append(pair)
    return found
