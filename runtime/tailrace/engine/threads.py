"""Worker threads. They are daemons, so one that never returns cannot block exit."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import trio
from trio.lowlevel import Abort

T = TypeVar("T")

IDLE_SECONDS = 10


class Workers:
    """One queue, and as many threads as there are jobs that block.

    Only one thread is called at a time, and it calls the next if it leaves jobs behind. So a burst
    of quick jobs is drained by whichever thread is awake, and a slow job holds up no other.
    """

    moment_seconds = 0.0003
    """How long a loop may block for a job, rather than be woken when it is done."""

    def __init__(self) -> None:
        self.forget_threads()

    def forget_threads(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: list[threading.Lock] = []
        self._lock = threading.Lock()
        self._calling = False

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            self._call_a_thread()

    def _call_a_thread(self) -> None:
        if self._jobs and not self._calling:
            if self._idle:
                self._idle.pop().release()
            else:
                threading.Thread(target=self._work, name="tailrace-worker", daemon=True).start()
            self._calling = True

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._drain(bell)
            if not bell.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if not bell.acquire(blocking=False):
                        self._idle.remove(bell)
                        return

    def _drain(self, bell: threading.Lock) -> None:
        called = True
        while True:
            with self._lock:
                if called:
                    self._calling = called = False
                if not self._jobs:
                    self._idle.append(bell)
                    return
                job = self._jobs.popleft()
                self._call_a_thread()
            job()


_shared = Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget_threads)

WORKERS = ContextVar("tailrace.workers", default=_shared)


def in_background(context: Context, function: Callable[..., T], *args: Any) -> Future[T]:
    future: Future[T] = Future()

    def job() -> None:
        try:
            future.set_result(context.run(function, *args))
        except BaseException as error:
            future.set_exception(error)

    context.get(WORKERS, _shared).submit(job)
    return future


class _Returns:
    """Wakes the tasks of one loop whose jobs have returned.

    The loop is called once for all that return before it gets to them. Each call lets go of the
    interpreter, and so would hand every job of a burst to another thread.
    """

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._tasks: deque[trio.lowlevel.Task] = deque()
        self._is_due = False

    def add(self, task: trio.lowlevel.Task) -> None:
        self._tasks.append(task)
        if not self._is_due:
            self._is_due = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._wake)

    def _wake(self) -> None:
        self._is_due = False  # First, so that none is left behind.
        while self._tasks:
            trio.lowlevel.reschedule(self._tasks.popleft())


_RETURNS = trio.lowlevel.RunVar[_Returns | None]("tailrace.returns", default=None)


class Abandoned(BaseException):
    """Ends a job whose result nobody waits for any more."""


class Job(Generic[T]):
    """A blocking call that a trio task waits for. If the task is cancelled, it runs on alone."""

    __slots__ = ("_args", "_error", "_fate", "_function", "_result", "straggler", "thread_id")
    _result: T
    thread_id: int  # Set once it has begun.

    def __init__(self, function: Callable[..., T], *args: Any) -> None:
        self._function, self._args = function, args
        self._error: BaseException | None = None
        # The thread and the task race to say how it goes, and `setdefault` picks one winner.
        self._fate: dict[Literal["abandoned", "parked"], Any] = {}
        self.straggler: Future[None] | None = None
        """Set if the job was abandoned, and done when its thread returns."""

    def commit(self) -> None:
        """From the thread: pass the point of no return, after which the task must wait."""
        if self._fate.setdefault("abandoned", None):
            raise Abandoned

    async def run(self, *, abandonable: bool = True, alone: bool = False) -> T:
        """`alone` says that the run has no other work in flight."""
        context, workers, returned = copy_context(), WORKERS.get(), threading.Lock()

        def job() -> None:
            self.thread_id = threading.get_ident()
            try:
                if not self._fate.get("abandoned"):
                    self._result = context.run(self._function, *self._args)
            except BaseException as error:
                self._error = error
            if straggler := self._fate.setdefault("abandoned", None):
                straggler.set_result(None)
            elif wake := self._fate.setdefault("parked", None):
                wake()
            returned.release()

        returned.acquire()
        workers.submit(job)
        # Waking a loop from a thread costs more than most small functions do, so those are given
        # a moment in which to return before the task parks.
        if not (alone and returned.acquire(timeout=workers.moment_seconds)):
            if (returns := _RETURNS.get()) is None:
                _RETURNS.set(returns := _Returns())
            if self._fate.setdefault("parked", partial(returns.add, trio.lowlevel.current_task())):
                abort = self._abandon if abandonable else _keep_waiting
                await trio.lowlevel.wait_task_rescheduled(abort)
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # Its traceback refers to this job.
        return self._result

    def _abandon(self, _: object) -> Abort:
        self.straggler = self._fate.setdefault("abandoned", Future())
        return Abort.SUCCEEDED if self.straggler else Abort.FAILED


def _keep_waiting(_: object) -> Abort:
    return Abort.FAILED


async def to_completion(function: Callable[..., T], *args: Any) -> T:
    """Make a blocking call of our own, which cancellation does not cut short."""
    return await Job(function, *args).run(abandonable=False)
