"""Cancels a run whose process died and whose code can no longer be loaded."""

from datetime import datetime
from typing import NoReturn

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.decide import decide
from tailrace.core.evolve import evolve
from tailrace.core.replay import replay
from tailrace.core.state import State
from tailrace.engine.clock import CLOCK
from tailrace.engine.recorded import events_of, origin_in
from tailrace.engine.request import ASKED_TO_CANCEL
from tailrace.errors import RunRefused
from tailrace.log import Log
from tailrace.secrets import mask

# A cancel cuts a wait short, and whatever a teardown would close went with the process.
_NEED_NO_CODE = (e.WaitStarted, e.TeardownStarted)


class Unloadable:
    """Stands in for a target that could not be loaded, so that planning it meets the same fault."""

    def __init__(self, fault: Exception) -> None:
        self._fault = fault

    def blueprint(self) -> NoReturn:
        raise self._fault


def abandon(log: Log, run_id: str, fault: BaseException) -> None:
    """`fault` is why there is no code. Nothing is recorded unless the run can end without it."""
    log.claim(run_id)
    try:
        recorded = events_of(log, run_id)
        state, now = replay(recorded), CLOCK.get().now()
        if state.status is not None:  # Another process has finished it meanwhile.
            return
        events: list[e.Event] = []
        # With no code to hold its work against, it must not succeed or move a cursor.
        event: e.Event = stamps.run_resumed(
            state, now, origin=origin_in(recorded), cancel=ASKED_TO_CANCEL, outdated=True
        )
        while True:
            evolve(state, event)
            events.append(event)
            if state.status is not None:
                break
            event = decide(state, event) or _answer(state, now, fault)
        log.append(events, ())
        log.sync()
    finally:
        log.release(run_id)


def _answer(state: State, now: datetime, fault: BaseException) -> e.Event:
    command = next(task.command for task in (*state.active, *state.tasks.values()) if task.command)
    if type(command) in _NEED_NO_CODE:
        return stamps.answer(state, command, e.ANSWERS[type(command)][0], now)
    owed = f"write the rejects of step {command.step_id!r}"
    if type(command) is e.CallbackStarted:
        owed = f"call the {command.hook} callback {command.callback}()"
    raise RunRefused(
        f"Cancelling run {state.run_id!r} has to {owed}, and its code cannot be used: "
        f"{mask(str(fault))}\nRepair the code or put it back, and cancel again. To do without it, "
        f"give `Runtime.cancel` any flow that is .named({state.graph.pipeline.id!r})."
    ) from fault
