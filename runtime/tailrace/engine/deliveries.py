"""The one dispatcher of callbacks."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

from tailrace.core.events import CallbackStarted
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.contexts import context_for
from tailrace.engine.failures import Failure
from tailrace.errors import TailraceError, suggest, with_article
from tailrace.plan.model import PlannedCallback


async def deliver(activity: Activity, command: CallbackStarted) -> Fields:
    """Call the first callback that a task owes. Gives the fields of its `callback_completed`."""
    delivery = activity.task.owed[0]
    planned = activity.planned.callbacks[delivery.hook][delivery.position]
    context = context_for(activity.run, activity.task, delivery, planned.context, command.at)
    context.__dict__["open_resource"] = partial(_open_resource, activity, planned)
    if planned.call.is_async:
        # An attribute cannot be awaited, so what its code mentions is opened beforehand.
        for name in planned.mentioned:
            with suppress(Failure):  # It is raised again if the callback does use the resource.
                await activity.open(name)
    returned = await activity.call(planned.call, context)
    if planned.action and isinstance(returned, planned.action):
        return {"action": returned.kind, "binding": returned.binding}
    if returned is None:
        return {}
    allowed = f"None or {with_article(planned.action)}" if planned.action else "None"
    raise TypeError(
        f"{planned.call.name}() returned {with_article(type(returned))}, "
        f"and {delivery.hook} callbacks return {allowed}."
    )


def _open_resource(activity: Activity, planned: PlannedCallback, name: str) -> Any:
    available = activity.run.plan.available
    if name not in available:
        known = [*planned.context.__struct_fields__, *available]
        raise AttributeError(
            f"{planned.context.__name__} has no field {name!r}, and the profile has no such "
            f"resource. {suggest(name, known)}"
        )
    for future in activity.lease.opening(name):
        if not future.done() and _would_block_its_loop(activity):
            raise TailraceError(
                f"{planned.call.name}() cannot open the async resource {name!r} from here. "
                f"Give it the parameter `{name}: Resource[...]`."
            )
        future.exception()
    return activity.lease.value(name)


def _would_block_its_loop(activity: Activity) -> bool:
    calls = (activity.run.plan.available[name].call for name in activity.lease.held)
    return any(call and call.is_async for call in calls) and (
        threading.current_thread() is activity.run.coroutine_loop().thread
    )
