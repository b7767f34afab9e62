"""One attempt or one callback in flight: the only way by which the engine calls user code."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from math import inf
from types import GeneratorType
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from tailrace.core.records import Cause, ErrorInfo
from tailrace.core.state import Task
from tailrace.engine import values
from tailrace.engine.failures import Failure, describe
from tailrace.engine.loops import AsyncioLoop, fulfil, settled
from tailrace.engine.run import Run
from tailrace.engine.scopes import Lease, Undone
from tailrace.engine.threads import Job
from tailrace.errors import ConfigurationError
from tailrace.plan.code import starts_async
from tailrace.plan.model import Call, PlannedStep

T = TypeVar("T")

_LAZY = {GeneratorType, map, filter}  # Not every iterator: a database's cursor is one too.
_WRONG_LOOP = (
    r"no (running|current) event loop|must be called from async context|unrecognized yield"
    r"|got bad yield|(attached|bound) to a different (event )?loop"
)


class Activity:
    __slots__ = ("_job", "_lease", "planned", "run", "straggler", "task")

    def __init__(self, run: Run, task: Task) -> None:
        self.run, self.task = run, task
        self.planned = run.plan.by_id.get(task.step_id) or PlannedStep(step=task.step)
        """A run that is being cancelled may have steps that the plan no longer has."""
        self.straggler: Future[Any] | None = None
        """Work that was given up on, and may still be running."""
        self._job: Job[Any] | None = None
        self._lease: Lease | None = None

    @property
    def lease(self) -> Lease:
        self._lease = self._lease or Lease(self.run.scopes, self.task)
        return self._lease

    async def call(self, call: Call, /, *subject: Any, **arguments: Any) -> Any:
        """Call a user's function in a thread or on its loop, with its resources and params."""
        for parameter, name in call.resources.items():
            await self.open(name)
            arguments[parameter] = self.lease.value(name)
        for param in call.params:
            arguments[param.name] = self.run.params().get(param.name, param.default)
        if subject and call.subject and not call.subject.positional:
            arguments[call.subject.name], subject = subject[0], ()
        function = partial(call.function, *subject, **arguments)
        if call.is_async and starts_async(call.function):
            result = await self._on_loop(call, function)
        else:
            result = await self.block(function)
            # These come from a lambda, or from a `def` around an `async def`.
            if hasattr(type(result), "__await__") or inspect.isasyncgen(result):
                result = await self._on_loop(call, lambda: result)
        if type(result) in _LAZY and call.is_drained:
            return await self.block(_drain, result)
        return result

    async def open(self, resource: str) -> None:
        for future in self.lease.opening(resource):
            await settled(future)

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        job = Job(function, *args)
        self._job = job
        try:
            if trio.current_effective_deadline() == -inf:
                await trio.lowlevel.checkpoint()
            return await job.run(alone=len(self.run.state.active) == 1)
        finally:
            self.straggler = job.straggler

    def commit(self) -> None:
        """From within `block`: stop here if the activity has been given up on, or else never."""
        assert self._job is not None
        self._job.commit()

    async def load(self, stored: str) -> Any:
        folder = self.run.checkpoints.state_folder
        if values.has_frames(stored):
            return await self.block(values.load, stored, folder)
        return values.load(stored, folder)

    async def end(self, error: ErrorInfo | None, *, succeeded: bool) -> ErrorInfo | None:
        """Close the resources of this activity alone. Returns what it comes to have failed with."""
        lease = self._lease
        if lease is None:
            return error
        undone = None if succeeded else Undone()
        if self.straggler is not None:
            from tailrace.engine.stragglers import leave

            lease.own.let_go(undone)
            leave(self.straggler, self._job, lease, self.run.plan.profile.execution.grace_seconds)
            return error
        lease.end()
        faults = await lease.own.close(undone)
        if error is None and faults:
            error = faults.pop(0)
        noted = (Cause(it.type, f"While {it.resource!r} closed: {it.message}") for it in faults)
        return error and replace(error, causes=(*error.causes, *noted))

    @property
    def holds_resources(self) -> bool:
        return self._lease is not None

    def obstacles(self, *, writes: bool) -> list[Future[Any]]:
        """What must end before another attempt is safe beside this one's straggler."""
        own = self._lease.own_resources() if self._lease else []
        # A transaction on a shared connection would take in the next attempt's work, and undo it.
        if self.straggler and (writes or any(held.has_dependencies for held in own)):
            return [self.straggler, *(held.closed for held in own)]
        return []

    def describe(self, error: BaseException) -> ErrorInfo:
        categories = self.run.plan.profile.execution.failure_categories
        return describe(error, categories, among_rows=self.planned.rows is not None)

    async def _on_loop(self, call: Call, function: Callable[[], Any]) -> Any:
        loop = self.run.coroutine_loop()
        try:
            if isinstance(loop, AsyncioLoop):
                return await self._on_asyncio(loop, partial(_finish, function))
            # Only the errand of an `async def` is sure to have a task to itself.
            return await (_finish if call.is_async else _finish_in_a_task)(function)
        except (RuntimeError, TypeError) as error:
            if not re.search(_WRONG_LOOP, str(error)):
                raise
            other = "asyncio" if loop.library == "trio" else "trio"
            explained = ConfigurationError(
                f"{call.name}() ran on {loop.library}, and awaited something that belongs to "
                f"another event loop ({error}). If it is written for {other}, set `async_library` "
                f"to {other!r} in the profile's `execution`. If it uses a client that the caller "
                "opened, call arun()."
            )
            raise Failure(self.describe(explained.with_traceback(error.__traceback__))) from None

    async def _on_asyncio(self, loop: AsyncioLoop, function: Callable[[], Awaitable[T]]) -> T:
        future = loop.spawn(function)
        try:
            await settled(future)
            if type(future.exception()).__name__ == "CancelledError":
                # A loop that shuts down cancels our caller too. That is the news to wait for.
                await trio.sleep(0.1)
        except trio.Cancelled:
            loop.interrupt(future)
            with trio.move_on_after(self.run.plan.profile.execution.grace_seconds, shield=True):
                await settled(future)
            self.straggler = None if future.done() else future
            raise
        return future.result()


def _drain(items: Iterable[Any]) -> list[Any]:
    from tailrace.copies import as_it_is_now

    return [*map(as_it_is_now, items)]


async def _finish(function: Callable[[], Any]) -> Any:
    made = function()
    if inspect.isasyncgen(made):
        from tailrace.copies import as_it_is_now

        return [as_it_is_now(item) async for item in made]
    while inspect.isawaitable(made):  # Also one that a coroutine returns, rather than drop it.
        made = await made
    return made


async def _finish_in_a_task(function: Callable[[], Any]) -> Any:
    outcome: Future[Any] = Future()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fulfil, outcome, partial(_finish, function))
    return outcome.result()
