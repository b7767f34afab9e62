"""Which resources are open for whom: a scope caches them, and a lease keeps those in use open."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any

import trio

from tailrace.core.records import ErrorInfo
from tailrace.core.state import State, Task
from tailrace.engine.held import Held
from tailrace.engine.loops import Loop, settled
from tailrace.errors import TailraceError
from tailrace.plan.model import Binding, Plan

if TYPE_CHECKING:
    from tailrace.engine.regions import Regions


class Scope:
    def __init__(self, *, is_for_one_run: bool = False) -> None:
        self.is_for_one_run = is_for_one_run
        """A Runtime that ends with its only run leaves its resources to that run to close."""
        self._held: dict[object, Held] = {}  # In the order in which they were opened.
        self._lock = threading.Lock()

    def share(self, key: object, make: Callable[[], Held]) -> Held:
        """The resource under a key, retained for the caller. One that failed is opened afresh."""
        with self._lock:
            held = self._held.get(key)
            if fresh := held is None or (held.opened.done() and held.opened.exception()):
                self._held.pop(key, None)
                held = self._held[key] = make()
                held.retain()
            assert held is not None
            held.retain()
        if fresh:
            held.open()
        return held

    def closing(self, error: BaseException | None = None) -> Iterator[Held]:
        """Let go of each resource, last opened first. Wait for each that this yields to close."""
        while self._held:
            held = self._held.popitem()[1]
            held.release(error)
            if held.is_closing and held.opened.done():
                yield held

    def let_go(self, error: BaseException | None = None) -> None:
        """Close them all without waiting. Each still outlasts those that depend on it."""
        for _ in self.closing(error):
            pass

    async def close(self, error: BaseException | None = None) -> list[ErrorInfo]:
        errors = []
        try:
            for held in self.closing(error):
                await settled(held.closed)
                errors.append(held.closed.result())
        finally:
            self.let_go(error)
        return [error for error in errors if error]


class RunScopes:
    """All the scopes that one run can see."""

    def __init__(self, plan: Plan, state: State, shared: Scope, loop: Callable[[], Loop]) -> None:
        self.plan = plan
        self.loop = loop
        self._state = state
        self._shared = shared
        self._scopes: dict[object, Scope] = {}
        self._open: dict[Held, None] = {}
        self._unreported: list[ErrorInfo] = []

    @cached_property
    def _regions(self) -> Regions:
        from tailrace.engine.regions import Regions

        return Regions(self.plan, self._state)

    def share(self, binding: Binding, lease: Lease) -> Held:
        assert binding.call is not None
        dependencies = {key: lease.held[name] for key, name in binding.call.resources.items()}

        pooled = [each for each in dependencies.values() if isinstance(each, Held)]
        is_shared = binding.scope == "runtime" and not self._shared.is_for_one_run

        def make() -> Held:
            held = Held(binding, dependencies, self.plan.profile.execution, self.loop)
            if not is_shared:
                self._open[held] = None
                held.closed.add_done_callback(lambda _: self._open.pop(held))
            return held

        if binding.scope == "attempt":
            return lease.own.share(binding.name, make)
        if is_shared:
            # What was opened on one loop, or from something that was, is of no use on another.
            loop = self.loop().native if binding.call.is_async else None
            return self._shared.share((binding.name, loop, *pooled), make)
        key: object = None
        if binding.scope not in ("run", "runtime"):
            key = (binding.scope == "region" and self._regions.of(lease.task)) or lease.task
        return self._scopes.setdefault(key, Scope()).share(binding.name, make)

    async def close_after(self, task: Task) -> list[ErrorInfo]:
        """Close the scopes that end with a task."""
        errors = []
        if scope := self._scopes.pop(task, None):
            unfinished = task.result is None and task is not self._state.root
            errors += await scope.close(Undone() if unfinished else None)
        if task is self._state.root:
            return errors + await self.close_all()
        for region in self._regions.ended_by(task):
            if scope := self._scopes.pop(region, None):
                # A step outside the region is not at fault, so there the error is the run's.
                noted = errors if region == self._regions.of(task) else self._unreported
                noted += await scope.close()
        return errors

    async def close_all(self) -> list[ErrorInfo]:
        errors, self._unreported = self._unreported, []
        try:
            for key in sorted(self._scopes, key=lambda key: key is None):
                errors += await self._scopes.pop(key).close()
        finally:
            while self._scopes:
                self._scopes.popitem()[1].let_go()
        if self._state.stop and self._state.stop[0] == "cancelled":
            errors += await self._wait_for_stragglers()
        return errors

    async def _wait_for_stragglers(self) -> list[ErrorInfo]:
        """The process may be about to end, so threads get a while to return what they hold."""
        remaining = [held for held in list(self._open) if held.opened.done()][::-1]
        with trio.move_on_after(self.plan.profile.execution.grace_seconds / 2):
            for held in remaining:
                await settled(held.closed)
        closed = (held.closed for held in remaining if held.closed.done())
        return [error for each in closed if (error := each.result())]


class Undone(TailraceError):
    """Raised inside a provider whose attempt or step did not succeed, so that it can roll back."""

    def __init__(self) -> None:
        super().__init__("The work that used this resource did not succeed.")


class Lease:
    """The resources that one attempt or callback has asked for."""

    def __init__(self, scopes: RunScopes, task: Task) -> None:
        self.task = task
        self.own = Scope()
        self.held: dict[str, Held | Binding] = {}
        self._scopes = scopes
        self._ended = False

    def opening(self, name: str) -> Iterator[Future[Any]]:
        """Open a resource after those it depends on. Wait for each future that this yields."""
        binding = self._scopes.plan.available[name]
        if name not in self.held:
            if self._ended:
                raise TailraceError(
                    f"The resource {name!r} was asked for after its callback ended."
                )
            for dependency in binding.call.resources.values() if binding.call else ():
                yield from self.opening(dependency)
            self.held[name] = self._scopes.share(binding, self) if binding.call else binding
        if isinstance(held := self.held[name], Held):
            yield held.opened
            held.opened.result()

    def value(self, name: str) -> Any:
        held = self.held[name]
        return held.opened.result() if isinstance(held, Held) else held.value

    def own_resources(self) -> list[Held]:
        return [it for it in self.resources() if it.binding.scope == "attempt"]

    def resources(self) -> list[Held]:
        """Last opened first."""
        return [held for held in [*self.held.values()][::-1] if isinstance(held, Held)]

    def release(self, held: Held, error: BaseException | None = None) -> None:
        if self.held.pop(held.binding.name, None):  # Only once, whichever threads try.
            held.release(error)

    def end(self) -> None:
        self._ended = True
        for held in self.resources():
            self.release(held)
        self.held.clear()
