"""The work of one attempt. Each function gives the fields of its `attempt_succeeded`."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from tailrace.core.records import Checkpoint
from tailrace.engine import values
from tailrace.engine.activity import Activity

Fields = dict[str, Any]


class _HasFrames(Exception):
    pass


def attempt(activity: Activity) -> Awaitable[Fields]:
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
        value = await activity.call(call, await activity.load(activity.run.passing.input_of(task)))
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
