"""Takes one run from its admission, through its supervisor, to its release."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tailrace.engine.admission import Admission
from tailrace.engine.request import NO_INPUT, Control, RunOptions, Unfinished
from tailrace.engine.result import RunFailed, RunResult
from tailrace.engine.run import Run
from tailrace.engine.signals import wait_for
from tailrace.engine.supervisor import Supervisor
from tailrace.engine.threads import to_completion
from tailrace.errors import RunRefused
from tailrace.plan.model import Plan
from tailrace.whereabouts import refuse_while_importing

if TYPE_CHECKING:
    from tailrace.core.records import Remains
    from tailrace.engine.host import Host
    from tailrace.engine.loops import Loop
    from tailrace.engine.observers import Observer
    from tailrace.log import Log
    from tailrace.plan.blueprint import Target

T = TypeVar("T", covariant=True)


class Launcher:
    """Works for one caller. `caller` is the loop on which that one waits, if it does not block."""

    def __init__(
        self,
        host: Host,
        plan: Callable[[Target], Plan],
        observers: Callable[[], list[Observer]],
        caller: Loop | None,
    ) -> None:
        self.host, self.caller = host, caller
        self._plan, self._observers = plan, observers

    @property
    def log(self) -> Log:
        return self.host.log

    def block(
        self, target: Target, options: RunOptions, control: Control, value: Any, cancel: str | None
    ) -> RunResult[Any]:
        """Like `execute`, but what blocks is done in the calling thread, which saves two hops."""
        try:
            run = self._admit(target, options, control, value, cancel)
        except Unfinished:
            work = partial(self.execute, target, options, control, value, cancel)
            return wait_for(self.host.engine_loop(None).spawn(work), control)
        if isinstance(run, RunResult):
            return run
        try:
            if run.opening:
                supervisor = Supervisor(run, control, self._observers())
                wait_for(self.host.engine_loop(None).spawn(supervisor.supervise), control)
        finally:
            self._release(run, control)
        return _result_of(run)

    async def execute(
        self,
        target: Target | Plan,
        options: RunOptions,
        control: Control,
        value: Any = NO_INPUT,
        cancel: str | None = None,
    ) -> RunResult[Any]:
        """One whole run, on the engine's loop."""
        try:
            run = await to_completion(self._admit, target, options, control, value, cancel)
        except Unfinished as refusal:
            earlier = refusal
        else:
            if isinstance(run, RunResult):
                return run
            try:
                if run.opening:
                    await Supervisor(run, control, self._observers()).supervise()
            finally:
                await to_completion(self._release, run, control)
            return _result_of(run)
        if cancel:
            raise earlier
        resumed = await self.execute(target, {"run_id": earlier.run_id}, control)
        if not resumed.success:
            raise RunRefused(f"{earlier}\n\n{RunFailed(resumed)}")
        return await self.execute(target, options, control, value)

    def equip(self, run: Run) -> None:
        run.coroutine_loop = partial(self.host.coroutine_loop, run.plan.async_library, self.caller)
        run.shared_scope = self.host.scopes[-1]

    def _admit(
        self,
        target: Target | Plan,
        options: RunOptions,
        control: Control,
        value: Any,
        cancel: str | None,
    ) -> Run | RunResult[Any]:
        refuse_while_importing()
        plan, host = target if isinstance(target, Plan) else self._plan(target), self.host
        admission = Admission(plan, host.log, host.folder, self._observers(), options)
        run = _claim(admission, value, cancel)
        if not isinstance(run, Run):
            return RunResult(admission.run_id, plan.id, run, (), host.folder, admission.rerun)
        self.equip(run)
        host.enter(control, admission.run_id)
        return run

    def _release(self, run: Run, control: Control) -> None:
        try:
            run.release()
        finally:
            self.host.leave(control)


class Series(Protocol[T]):
    """A job that is made of runs: a backfill or a stream."""

    async def carry_out(self, launcher: Launcher, control: Control) -> T:
        """Called on the engine's loop, and stopped only through `control`."""


def _claim(admission: Admission, value: Any, cancel: str | None) -> Run | Remains:
    """A `Run` comes claimed, and must be released."""
    record = None
    if admission.is_made_up:
        admission.log.claim_new(admission.run_id)
    else:
        record = admission.log.claim(admission.run_id)
    admitted: Run | Remains | None = None
    try:
        if record is None:
            admitted = admission.start(value)
        else:
            from tailrace.engine.resumption import readmit

            admitted = readmit(admission, record, value, cancel)
        return admitted
    finally:
        if not isinstance(admitted, Run):
            admission.log.release(admission.run_id)


def _result_of(run: Run) -> RunResult[Any]:
    state, plan, folder = run.state, run.plan, run.checkpoints.state_folder
    return RunResult(
        state.run_id, plan.id, state, run.events, folder, run.unheeded, plan.diagnostics
    )
