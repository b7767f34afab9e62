"""What running an id again does to its tasks."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from tailrace.core import events as e
from tailrace.core import schedule
from tailrace.core.graph import Graph, Step
from tailrace.core.state import State, Task


class DependsOn(Struct, frozen=True):
    step_id: str  # Of a step that is stale for a cause of its own.


Cause = Literal["damaged", "removed", "changed", "moved"] | DependsOn


def stale_steps(
    state: State, graph: Graph, damaged: Collection[str], kept: Collection[str]
) -> dict[str, Cause]:
    """The steps whose work cannot be used under `graph`, each with the cause.

    `damaged` holds those of which only the world outside the log can tell. The user vouches for
    the work of those in `kept`.
    """
    stale: dict[str, Cause] = dict.fromkeys(damaged, "damaged")
    begun: set[str] = set()
    for task in state.tasks.values():
        if task.step_id is None:
            continue
        if task.attempt or task.phase == "done":
            begun.add(task.step_id)
        step = graph.by_id.get(task.step_id)
        if task.result and step is None:
            stale.setdefault(task.step_id, "removed")
        elif task.result and step and task.ran_as and _identity(step) != _identity(task.ran_as):
            stale.setdefault(task.step_id, "changed")
        elif step and _place(step) != _place(task.step) and (task.result or task.fine):
            stale.setdefault(task.step_id, "moved")
    for step_id, origin in graph.downstream(stale.keys() - kept).items():
        if step_id in begun:
            stale[step_id] = DependsOn(origin)
    return {step_id: cause for step_id, cause in stale.items() if step_id not in kept}


def _identity(step: Step) -> object:
    return step.fingerprint, step.location


def _place(step: Step) -> object:
    return step.needs, step.guard, step.within, step.trigger


def resume(state: State, event: e.RunResumed) -> None:
    had_finished = state.status is not None
    state.resumes += 1
    state.graph, state.outdated = event.graph or state.graph, event.outdated
    if had_finished:
        state.status, state.stop, state.stop_recorded = None, None, False
    if event.cancel and not state.stop:
        state.stop = ("cancelled", event.cancel)

    rerun, assume_done = set(event.rerun), set(event.assume_done)
    for task in state.tasks.values():
        if task.step_id is None:
            continue
        _recover(task, state.graph)
        stale = task.step_id in event.stale
        if stale:
            task.generation += task.attempt > 0
        if stale and (task.result or task.phase == "done"):
            task.result = None
            _start_over(task)
        elif had_finished and not (task.phase == "done" and task.fine):
            _start_over(task)
        if task.attempt and task.result is None:
            if task.step_id in rerun:
                if task.status is not None:
                    _start_over(task)
                task.permitted = True
            elif task.step_id in assume_done:
                _start_over(task)
                task.phase, task.ran_as = "assume", task.step
        elif task.ran_as and task.step_id in assume_done:
            task.ran_as = task.step  # So that its work is not found out of date again.
            upstream = (state.tasks.get((need, task.item)) for need in task.step.needs)
            if not all(each and each.phase == "done" for each in upstream):
                _start_over(task)  # It keeps its result, and holds back the steps after it.
    _resume_root(state, had_finished)

    # Slots are handed out afresh, from the top, as the bodies open again.
    state.ready.clear()
    state.active.clear()
    state.agenda.clear()
    schedule.enqueue(state, state.root)


def _recover(task: Task, graph: Graph) -> None:
    """Bring a task in line with today's plan, and with the loss of the process that ran it."""
    task.step = graph.by_id.get(task.step_id, task.step) if task.step_id else graph.pipeline
    if task.phase == "running":
        task.phase, task.command = "crashed", None
    elif task.phase in ("spread", "join"):
        task.phase = "open"
    elif task.phase == "skip":
        task.phase = "begin"
    elif type(task.command) is e.CallbackStarted:
        task.command = None  # So that it is announced again. Other commands simply carry on.

    still_there = []
    for delivery in task.owed:
        callbacks = task.step.hooks.get(delivery.hook, ())
        if delivery.position < len(callbacks):
            delivery.callback = callbacks[delivery.position]
            still_there.append(delivery)
    task.owed = tuple(still_there)


def _start_over(task: Task) -> None:
    """Give a task a fresh allowance. If its attempt succeeded, only what follows is done again."""
    task.round += 1
    task.phase = "review" if task.result else "begin"
    task.status = task.error = task.command = task.body = None
    task.failures = task.crashes = 0
    task.doomed, task.pause = False, 0.0
    task.owed = task.requests = task.granted = ()


def _resume_root(state: State, had_finished: bool) -> None:
    root, body = state.root, state.root.body
    _recover(root, state.graph)
    steps = (state.tasks.get((step.id, ())) for step in state.graph.bodies[None])
    are_fine = all(task and task.phase == "done" and task.fine for task in steps)
    complete = are_fine and not state.outdated
    if had_finished or (root.status == "succeeded" and not complete):
        _start_over(root)
        if complete and body is not None and not body.incomplete:
            root.phase, root.body = "praise", body
