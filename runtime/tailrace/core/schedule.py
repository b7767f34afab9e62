"""Which tasks exist, which are ready, and which hold one of the run's slots."""

from heapq import heappush

from tailrace.core.state import Body, Item, State, Task, key_of


def enqueue(state: State, task: Task) -> None:
    heappush(state.ready, (task.rank, task))


def spread(state: State, holder: Task, size: int) -> None:
    """Begin the body of a pipeline or an `each`. Tasks that are already done stay done."""
    holder.phase = "spread"
    holder.body = Body(size=size)
    del state.active[holder]
    _open_items(state, holder, holder.body)


def settle(state: State, task: Task) -> None:
    """Free a finished task's slot, and release what waited for it."""
    task.phase = "done"
    del state.active[task]
    tasks, item = state.tasks, task.item
    for dependant_id in state.graph.dependants.get(task.step.id, ()):
        dependant = tasks[dependant_id, item]
        dependant.waiting_for -= 1
        if dependant.waiting_for == 0 and dependant.phase != "done":
            enqueue(state, dependant)

    holder = task.parent
    assert holder is not None and holder.body is not None
    body = holder.body
    if task.status != "succeeded":
        _note_outcome(body, task)
    body.unsettled[item] -= 1
    if body.unsettled[item] == 0:
        del body.unsettled[item]
        _open_items(state, holder, body)


def _note_outcome(body: Body, task: Task) -> None:
    body.incomplete |= not task.fine
    body.failed |= task.status == "failed" or task.skip == ("needs_decision", None)


def _open_items(state: State, holder: Task, body: Body) -> None:
    while body.opened < body.size and len(body.unsettled) < holder.step.limit:
        item = holder.item if holder is state.root else (*holder.item, body.opened)
        if state.stop and holder is not state.root and not _was_opened(state, holder, item):
            body.incomplete = True
            body.opened = body.size
            break
        body.opened += 1
        if unsettled := _open_item(state, holder, body, item):
            body.unsettled[item] = unsettled
    if not body.unsettled:
        holder.phase = "join"
        enqueue(state, holder)


def _was_opened(state: State, holder: Task, item: Item) -> bool:
    return (state.graph.bodies[holder.step_id][0].id, item) in state.tasks


def _open_item(state: State, holder: Task, body: Body, item: Item) -> int:
    tasks, pipeline_id = state.tasks, state.graph.pipeline.id
    rank = (*holder.rank, body.opened)
    unsettled = 0
    for position, step in enumerate(state.graph.bodies[holder.step_id]):
        task = tasks.get((step.id, item))
        if task is None:
            key = key_of(pipeline_id, state.whole_id, step.id, item)
            task = tasks[step.id, item] = Task(step, step.id, item, key)
        if task.phase == "done":
            _note_outcome(body, task)
            continue
        unsettled += 1
        waiting_for = 0
        for need in step.needs:
            waiting_for += tasks[need, item].phase != "done"
        task.parent, task.rank, task.waiting_for = holder, (*rank, position), waiting_for
        if waiting_for == 0:
            enqueue(state, task)
    return unsettled
