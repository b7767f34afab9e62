"""Carries out one command, within its time limit, and finds the fact that answers it."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from hashlib import blake2b
from math import inf
from typing import Any

import trio

from tailrace.core import events as e
from tailrace.core.records import ErrorInfo
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields, attempt, is_sent_away
from tailrace.engine.loops import settled
from tailrace.engine.observers import Observer
from tailrace.engine.run import RUNNING, Run
from tailrace.engine.threads import to_completion
from tailrace.whereabouts import CURRENT, Current

Answer = tuple[type[e.Event], Fields]

# By task, what must end before it is tried again, whichever Runtime gave up on it.
_stragglers: dict[str, list[Future[Any]]] = {}


class Errand:
    __slots__ = ("_hurried", "_observers", "_run", "_scope", "_task", "command")

    def __init__(self, run: Run, command: e.Event, observers: Sequence[Observer]) -> None:
        self.command = command
        self._run, self._observers = run, observers
        self._task = run.state.tasks[command.step_id, command.item]
        self._scope = trio.CancelScope()
        self._hurried = False
        if run.state.stop:
            self.hurry()

    @property
    def needs_a_task(self) -> bool:
        """Users' coroutines do, since they can leave a task in any state."""
        if type(self.command) is not e.AttemptStarted:
            return True
        planned = self._run.plan.by_id.get(self._task.step_id)
        return bool(planned and planned.call and planned.call.is_async)

    def hurry(self) -> None:
        """The run is stopping. An attempt is cut short, and anything else gets a grace period."""
        stop = self._run.state.stop
        if type(self.command) is e.AttemptStarted:
            self._hurried = True
            self._scope.cancel()
        elif stop and stop[0] != "fail_fast":
            self._hurried |= self._limit(self._grace_seconds)

    async def carry_out(self) -> Answer:
        command, step = self.command, self._task.step
        kind = type(command)
        if kind is e.TeardownStarted:
            return e.TeardownFinished, {"errors": await self._tear_down()}
        writes = kind is e.QuarantineStarted or (
            kind is e.AttemptStarted and (step.kind == "load" or not step.idempotent)
        )
        if writes or kind is e.CallbackStarted:
            await to_completion(self._run.sync)  # The outside is about to see this run.

        activity = Activity(self._run, self._task)
        seconds = getattr(command, "timeout_seconds", step.timeout_seconds)
        fields = error = None
        try:
            with self._scope:
                if _stragglers and (writes or kind is e.AttemptStarted):
                    await self._wait_for_straggler(seconds)
                if seconds and not is_sent_away(activity) and self._limit(seconds):
                    self._hurried = False
                if not self._scope.cancel_called:
                    fields = await (self._observed if self._observers else self._work)(activity)
        except BaseException as raised:
            if trio.current_effective_deadline() == -inf:  # The supervisor itself has given up.
                self._note_straggler(activity, writes)
                await self._end(activity, None, succeeded=False)
                await trio.lowlevel.checkpoint()  # Raises Cancelled, whatever the work raised.
            error = activity.describe(raised)
        if activity.straggler:
            self._note_straggler(activity, writes)
        timed_out = fields is None and error is None
        if timed_out:
            error = self._overtime(seconds)
        if activity.holds_resources:
            error = await self._end(activity, error, succeeded=fields is not None)
        return self._answer(fields, error, timed_out)

    def _work(self, activity: Activity) -> Awaitable[Fields]:
        command, task, state = self.command, self._task, self._run.state
        key = command.delivery_id if type(command) is e.CallbackStarted else self._step_key()
        where = (state.graph.pipeline.id, state.whole_id, task.step_id, task.item)
        CURRENT.set(Current(*where, command.attempt or 0, key))
        RUNNING.set(self._run)
        if type(command) is e.CallbackStarted:
            from tailrace.engine.deliveries import deliver

            return deliver(activity, command)
        if type(command) is e.QuarantineStarted:
            from tailrace.engine.row_steps import quarantine

            return quarantine(activity, command)
        if activity.planned.reuse:
            from tailrace.incremental import reuse

            return reuse.attempt(activity)
        return attempt(activity)

    def _step_key(self) -> str:
        """A node's key goes by its input, so that redoing earlier steps need not change it."""
        task = self._task
        if task.step.kind != "node":
            return task.idempotency_key
        given = self._run.passing.input_of(task).encode() if task.step.inputs else b""
        return f"{task.key}-{blake2b(given, digest_size=6).hexdigest()}"

    async def _observed(self, activity: Activity) -> Fields:
        with ExitStack() as stack:
            for observer in self._observers:
                stack.enter_context(observer.around(self._run.state, self.command))
            return await self._work(activity)

    def _answer(self, fields: Fields | None, error: ErrorInfo | None, timed_out: bool) -> Answer:
        succeeded, failed, *cut_short = e.ANSWERS[type(self.command)]
        if fields is not None and error is None:
            return succeeded, fields
        if timed_out and cut_short == [e.CallbackTimedOut]:
            return e.CallbackTimedOut, {"error": error}
        stop = self._run.state.stop
        if timed_out and cut_short and self._hurried and stop and stop[0] != "deadline":
            return e.AttemptCancelled, {}
        return failed, {"error": error}

    async def _end(
        self, activity: Activity, error: ErrorInfo | None, *, succeeded: bool
    ) -> ErrorInfo | None:
        self._scope = trio.CancelScope(shield=True)
        if not succeeded:
            self._limit(self._grace_seconds)
        with self._scope:
            return await activity.end(error, succeeded=succeeded)
        return error or self._slow_to_close()

    async def _tear_down(self) -> tuple[ErrorInfo, ...]:
        with self._scope:
            return tuple(await self._run.scopes.close_after(self._task))
        return (self._slow_to_close(),)

    def _note_straggler(self, activity: Activity, writes: bool) -> None:
        key, obstacles = self._task.key, activity.obstacles(writes=writes)

        def forget(_: object) -> None:
            if all(it.done() for it in _stragglers.get(key, ())):
                _stragglers.pop(key, None)

        if obstacles and (writes or type(self.command) is e.AttemptStarted):
            _stragglers[key] = obstacles
            for obstacle in obstacles:
                obstacle.add_done_callback(forget)

    async def _wait_for_straggler(self, timeout_seconds: float | None) -> None:
        with trio.move_on_after(max(timeout_seconds or 0, self._grace_seconds)):
            for obstacle in _stragglers.get(self._task.key, ()):
                await settled(obstacle)
            return
        raise TimeoutError("An earlier attempt is still writing, so this one did not start.")

    def _limit(self, seconds: float) -> bool:
        """Allow no more than this from now on. Returns whether that is less than was allowed."""
        deadline = trio.current_time() + seconds
        sooner = deadline < self._scope.deadline and not self._scope.cancel_called
        if sooner:
            self._scope.deadline = deadline
        return sooner

    def _overtime(self, seconds: float | None) -> ErrorInfo:
        stop = self._run.state.stop
        if self._hurried and stop:
            message = f"It was cut short because {stop[1]}."
        else:
            message = f"It ran past its timeout of {seconds:g} seconds."
        return ErrorInfo(type="TimeoutError", message=message, category="timeout")

    def _slow_to_close(self) -> ErrorInfo:
        message = (
            f"Resources had not closed after the grace period of {self._grace_seconds:g} seconds."
        )
        return ErrorInfo(type="TimeoutError", message=message, category="timeout")

    @property
    def _grace_seconds(self) -> float:
        return self._run.plan.profile.execution.grace_seconds
