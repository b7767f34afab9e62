"""One attempt at a task, as an operator's stand-in sees it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from threading import Event
from typing import Any, TypeVar

from tailrace.engine.loops import outlast
from tailrace.engine.threads import in_background
from tailrace.errors import PermanentError
from tailrace.secrets import mask
from tailrace.specs.callables import Callables
from tailrace.specs.local.context import RETURN_VALUE, context_of
from tailrace.specs.model import Model, Task
from tailrace.specs.templates import template_of

T = TypeVar("T")

Value = dict[str, Any]  # What is stored for a task: its XComs, and the tasks that it rules out.


class Job:
    def __init__(self, model: Model, task: Task, callables: Callables) -> None:
        self.model, self.task, self.settings = model, task, task.settings
        self.context = context_of(model, task)
        self._callables = callables

    def callable(self, key: str) -> Callable[..., Any]:
        return self._callables[self.settings[key]]

    def rendered(self, key: str, default: Any = None) -> Any:
        return self.render(self.settings.get(key, default), key)

    def render(self, value: Any, key: str) -> Any:
        """Fill in the Jinja templates anywhere in a value."""
        if isinstance(value, dict):
            return {name: self.render(each, key) for name, each in value.items()}
        if isinstance(value, list):
            return [self.render(each, key) for each in value]
        if not isinstance(value, str) or "{" not in value:
            return value
        from jinja2 import TemplateError

        try:
            return template_of(value).render(self.context)
        except TemplateError as error:
            raise PermanentError(
                f"The template in {key!r} ({self.settings.sources[key]}) cannot be filled in: "
                f"{error}. Outside Airflow, templates can use: {', '.join(self.context)}."
            ) from None

    def say(self, line: str) -> None:
        with suppress(OSError, UnicodeError):  # That nobody can read it is no reason to fail.
            print(f"[{self.task.id}] {mask(line)}\n", end="", flush=True)  # In one piece.

    def done(self, returned: Any = None, *, skip: list[str] | None = None) -> Value:
        xcom = self.context["ti"].pushed
        if returned is not None and self.settings.get("do_xcom_push", True):
            xcom[RETURN_VALUE] = returned
        return {"xcom": xcom, "skip": skip or []}

    def skipped(self) -> Value:
        return self.done(skip=[self.task.id])


async def interruptibly(work: Callable[[Event], T]) -> T:
    """Do blocking work in a thread, which a timeout or a cancellation tells to stop."""
    stop = Event()
    return await outlast(in_background(copy_context(), work, stop), lambda _: stop.set())
