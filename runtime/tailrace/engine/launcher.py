"""What a Runtime lends to a job that is made of runs: a backfill or a stream."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from tailrace.engine.host import Host
from tailrace.engine.loops import Loop
from tailrace.engine.request import Control, RunOptions
from tailrace.engine.result import RunResult
from tailrace.log import Log
from tailrace.plan.model import Plan

T = TypeVar("T", covariant=True)


class Launcher(NamedTuple):
    host: Host
    log: Log
    caller: Loop | None
    execute: Callable[[Plan, RunOptions, Control], Awaitable[RunResult[Any]]]


class Series(Protocol[T]):
    async def carry_out(self, launcher: Launcher, control: Control) -> T:
        """Called on the engine's loop, and stopped only through `control`."""
