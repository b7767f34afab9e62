"""The work of one attempt. Each function gives the fields of its `attempt_succeeded`."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from tailrace.core.events import AttemptStarted
from tailrace.core.records import Checkpoint
from tailrace.engine import values
from tailrace.engine.activity import Activity

Fields = dict[str, Any]


class _HasFrames(Exception):
    pass


def is_sent_away(activity: Activity) -> bool:
    """Whether this is an attempt that a worker makes. Its time starts when the worker begins."""
    plan, command = activity.run.plan, activity.task.command
    if plan.profile.execution.executor == "local" or type(command) is not AttemptStarted:
        return False
    if activity.planned.rows and activity.planned.rows.cursor:  # Its position is in the log.
        return False
    from tailrace.dask.placement import can_travel

    return can_travel(plan, activity.planned)


def attempt(activity: Activity) -> Awaitable[Fields]:
    if is_sent_away(activity):
        from tailrace.dask import coordinator

        return coordinator.attempt(activity)
    if activity.planned.rows is not None:
        from tailrace.engine import row_steps

        return row_steps.attempt(activity)
    return _list_items(activity) if activity.planned.call is None else _call_node(activity)


async def _list_items(activity: Activity) -> Fields:
    return {"value": str(len(activity.run.passing.items_of(activity.task)))}


async def _call_node(activity: Activity) -> Fields:
    task, call = activity.task, activity.planned.call
    assert call is not None
    if task.step.inputs:
        given, checkpoints = activity.run.passing.input_of(task), activity.run.checkpoints
        for path in values.frames_in(given) if checkpoints.bucket else ():
            await activity.block(checkpoints.fetch, path)
        value = await activity.call(call, await activity.load(given))
    else:
        value = await activity.call(call)
    if task.step.kind == "branch":
        value = bool(value)
    what = f"The value of step {task.step_id!r}"
    try:
        return {"value": values.store(value, _refuse_frames, what)}
    except _HasFrames:  # Writing those blocks, so it is worth a thread.
        files: list[Checkpoint] = []
        save = partial(activity.run.checkpoints.save_frame, owner=task.key, saved=files)
        return {"value": await activity.block(values.store, value, save, what), "files": (*files,)}


def _refuse_frames(frame: object) -> str:
    raise _HasFrames
