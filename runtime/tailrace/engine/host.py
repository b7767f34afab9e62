"""What the runs of one Runtime share: the log, event loops and pooled resources."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tailrace.core.records import ErrorInfo
from tailrace.engine.loops import AsyncioLoop, Loop, TrioLoop, in_event_loop
from tailrace.engine.request import Control
from tailrace.engine.scopes import Scope
from tailrace.errors import TailraceError
from tailrace.log import Log, open_log
from tailrace.profile import AsyncLibrary, Profile

L = TypeVar("L", bound=Loop)

POLL_SECONDS = 0.25


class Host:
    """Each part is opened when it is first needed."""

    def __init__(self, profile: Profile, log: Log | None) -> None:
        self.folder = profile.state
        self.scopes = [Scope()]  # The last is current. Overriding a resource retires the others.
        self._profile = profile
        self._log, self._owns_log = log, log is None
        self._loops: dict[type[Loop], Any] = {}
        self._active: dict[Control, tuple[str, Future[None]]] = {}
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._is_polling = False

    @property
    def log(self) -> Log:
        with self._lock:
            if self._closing.is_set():
                raise TailraceError("This Runtime has been closed. Open another.")
            self._log = self._log or open_log(self._profile)
            return self._log

    def engine_loop(self, caller: Loop | None) -> TrioLoop:
        return caller if isinstance(caller, TrioLoop) else self._own(TrioLoop)

    def coroutine_loop(self, library: AsyncLibrary | None, caller: Loop | None) -> Loop:
        if caller and library in (None, caller.library):
            return caller
        return self._own(TrioLoop) if library == "trio" else self._own(AsyncioLoop)

    def owns_this_thread(self) -> bool:
        return any(loop.thread is threading.current_thread() for loop in [*self._loops.values()])

    def enter(self, control: Control, run_id: str) -> None:
        with self._lock:
            self._active[control] = (run_id, Future())
            if self._closing.is_set():
                control.cancel("its Runtime was closed")
            elif not self._is_polling:
                self._is_polling = True
                threading.Thread(target=self._poll, name="tailrace-cancels", daemon=True).start()

    def leave(self, control: Control) -> None:
        self._active.pop(control)[1].set_result(None)

    def cancel(self, run_id: str, cause: str) -> None:
        for control, (active_id, _) in [*self._active.items()]:
            if active_id == run_id:
                control.cancel(cause)

    def close(self, *, hurried: bool = False) -> None:
        """`hurried` says that the process may be about to end, so nothing is waited for long."""
        active = [*self._active.items()]
        for control, _ in active:
            control.cancel("its Runtime was closed")
        if active and in_event_loop():
            raise TailraceError(
                "This Runtime still has runs, and waiting for them here would block the event "
                "loop. They have been cancelled. Open it with `async with`."
            )
        with self._lock:
            if self._closing.is_set():
                return
            self._closing.set()
        try:
            for control, (_, left) in [*self._active.items()]:
                control.cancel("its Runtime was closed")
                left.result()
            errors = self._close_resources(hurried)
        finally:
            for loop in self._loops.values():
                loop.stop(self._profile.execution.grace_seconds)
            if self._log and self._owns_log:
                self._log.close()
        if errors:
            raise TailraceError("\n".join(f"Closing {it.resource!r} failed. {it}" for it in errors))

    def _close_resources(self, hurried: bool) -> list[ErrorInfo]:
        errors = []
        patience = self._profile.execution.grace_seconds if hurried else None
        for scope in reversed(self.scopes):
            for held in scope.closing():
                if not (held.loop and held.loop.thread is threading.current_thread()):
                    with suppress(TimeoutError):
                        errors.append(held.closed.result(patience))
        return [error for error in errors if error]

    def _own(self, kind: type[L]) -> L:
        with self._lock:
            if kind not in self._loops:
                self._loops[kind] = kind.start()
            return self._loops[kind]  # type: ignore[no-any-return]

    def _poll(self) -> None:
        """Look out for `tailrace cancel`, for as long as any run is active."""
        while not self._closing.wait(POLL_SECONDS):
            with self._lock:
                if not self._active:
                    self._is_polling = False
                    return
            with suppress(TailraceError):  # The runs will find out for themselves.
                for run_id in self.log.cancel_requests():
                    self.cancel(run_id, "someone asked to cancel it")
