"""One open resource. It closes when the last of its users lets go, in whichever thread that is."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec.structs import replace

from tailrace.core.records import ErrorInfo
from tailrace.engine import provider_forms as forms
from tailrace.engine.failures import Failure, describe, ungrouped
from tailrace.engine.loops import Loop, settled
from tailrace.engine.threads import in_background
from tailrace.errors import TransientError
from tailrace.plan.model import Binding
from tailrace.plan.signatures import options_of
from tailrace.profile import Execution
from tailrace.secrets import Revealed, Secret, replace_secrets


class Held:
    def __init__(
        self,
        binding: Binding,
        dependencies: Mapping[str, Held | Binding],
        execution: Execution,
        loop: Callable[[], Loop],
    ) -> None:
        self.binding = binding
        self.opened: Future[Any] = Future()  # Its value, or a Failure.
        self.closed: Future[ErrorInfo | None] = Future()
        self.loop: Loop | None = None  # Set if a task on it holds the resource open.
        self._dependencies = dependencies
        self._categories = execution.failure_categories
        self._get_loop = loop
        self._users = 0
        self._lock = threading.Lock()
        self._released: Future[None] = Future()
        self._undone_by: BaseException | None = None
        self._context = copy_context()  # One for both ends, so that a provider can hold a span.
        for dependency in dependencies.values():
            if isinstance(dependency, Held):
                dependency.retain()

    @property
    def is_closing(self) -> bool:
        return self._released.done()

    @property
    def has_dependencies(self) -> bool:
        return bool(self._dependencies)

    def retain(self) -> None:
        with self._lock:
            self._users += 1

    def release(self, error: BaseException | None = None) -> None:
        """`error` is raised inside the provider, so that it can roll back."""
        with self._lock:
            self._undone_by = self._undone_by or error
            self._users -= 1
            unused = self._users == 0
        if unused:
            with suppress(InvalidStateError):  # It is closing already.
                self._released.set_result(None)

    def open(self) -> None:
        stack = ExitStack()

        def close_in_thread(_: object) -> None:
            closing = in_background(self._context, self._exit, stack)
            closing.add_done_callback(self._ended)

        def entered(entering: Future[Any]) -> None:
            if entering.exception():
                self._ended(entering)
            elif entering.result() is not None:
                entering.result().add_done_callback(self._ended)
            else:
                self._released.add_done_callback(close_in_thread)

        in_background(self._context, self._enter, stack).add_done_callback(entered)

    def _enter(self, kept: ExitStack) -> Future[None] | None:
        """Open it here, or else start the task that holds it open on a loop."""
        call = self.binding.call
        assert call is not None
        made = call.function(**self._arguments())
        if forms.needs_loop(made) or inspect.iscoroutinefunction(self.binding.health_check):
            self.loop = self._get_loop()
            return self.loop.spawn(partial(self._hold_on_loop, made))
        with ExitStack() as stack:
            value = forms.enter(stack, made)
            healthy = self.binding.health_check is None or self.binding.health_check(value)
            if inspect.isawaitable(healthy):
                healthy = self._get_loop().spawn(lambda: healthy).result()  # type: ignore[arg-type,return-value]
            _require_health(healthy)
            kept.push(stack.pop_all())
        self.opened.set_result(value)
        return None

    def _exit(self, stack: ExitStack) -> None:
        with self._undoing(), stack:
            if self._undone_by:
                raise self._undone_by

    async def _hold_on_loop(self, made: Any) -> None:
        with self._undoing():
            async with AsyncExitStack() as stack:
                value = await forms.enter_on_loop(stack, made)
                healthy = self.binding.health_check is None or self.binding.health_check(value)
                _require_health(await healthy if inspect.isawaitable(healthy) else healthy)
                self.opened.set_result(value)
                await settled(self._released)
                if self._undone_by:
                    raise self._undone_by

    @contextmanager
    def _undoing(self) -> Generator[None]:
        """The error that was thrown into a provider is no fault of the provider's."""
        try:
            yield
        except BaseException as error:
            if ungrouped(error) is not self._undone_by:
                raise

    def _arguments(self) -> dict[str, Any]:
        arguments = {
            name: each.opened.result() if isinstance(each, Held) else each.value
            for name, each in self._dependencies.items()
        }
        for name, option in self.binding.options.items():
            wanted = options_of(self.binding.option_types.get(name))
            arguments[name] = replace_secrets(option, partial(_secret_as, wanted), name)
        return arguments

    def _ended(self, ending: Future[Any]) -> None:
        error = None
        if raised := ending.exception():
            described = describe(raised, self._categories)
            error = replace(described, resource=self.binding.name, provider=self.binding.provider)
        if not self.opened.done():
            assert error is not None
            self.opened.set_exception(Failure(error))
            error = None
        for dependency in self._dependencies.values():
            if isinstance(dependency, Held):
                dependency.release()
        self.closed.set_result(error)


def _secret_as(wanted: tuple[Any, ...], secret: Secret) -> object:
    if Secret in wanted:
        return secret
    return secret.reveal() if str in wanted else Revealed(secret.reveal())


def _require_health(verdict: object) -> None:
    if inspect.isgenerator(verdict) or inspect.isasyncgen(verdict):
        raise TypeError("Its check_health() is a generator, so calling it would not run it.")
    if verdict is False:
        raise TransientError("It failed its health check.")
