"""A run that this process has claimed: its state, and all that working on it takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.core.events import AttemptSucceeded, Event, RunResumed, RunStarted
from tailrace.core.records import Checkpoint
from tailrace.core.state import State
from tailrace.engine import values
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.loops import Loop
from tailrace.engine.passing import Passing
from tailrace.engine.scopes import RunScopes, Scope
from tailrace.errors import LogError
from tailrace.log import Log
from tailrace.plan.assets import Bound
from tailrace.plan.model import Plan

if TYPE_CHECKING:
    from tailrace.incremental.holds import Holds
    from tailrace.streams.supply import Supply


class Run:
    coroutine_loop: Callable[[], Loop]
    shared_scope: Scope
    holds: Holds | None = None  # Set if it has cursors and work to do.
    supply: Supply | None = None  # Set if a stream has started it, as a batch.
    unheeded: tuple[str, ...] = ()  # The steps to rerun, if it had succeeded already.

    def __init__(
        self,
        plan: Plan,
        assets: Bound,
        log: Log,
        checkpoints: Checkpoints,
        state: State,
        events: list[Event],
        opening: RunStarted | RunResumed | None,
    ) -> None:
        self.plan, self.assets, self.log, self.checkpoints = plan, assets, log, checkpoints
        self.state = state
        self.events = events  # All that are committed.
        self.opening = opening  # The event to go on with. None if there is nothing left to do.
        self.passing = Passing(state)

    @cached_property
    def scopes(self) -> RunScopes:
        return RunScopes(self.plan, self.state, self.shared_scope, self.coroutine_loop)

    def params(self) -> dict[str, Any]:
        """A fresh copy, so that no step can change what another sees."""
        folder, stored = self.checkpoints.state_folder, self.state.started.params
        return {name: values.load(text, folder) for name, text in stored.items()}

    def sync(self) -> None:
        """Make all that is recorded survive a loss of power. It blocks."""
        try:
            self.checkpoints.sync()
        except OSError as error:
            raise LogError(
                f"A checkpoint in {self.checkpoints.state_folder} cannot be synced: {error}. "
                "Make sure that the disk has room, then run the same id again."
            ) from None
        self.log.sync()

    def release(self) -> None:
        try:
            self.sync()  # First: a log that a power cut left unfinished would still need the files.
            if self.state.status == "succeeded" and (spent := self._spent_checkpoints()):
                lasting = {*self._lasting_files()}
                for checkpoints in spent:
                    checkpoints.sweep(keep=lasting)
        finally:
            self.log.release(self.state.run_id)

    def _spent_checkpoints(self) -> list[Checkpoints]:
        part, own = self.state.started.part, self.checkpoints
        if part is None:
            return [own] if own.may_exist else []
        if part.role != "last":  # Later parts read them, and the last clears up after all.
            return []
        from tailrace.engine import parts

        return [own, *parts.checkpoints_of_siblings(self.state, own)]

    def _lasting_files(self) -> Iterator[str]:
        yield from values.frames_in(self.passing.result())
        for task in self.state.tasks.values():
            for port, rows in task.result.outputs.items() if task.result else ():
                stored = task.step.rejects_to.get(port) or port in dict(task.quarantined)
                if rows.invalid_count and not stored:
                    yield rows.invalid.path


RUNNING: ContextVar[Run] = ContextVar("tailrace.run")
"""The run that the calling step or callback belongs to."""


def files_of(result: AttemptSucceeded) -> Iterator[Checkpoint]:
    yield from result.files
    for rows in result.outputs.values():
        yield from (rows.valid, rows.invalid)
