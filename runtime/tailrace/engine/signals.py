"""Lets Ctrl-C and SIGTERM end runs in good order."""

import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from tailrace.engine.request import Control

if TYPE_CHECKING:
    import signal
else:  # Its wrappers try each handler as an enum, which costs ten times what setting one does.
    import _signal as signal

T = TypeVar("T")

_controls: list[Control] = []
_received: list[int] = []


def wait_for(work: Future[T], control: Control) -> T:
    """The first Ctrl-C cancels the run. A second leaves it as a crash would."""
    try:
        _until_done(work)
    except BaseException as interruption:
        interrupt(control, interruption)
        try:
            _until_done(work)
        finally:
            control.abort()
            _until_done(work)
        raise
    return work.result()


def interrupt(control: Control, interruption: BaseException) -> None:
    by_key = isinstance(interruption, KeyboardInterrupt)
    control.cancel("Ctrl-C was pressed (SIGINT)" if by_key else "its caller was cancelled")


def _until_done(future: Future[Any]) -> None:
    # Ctrl-C does not end a wait that has no timeout on Windows, or once polars has been imported.
    while not future.done():
        with suppress(TimeoutError):
            future.exception(0.1)


class StoppedBySigterm:
    """For the main thread's runs, unless the program has a handler of its own.

    Once the last run has stopped, the process exits as the signal asked.
    """

    def __init__(self, control: Control) -> None:
        self._control = control

    def __enter__(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if _controls or signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _controls.append(self._control)
            signal.signal(signal.SIGTERM, _handle)
            if _received:
                _handle(signal.SIGTERM, None)

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._control not in _controls:
            return
        _controls.remove(self._control)
        if _controls:
            return
        was_asked = bool(_received)
        _let_go()
        if was_asked:
            raise SystemExit(128 + signal.SIGTERM)


def _handle(number: int, frame: object) -> None:
    _received.append(number)
    for control in _controls:
        control.cancel("the process received SIGTERM")


def _let_go() -> None:
    _controls.clear()
    _received.clear()
    if signal.getsignal(signal.SIGTERM) is _handle:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):  # Or a step's own child processes could not be terminated.
    os.register_at_fork(after_in_child=_let_go)
