"""Work that was given up on keeps its resources until it returns, or the process exits.

Closing one sooner would roll a transaction back under a thread that then writes on without it. At
exit the thread is first made to raise, so that it starts nothing new. A call that it is already in
may still be writing, so `attempt` scope, where transactions are, is left as a crash would leave it.
"""

import atexit
import os
from concurrent.futures import Future, wait
from time import monotonic
from typing import Any

from tailrace.engine.scopes import Lease, Undone
from tailrace.engine.threads import Job

_UNWINDING_SECONDS = 0.05

_threads: dict[Future[Any], tuple[Job[Any], Lease, float]] = {}


def leave(straggler: Future[Any], job: Job[Any] | None, lease: Lease, grace_seconds: float) -> None:
    def returned(_: object) -> None:
        lease.end()
        _threads.pop(straggler, None)

    if job and job.straggler is straggler:  # Or else it is a coroutine that ignores cancellation.
        _threads[straggler] = (job, lease, grace_seconds)
    straggler.add_done_callback(returned)


@atexit.register
def _close_what_is_safe() -> None:
    left, began = _threads.copy(), monotonic()
    resources = {lease: lease.resources() for _, lease, _ in left.values()}
    for job, _, _ in left.values():
        _interrupt(job)
    wait(left, _UNWINDING_SECONDS)
    for _, lease, grace_seconds in left.values():
        for held in resources[lease]:
            if held.binding.scope != "attempt":
                lease.release(held, Undone())
            if held.is_closing:
                wait([held.closed], max(0, began + grace_seconds - monotonic()))


def _interrupt(job: Job[Any]) -> None:
    """The thread raises as soon as it is back in Python code."""
    from ctypes import c_ulong, py_object, pythonapi

    if hasattr(job, "thread_id") and not (job.straggler and job.straggler.done()):
        pythonapi.PyThreadState_SetAsyncExc(c_ulong(job.thread_id), py_object(SystemExit))


if hasattr(os, "register_at_fork"):  # They are the parent's to close.
    os.register_at_fork(after_in_child=_threads.clear)
