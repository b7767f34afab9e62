"""Lets SIGTERM end the main thread's runs in good order, unless the program handles it itself."""

import os
import signal
import threading
from types import TracebackType

from tailrace.engine.request import Control

_controls: list[Control] = []
_received: list[int] = []


class StoppedBySigterm:
    """Once the last run has stopped, the process exits as the signal asked."""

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
