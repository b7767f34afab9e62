"""The actor that owns a run's state.

A turn takes all that is in the mailbox, folds it in with the decisions that follow, commits those
events together, and only then starts the work that they announce.

Each errand gets a task, but for a `def` step that is all there is to wait for. On that one the task
that takes the turns goes itself. If the run is told to stop meanwhile, a new task takes them over.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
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
from tailrace.engine.loops import in_context
from tailrace.engine.observers import Observer
from tailrace.engine.request import Control
from tailrace.engine.run import Run
from tailrace.engine.threads import to_completion
from tailrace.errors import LogError
from tailrace.secrets import mask

SLICE_SECONDS = 0.001  # How long steps that never wait may keep other tasks off the loop.


class Supervisor:
    def __init__(self, run: Run, control: Control, observers: Sequence[Observer]) -> None:
        self._run, self._state, self._control = run, run.state, control
        self._observers = observers
        self._clock = CLOCK.get()
        self._mailbox: list[tuple[e.Event, Answer]] = []
        self._asleep = trio.lowlevel.ParkingLot()
        self._uncommitted: list[e.Event] = []
        self._errands: set[Errand] = set()
        self._own_errand: Errand | None = None  # The one on which the taker of turns is away.
        self._waits: list[tuple[datetime, int, e.Event]] = []  # A heap.
        self._deadline: datetime | None = None
        self._fault: LogError | None = None
        self._slice_ends = 0.0

    async def supervise(self) -> None:
        token, context = trio.lowlevel.current_trio_token(), copy_context()

        def notify() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(context.run, self._wake)

        self._control.notify = notify
        self._slice_ends = trio.current_time() + SLICE_SECONDS
        try:
            async with trio.open_nursery() as self._nursery:
                await self._take_turns(self._open())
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

    def _open(self) -> list[e.Event]:
        """Returns the commands that a crash cut off, and that carry on unannounced."""
        state, opening = self._state, self._run.opening
        assert opening is not None
        if limit := self._run.plan.profile.execution.run_timeout_seconds:
            self._deadline = opening.at + timedelta(seconds=limit)
        cut_off = [task.command for task in state.tasks.values() if task.command]
        self._record(opening)
        return [it for it in cut_off if state.tasks[it.step_id, it.item].command is it]

    def _wake(self) -> None:
        if self._own_errand:
            self._own_errand = None
            self._nursery.start_soon(self._take_turns)
        else:
            self._asleep.unpark_all()

    @trio.lowlevel.enable_ki_protection  # Ctrl-C is for the caller, who then cancels the run.
    async def _take_turns(self, carried: Sequence[e.Event] = ()) -> None:
        try:
            while not (self._fault or self._control.aborted):
                self._consider_stopping()
                events = await self._commit() if self._uncommitted else []
                if self._state.status is not None:
                    break
                errands, carried = self._act_on((*carried, *events)), ()
                for errand in errands:
                    if errand.needs_a_task or self._has_more_to_mind():
                        self._nursery.start_soon(self._send, errand, name=errand.command.event_id)
                    elif not await self._go(errand):
                        return
                await self._wait_for_news()
                self._receive()
        except LogError as fault:
            self._fault = fault
        if self._errands:
            self._nursery.cancel_scope.cancel()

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

    def _act_on(self, events: Sequence[e.Event]) -> list[Errand]:
        """Returns the errands that they call for."""
        errands = []
        for event in events:
            kind = type(event)
            if kind is e.WaitStarted:
                heappush(self._waits, (event.until, event.seq, event))  # type: ignore[attr-defined]
            elif kind in e.ANSWERS:
                errands.append(Errand(self._run, event, self._observers))
            elif kind is e.RunStopping:
                for errand in self._errands:
                    errand.hurry()
        self._errands.update(errands)
        return errands

    def _has_more_to_mind(self) -> bool:
        return len(self._errands) > 1 or bool(self._waits or self._deadline) or self._has_news()

    def _has_news(self) -> bool:
        control = self._control
        must_stop = control.aborted or (control.cause and not self._state.stop)
        return bool(self._mailbox or self._fault or must_stop)

    async def _go(self, errand: Errand) -> bool:
        """Returns whether this is still the task that takes the turns."""
        self._own_errand = errand
        try:
            await in_context(copy_context(), self._send(errand))
            return self._own_errand is errand
        finally:
            if self._own_errand is errand:
                self._own_errand = None

    @trio.lowlevel.enable_ki_protection
    async def _send(self, errand: Errand) -> None:
        try:
            answer = await errand.carry_out()
            self._mailbox.append((errand.command, answer))
        except LogError as fault:
            self._fault = fault
        self._errands.remove(errand)
        self._asleep.unpark_all()

    async def _wait_for_news(self) -> None:
        if self._has_news():
            if trio.current_time() >= self._slice_ends:
                await trio.lowlevel.checkpoint()
                self._slice_ends = trio.current_time() + SLICE_SECONDS
        elif (delay := self._seconds_until_alarm()) == inf:
            await self._asleep.park()
        else:
            with trio.move_on_after(max(delay, 0)):
                await self._asleep.park()

    def _seconds_until_alarm(self) -> float:
        waits = self._waits
        if self._state.stop:
            return 0 if waits else inf
        alarm = min(waits[0][0], self._deadline or waits[0][0]) if waits else self._deadline
        return self._clock.seconds_until(alarm, idle=not self._errands) if alarm else inf

    def _receive(self) -> None:
        """Record the facts that have come in."""
        state, waits = self._state, self._waits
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
