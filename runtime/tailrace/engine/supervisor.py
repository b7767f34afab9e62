"""The actor that owns a run's state.

A turn takes all that is in the mailbox, folds it in with the decisions that follow, commits those
events together, and only then starts the work that they announce.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from heapq import heappop, heappush
from math import inf

import trio

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.decide import decide
from tailrace.core.evolve import evolve
from tailrace.engine.clock import CLOCK
from tailrace.engine.commands import Answer, Errand
from tailrace.engine.observers import Observer
from tailrace.engine.request import Control
from tailrace.engine.run import Run
from tailrace.engine.threads import to_completion
from tailrace.errors import LogError
from tailrace.secrets import mask


class Supervisor:
    def __init__(self, run: Run, control: Control, observers: Sequence[Observer]) -> None:
        self._run, self._state, self._control = run, run.state, control
        self._observers = observers
        self._clock = CLOCK.get()
        self._mailbox: list[tuple[e.Event, Answer]] = []
        self._asleep = trio.lowlevel.ParkingLot()
        self._uncommitted: list[e.Event] = []
        self._errands: set[Errand] = set()
        self._waits: list[tuple[datetime, int, e.Event]] = []  # A heap.
        self._deadline: datetime | None = None
        self._fault: LogError | None = None

    async def supervise(self) -> None:
        token = trio.lowlevel.current_trio_token()

        def wake() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(self._asleep.unpark_all)

        self._control.notify = wake
        try:
            async with trio.open_nursery() as self._nursery:
                try:
                    await self._take_turns()
                except LogError as fault:
                    self._fault = fault
                if self._errands:
                    self._nursery.cancel_scope.cancel()
        finally:
            if self._state.root.step.tears_down and self._state.status is None:
                with trio.move_on_after(
                    self._run.plan.profile.execution.grace_seconds, shield=True
                ):
                    await self._run.scopes.close_all()
            self._tell(lambda observer: observer.released(self._state))
        if self._fault:
            self._state.status = None  # Whatever it came to was not committed.
            raise self._fault

    async def _take_turns(self) -> None:
        state, opening = self._state, self._run.opening
        assert opening is not None
        if limit := self._run.plan.profile.execution.run_timeout_seconds:
            self._deadline = opening.at + timedelta(seconds=limit)
        cut_off = [task.command for task in state.tasks.values() if task.command]
        self._record(opening)
        # Waits, teardowns and writes of rejects that a crash cut off carry on unannounced.
        carried = [it for it in cut_off if state.tasks[it.step_id, it.item].command is it]
        while not (self._fault or self._control.aborted):
            self._consider_stopping()
            events = await self._commit() if self._uncommitted else []
            if state.status is not None:
                return
            for event in (*carried, *events):
                self._act_on(event)
            carried = []
            await self._receive()

    def _record(self, fact: e.Event) -> None:
        state, event = self._state, fact
        while event is not None:
            evolve(state, event)
            self._uncommitted.append(event)
            event = decide(state, event)  # type: ignore[assignment]

    def _consider_stopping(self) -> None:
        state, cause, reason = self._state, self._control.cause, "cancelled"
        if cause is None and self._deadline and self._clock.now() >= self._deadline:
            limit = self._run.plan.profile.execution.run_timeout_seconds
            cause, reason = f"the run passed its deadline of {limit:g} seconds", "deadline"
        if cause and not state.stop and state.status is None:
            at = self._clock.now()
            self._record(stamps.of_run(state, e.RunStopping, at, reason=reason, cause=mask(cause)))

    async def _commit(self) -> list[e.Event]:
        events, self._uncommitted = self._uncommitted, []
        log, holds = self._run.log, self._run.holds
        moves = holds.moves(self._state) if holds else ()
        if not await log.try_append(events, moves):
            await to_completion(log.append, events, moves)
        self._run.events += events
        if self._observers:
            self._tell(lambda observer: observer.committed(self._state, events))
        return events

    def _act_on(self, event: e.Event) -> None:
        kind = type(event)
        if kind is e.WaitStarted:
            heappush(self._waits, (event.until, event.seq, event))  # type: ignore[attr-defined]
        elif kind in e.ANSWERS:
            errand = Errand(self._run, event, self._observers)
            self._errands.add(errand)
            self._nursery.start_soon(self._send, errand, name=event.event_id)
        elif kind is e.RunStopping:
            for errand in self._errands:
                errand.hurry()

    @trio.lowlevel.enable_ki_protection  # Ctrl-C is for the caller, who then cancels the run.
    async def _send(self, errand: Errand) -> None:
        try:
            answer = await errand.carry_out()
            self._mailbox.append((errand.command, answer))
        except LogError as fault:
            self._fault = fault
        self._errands.remove(errand)
        self._asleep.unpark_all()

    async def _receive(self) -> None:
        """Wait until there is something to do, and record the facts that have come in."""
        state, control, waits = self._state, self._control, self._waits
        alarm = min(waits[0][0], self._deadline or waits[0][0]) if waits else self._deadline
        if state.stop:
            delay = 0 if waits else inf
        else:
            delay = self._clock.seconds_until(alarm, idle=not self._errands) if alarm else inf
        if not (
            self._mailbox or self._fault or control.aborted or (control.cause and not state.stop)
        ):
            if delay == inf:
                await self._asleep.park()
            else:
                with trio.move_on_after(max(delay, 0)):
                    await self._asleep.park()

        now = self._clock.now()
        while waits and (state.stop or waits[0][0] <= now):
            self._mailbox.append((heappop(waits)[2], (e.WaitEnded, {})))
        mail, self._mailbox = self._mailbox, []
        if mail:
            self._consider_stopping()
        for command, (kind, fields) in mail:
            self._record(stamps.answer(state, command, kind, now, **fields))

    def _tell(self, message: Callable[[Observer], None]) -> None:
        for observer in self._observers:
            try:
                message(observer)
            except Exception as error:  # Watching a run must never break it.
                warnings.warn(mask(f"{observer!r} failed: {error!r}"), RuntimeWarning, stacklevel=1)
