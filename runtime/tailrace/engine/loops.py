"""The event loops that a run can touch. Work crosses between them as thread-safe futures.

Supervisors run on trio: the caller's loop if it is trio's, else one that the Runtime owns. Users'
trio coroutines run beside them. Their asyncio ones run on the caller's loop or another owned one.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from types import coroutine
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import sniffio
import trio

from tailrace.profile import AsyncLibrary

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Loop(ABC):
    library: ClassVar[AsyncLibrary]

    def __init__(self, native: Any) -> None:
        self.native = native
        self.thread = threading.current_thread()
        self._stop: Callable[[], None] | None = None
        self._unfinished: set[Future[Any]] = set()

    @classmethod
    def start(cls) -> Self:
        """A new loop, in a thread of its own."""
        started: Future[Self] = Future()
        name = f"tailrace-{cls.library}"
        threading.Thread(target=cls._serve, args=(started,), name=name, daemon=True).start()
        return started.result()

    def stop(self, patience_seconds: float) -> None:
        """A task that holds a resource open for a straggling thread puts this off until it ends."""
        assert self._stop is not None
        if unfinished := next((it for it in [*self._unfinished] if not it.done()), None):
            unfinished.add_done_callback(lambda _: self.stop(0))
            return
        self.call_soon(self._stop)
        if patience_seconds:
            self.thread.join(patience_seconds)

    def spawn(self, function: Callable[[], Awaitable[T]]) -> Future[T]:
        """Start a task, from any thread, in a copy of the current context."""
        future: Future[T] = Future()

        async def task() -> None:
            sniffio.current_async_library_cvar.set(None)  # It may name the library we came from.
            await fulfil(future, function)

        if self._stop:
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
        self.call_soon(partial(self._create_task, task, future, copy_context()))
        return future

    @abstractmethod
    def call_soon(self, function: Callable[[], object]) -> None: ...

    @abstractmethod
    def _create_task(
        self, task: Callable[[], Any], future: Future[Any], context: Context
    ) -> None: ...

    @classmethod
    @abstractmethod
    def _serve(cls, started: Future[Self]) -> None: ...


class TrioLoop(Loop):
    library = "trio"
    native: trio.lowlevel.TrioToken

    def call_soon(self, function: Callable[[], object]) -> None:
        self.native.run_sync_soon(function)

    def _create_task(self, task: Callable[[], Any], future: Future[Any], context: Context) -> None:
        # In no nursery of the caller's: a run must outlive its caller's cancellation to record it.
        trio.lowlevel.spawn_system_task(task, name="tailrace", context=context)

    @classmethod
    def _serve(cls, started: Future[Self]) -> None:
        async def serve() -> None:
            loop, stopped = cls(trio.lowlevel.current_trio_token()), trio.Event()
            loop._stop = stopped.set
            started.set_result(loop)
            await stopped.wait()

        trio.run(serve)


class AsyncioLoop(Loop):
    library = "asyncio"
    native: asyncio.AbstractEventLoop

    def __init__(self, native: asyncio.AbstractEventLoop) -> None:
        super().__init__(native)
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}  # asyncio holds them weakly.

    def call_soon(self, function: Callable[[], object]) -> None:
        self.native.call_soon_threadsafe(function)

    def interrupt(self, future: Future[Any]) -> None:
        """Cancel a task that `spawn` started."""
        with suppress(RuntimeError):  # The loop has closed.
            self.call_soon(lambda: future in self._tasks and self._tasks[future].cancel())

    def _create_task(self, task: Callable[[], Any], future: Future[Any], context: Context) -> None:
        def forget(_: object) -> None:
            del self._tasks[future]
            if not future.done():
                future.set_exception(RuntimeError("The task was cancelled before it began."))

        self._tasks[future] = self.native.create_task(task(), context=context)
        self._tasks[future].add_done_callback(forget)

    @classmethod
    def _serve(cls, started: Future[Self]) -> None:
        import asyncio

        async def serve() -> None:
            loop, stopped = cls(asyncio.get_running_loop()), asyncio.Event()
            loop._stop = stopped.set
            started.set_result(loop)
            await stopped.wait()

        asyncio.run(serve())


def in_event_loop() -> bool:
    try:
        callers_loop()
    except RuntimeError:
        return False
    return True


def callers_loop() -> Loop:
    if trio.lowlevel.in_trio_task():
        return TrioLoop(trio.lowlevel.current_trio_token())
    import asyncio

    return AsyncioLoop(asyncio.get_running_loop())


async def fulfil(future: Future[T], function: Callable[[], Awaitable[T]]) -> None:
    try:
        future.set_result(await function())
    except BaseException as error:
        future.set_exception(error)


@coroutine
def in_context(context: Context, work: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Await our own trio code, with context variables as separate as in a task of its own."""
    reply = None
    try:
        while True:
            reply = yield context.run(work.send, reply)  # trio sends even a cancellation.
    except StopIteration:
        return


async def settled(future: Future[Any]) -> None:
    """Wait, under either library, until a future is done. Cancelling this leaves it alone."""
    if future.done():
        return
    loop = callers_loop()
    if loop.library == "trio":
        done: trio.Event | asyncio.Event = trio.Event()
    else:
        from asyncio import Event

        done = Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The waiter's loop has ended.
            loop.call_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()


async def outlast(future: Future[T], interrupted: Callable[[BaseException], None]) -> T:
    """A future's result. If the caller is cancelled, tell `interrupted` and wait for it anyway."""
    try:
        await settled(future)
    except GeneratorExit:
        raise
    except BaseException as error:
        interrupted(error)
        if trio.lowlevel.in_trio_task():
            with trio.CancelScope(shield=True):
                await settled(future)
        else:
            from asyncio import CancelledError

            while not future.done():
                with suppress(CancelledError):
                    await settled(future)
        raise
    return future.result()
