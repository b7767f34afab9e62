"""Tools for testing pipelines. `tailrace.pytest_plugin` offers each as a fixture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from msgspec import Struct

from tailrace.assets import MemoryTable, WriteMode
from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.engine.clock import CLOCK, Clock
from tailrace.engine.observers import OBSERVERS, Observer
from tailrace.errors import TransientError

__all__ = ["CallbackRecorder", "Called", "Faults", "MemoryAssets", "MemoryTable", "VirtualClock"]


class _Installable(Observer):
    """Within `with`, it applies to every run that starts in this process."""

    def __enter__(self) -> Self:
        OBSERVERS.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        OBSERVERS.remove(self)


class Called(Struct, frozen=True):
    hook: str
    callback: str
    step_id: str | None
    attempt: int | None
    event_id: str
    is_async: bool


class CallbackRecorder(_Installable):
    """Notes each call of a pipeline's own callbacks, in order."""

    def __init__(self) -> None:
        self.calls: list[Called] = []
        self._completed: set[str] = set()

    @property
    def events(self) -> list[str]:
        """The hook of each call."""
        return [call.hook for call in self.calls]

    def was_awaited(self, hook: str) -> bool:
        """Whether an `async def` callback of this hook ran to its end."""
        calls = (call for call in self.calls if call.hook == hook and call.is_async)
        return any(call.event_id in self._completed for call in calls)

    def committed(self, state: State, events: Sequence[e.Event]) -> None:
        for event in events:
            if isinstance(event, e.CallbackStarted):
                delivery = state.deliveries[event.delivery_id]
                place = (event.step_id, event.attempt, delivery.id)
                self.calls.append(
                    Called(delivery.hook, event.callback, *place, delivery.callback.is_async)
                )
            elif isinstance(event, e.CallbackCompleted):
                self._completed.add(event.delivery_id)


class _Fault(Struct):
    step_id: str | None
    hook: str | None
    error: BaseException | None
    remaining: float


class Faults(_Installable):
    """Makes attempts and callbacks raise, instead of running."""

    def __init__(self) -> None:
        self._faults: list[_Fault] = []

    def fail(
        self,
        step: str | None = None,
        error: BaseException | None = None,
        *,
        hook: str | None = None,
        times: float = 1,
    ) -> None:
        """Fail a step's next attempts or, with `hook`, its callbacks. No step means the pipeline.

        The error is a TransientError unless one is given. `times=math.inf` never lets up.
        """
        self._faults.append(_Fault(step, hook, error, times))

    def around(self, state: State, command: e.Event) -> AbstractContextManager[object]:
        for fault in self._faults:
            if (fault.step_id, fault.hook) == (command.step_id, command.hook) and fault.remaining:
                fault.remaining -= 1
                raise fault.error or TransientError("This fault was injected.")
        return nullcontext()


class VirtualClock(Clock):
    """Stands still while there is work, and jumps when a run has only a delay left to wait for.

    Timeouts of steps and callbacks stay in real time, since their code does.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self._start = self._now = start or datetime.now(UTC)

    @property
    def elapsed_seconds(self) -> float:
        return (self._now - self._start).total_seconds()

    def advance(self, seconds: float) -> None:
        self._now += timedelta(seconds=seconds)

    def now(self) -> datetime:
        return self._now

    def seconds_until(self, moment: datetime, *, idle: bool) -> float:
        if idle:
            self._now = max(self._now, moment)
        return super().seconds_until(moment, idle=idle)

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """Within this, runs that the current thread or task starts use this clock."""
        token = CLOCK.set(self)
        try:
            yield self
        finally:
            CLOCK.reset(token)


class MemoryAssets(dict[str, dict[str, Any]]):
    """A profile's `assets`, all in memory: `profile.replace(assets=memory)`."""

    def source(self, name: str, rows: Any) -> None:
        """Rows are a frame, or a list of dicts or records."""
        self[name] = {"plugin": "memory", "frame": MemoryTable(rows)}

    def sink(self, name: str, write_mode: WriteMode = "overwrite") -> MemoryTable:
        """After the run, the table's `.records` and `.frame` have what was published."""
        table = MemoryTable()
        self[name] = {"plugin": "memory", "frame": table, "write_mode": write_mode}
        return table
