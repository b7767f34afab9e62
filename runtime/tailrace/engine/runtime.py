"""`Runtime`: serves many runs at once, from any thread or event loop."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, Unpack, cast, overload
from weakref import WeakKeyDictionary

from tailrace.core.events import Event
from tailrace.core.state import State
from tailrace.engine import pruning, recorded
from tailrace.engine.admission import Admission
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.host import Host
from tailrace.engine.launcher import Launcher, Series
from tailrace.engine.live import Feed, LiveEvents
from tailrace.engine.loops import Loop, callers_loop, outlast
from tailrace.engine.observers import Observer, process_observers
from tailrace.engine.request import NO_INPUT, Control, ResumeOptions, RunOptions, Unfinished
from tailrace.engine.result import RunFailed, RunResult
from tailrace.engine.run import Run
from tailrace.engine.scopes import Scope
from tailrace.engine.signals import StoppedBySigterm, interrupt, wait_for
from tailrace.engine.supervisor import Supervisor
from tailrace.engine.threads import in_background, to_completion
from tailrace.errors import ConfigurationError, RunRefused, TailraceError, suggest
from tailrace.loading import load_recorded_target, refuse_while_importing
from tailrace.log import Log
from tailrace.plan.assets import Bound
from tailrace.plan.blueprint import Target
from tailrace.plan.model import Plan
from tailrace.plan.planner import make_plan
from tailrace.profile import Profile

if TYPE_CHECKING:
    from tailrace.incremental.backfill import BackfillOptions, BackfillResult
    from tailrace.streams.settings import StreamOptions, StreamResult

T = TypeVar("T")
Result = TypeVar("Result", RunResult[Any], "BackfillResult", "StreamResult")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)


class TypedTarget(Target, Protocol[In, Out]):
    def _result(self, value: In) -> Out: ...


class Runtime:
    """Keeps the log, plans and `runtime`-scoped resources open. Use it in `with` or `async with`.

    `log` replaces the profile's, and stays the caller's to close.
    """

    def __init__(
        self,
        profile: Profile | None = None,
        *,
        observers: Sequence[Observer] = (),
        log: Log | None = None,
    ) -> None:
        if not isinstance(profile, Profile | None):
            raise ConfigurationError(
                f"A profile is a Profile(...), not a {type(profile).__name__}."
            )
        self.profile = profile or Profile()
        self.observers = list(observers)
        self._host = Host(self.profile, log)
        self._feed = Feed()
        self._plans: WeakKeyDictionary[Target, Plan] = WeakKeyDictionary()

    @classmethod
    def for_one_run(cls, profile: Profile | None) -> Self:
        """Its pooled resources close with the run, whose result then tells how that went."""
        runtime = cls(profile)
        runtime._host.scopes[0] = Scope(is_for_one_run=True)
        return runtime

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await outlast(in_background(copy_context(), self._close, error), lambda _: None)

    def close(self) -> None:
        """Cancel the runs that are still going, then close the pooled resources and the log."""
        self._close(None)

    def _close(self, error: BaseException | None) -> None:
        try:
            self._host.close(hurried=not isinstance(error, Exception | None))
        except TailraceError as fault:
            if error is None:
                raise
            error.add_note(str(fault))  # The first error stays the primary one.
        finally:
            self._feed.close()

    @property
    def log(self) -> Log:
        return self._host.log

    def events(self, *, buffer: int = 10_000) -> LiveEvents:
        """The events of this Runtime's runs from now on: `async for event in rt.events()`."""
        live = LiveEvents(buffer)
        self._feed.subscribe(live)
        return live

    def plan(self, target: Target) -> Plan:
        if not hasattr(target, "blueprint"):
            raise ConfigurationError(
                f"A {type(target).__name__} cannot be run. Give a Pipeline class or a flow."
            )
        plan = self._plans.get(target)
        if plan is None:
            plan = self._plans[target] = make_plan(target, self.profile)
        return plan

    def override_resource(self, name: str, **binding: Any) -> None:
        """Bind a resource anew for later runs, by `provider=` and its options or by `value=`."""
        if name not in self.profile.resources:
            raise ConfigurationError(
                f"Profile {self.profile.name!r} has no resource {name!r} to override. "
                f"{suggest(name, self.profile.resources)}"
            )
        if "provider" in binding:
            binding.setdefault("scope", self.profile.resources[name].get("scope", "run"))
        self.profile = self.profile.replace(resources={name: binding})
        self._plans = WeakKeyDictionary()
        self._host.scopes.append(Scope())

    @overload
    def run(
        self, target: TypedTarget[In, Out], value: In = ..., /, **options: Unpack[RunOptions]
    ) -> RunResult[Out]: ...
    @overload
    def run(self, target: type[Any], /, **options: Unpack[RunOptions]) -> RunResult[Any]: ...
    def run(
        self, target: Any, value: Any = NO_INPUT, /, **options: Unpack[RunOptions]
    ) -> RunResult[Any]:
        """Run a pipeline or a flow, or resume it if `run_id` has been used before."""
        return self._run(target, value, options)

    @overload
    async def arun(
        self, target: TypedTarget[In, Out], value: In = ..., /, **options: Unpack[RunOptions]
    ) -> RunResult[Out]: ...
    @overload
    async def arun(self, target: type[Any], /, **options: Unpack[RunOptions]) -> RunResult[Any]: ...
    async def arun(
        self, target: Any, value: Any = NO_INPUT, /, **options: Unpack[RunOptions]
    ) -> RunResult[Any]:
        """Like `run`. Cancelling the caller cancels the run, and waits until that is recorded."""
        caller, control = callers_loop(), Control()
        work = partial(self._execute, target, options, control, value=value, caller=caller)
        return _checked(await self._await(work, control, caller), options)

    def backfill(
        self, target: Any, over: Mapping[str, Iterable[Any]], /, **options: Unpack[BackfillOptions]
    ) -> BackfillResult:
        """Run once for each value of some params, but for those that have succeeded before."""
        from tailrace.incremental.backfill import Backfill

        control = Control()
        work = self._series(Backfill(self.plan(target), over, options), control, None)
        return _checked(self._block_on(work, control), options)

    def stream(self, target: Any, /, **options: Unpack[StreamOptions]) -> StreamResult:
        """Run a pipeline for each batch of new rows, until it is stopped or a batch fails."""
        from tailrace.streams.query import Query

        control = Control()
        work = self._series(Query(self.plan(target), options), control, None)
        return _checked(self._block_on(work, control), options)

    async def astream(self, target: Any, /, **options: Unpack[StreamOptions]) -> StreamResult:
        """Like `stream`. Cancelling the caller stops it, once the current batch has ended."""
        from tailrace.streams.query import Query

        caller, control = callers_loop(), Control()
        query = Query(self.plan(target), options)
        work = self._series(query, control, caller)
        return _checked(await self._await(work, control, caller), options)

    def resume(
        self, run_id: str, target: Target | None = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Any]:
        """Run an id again. Without a target, the one that the log names is imported."""
        target = target or load_recorded_target(recorded.origin_of(self.log, run_id), run_id)
        recorded.require(self.log, run_id)
        return self._run(target, NO_INPUT, cast(RunOptions, {**options, "run_id": run_id}))

    def recover(self, *targets: Target) -> list[RunResult[Any]]:
        """Resume, oldest first, every run of these targets whose process died."""
        by_id = {self.plan(target).id: target for target in targets}
        results, refusals = [], []
        for record in reversed(self.log.runs(status="interrupted")):
            if target := by_id.get(record.pipeline_id):
                try:
                    results.append(self.resume(record.run_id, target, raise_on_failure=False))
                except RunRefused as refusal:
                    now = recorded.require(self.log, record.run_id)
                    if now.status == "interrupted":  # Or else another process has recovered it.
                        refusals.append(str(refusal))
        if refusals:
            raise RunRefused("\n\n".join([*refusals, "Every other run was recovered."]))
        return results

    def cancel(self, run_id: str, target: Target | None = None) -> None:
        """Ask a run's owner to cancel it. One with no owner is resumed here, to be cancelled."""
        status, cause = recorded.require(self.log, run_id).status, "someone asked to cancel it"
        if status == "running":
            self.log.request_cancel(run_id)
            self._host.cancel(run_id, cause)
        elif status == "interrupted":
            target = target or load_recorded_target(recorded.origin_of(self.log, run_id), run_id)
            self._run(target, NO_INPUT, {"run_id": run_id, "raise_on_failure": False}, cause)
        else:
            raise RunRefused(f"Run {run_id!r} has finished ({status}). There is nothing to cancel.")

    def replay(
        self,
        run: str | os.PathLike[str],
        *,
        until: int | None = None,
        deliver: Target | None = None,
    ) -> RunResult[Any]:
        """The result of a run from its log alone, or from the `Path` of an exported log.

        No user code runs, unless `deliver` names the target whose callbacks to call again.
        """
        if isinstance(run, str):
            result = recorded.from_log(self.log, run, self._host.folder, until)
        else:
            result = recorded.from_file(run, self._host.folder, until)
        if deliver and result.state:
            self._redeliver(self.plan(deliver), result.state, result.events)
        return result

    def prune(self, *, older_than: timedelta = timedelta(0), failed: bool = False) -> list[str]:
        """Drop the events and files of runs that succeeded or, with `failed`, that finished."""
        from tailrace.incremental import reuse

        reuse.prune(self._host.folder, datetime.now(UTC) - older_than)
        return pruning.prune(
            self.log,
            self._host.folder,
            older_than=older_than,
            failed=failed,
            bucket=self.profile.checkpoints,
        )

    def _run(
        self, target: Target, value: Any, options: RunOptions, cancel: str | None = None
    ) -> RunResult[Any]:
        self._refuse_to_block_the_loop()
        control = Control()
        with StoppedBySigterm(control):
            try:
                run = self._admit(target, value, options, control, None, cancel)
            except Unfinished:
                work = partial(self._execute, target, options, control, value, cancel=cancel)
                return _checked(
                    wait_for(self._host.engine_loop(None).spawn(work), control), options
                )
            if isinstance(run, RunResult):
                return run
            try:
                if run.opening:
                    supervisor = Supervisor(run, control, self._watchers())
                    wait_for(self._host.engine_loop(None).spawn(supervisor.supervise), control)
            finally:
                self._release(run, control)
        return _checked(_result_of(run), options)

    async def _execute(
        self,
        target: Target | Plan,
        options: RunOptions,
        control: Control,
        value: Any = NO_INPUT,
        caller: Loop | None = None,
        cancel: str | None = None,
    ) -> RunResult[Any]:
        """One whole run, on the engine's loop."""
        try:
            run = await to_completion(self._admit, target, value, options, control, caller, cancel)
        except Unfinished as refusal:
            earlier = refusal
        else:
            if isinstance(run, RunResult):
                return run
            try:
                if run.opening:
                    await Supervisor(run, control, self._watchers()).supervise()
            finally:
                await to_completion(self._release, run, control)
            return _result_of(run)
        if cancel:
            raise earlier
        resumed = await self._execute(target, {"run_id": earlier.run_id}, control, caller=caller)
        if not resumed.success:
            raise RunRefused(f"{earlier}\n\n{RunFailed(resumed)}")
        return await self._execute(target, options, control, value, caller)

    def _series(
        self, series: Series[T], control: Control, caller: Loop | None
    ) -> Callable[[], Awaitable[T]]:
        refuse_while_importing()
        launcher = Launcher(self._host, self.log, caller, partial(self._execute, caller=caller))
        return partial(series.carry_out, launcher, control)

    async def _await(self, work: Callable[[], Awaitable[T]], control: Control, caller: Loop) -> T:
        with StoppedBySigterm(control):
            working = self._host.engine_loop(caller).spawn(work)
            return await outlast(working, partial(interrupt, control))

    def _block_on(self, work: Callable[[], Awaitable[T]], control: Control) -> T:
        self._refuse_to_block_the_loop()
        with StoppedBySigterm(control):
            return wait_for(self._host.engine_loop(None).spawn(work), control)

    def _refuse_to_block_the_loop(self) -> None:
        if self._host.owns_this_thread():
            raise TailraceError(
                "run() would block the loop that it needs. Write `await rt.arun()`."
            )

    def _admit(
        self,
        target: Target | Plan,
        value: Any,
        options: RunOptions,
        control: Control,
        caller: Loop | None,
        cancel: str | None = None,
    ) -> Run | RunResult[Any]:
        refuse_while_importing()
        plan, host = target if isinstance(target, Plan) else self.plan(target), self._host
        admission = Admission(plan, host.log, host.folder, self._watchers(), options)
        run = admission.admit(value, cancel)
        if not isinstance(run, Run):
            return RunResult(admission.run_id, plan.id, run, (), host.folder)
        self._equip(run, caller)
        host.enter(control, admission.run_id)
        return run

    def _equip(self, run: Run, caller: Loop | None) -> None:
        run.coroutine_loop = partial(self._host.coroutine_loop, run.plan.async_library, caller)
        run.shared_scope = self._host.scopes[-1]

    def _release(self, run: Run, control: Control) -> None:
        try:
            run.release()
        finally:
            self._host.leave(control)

    def _redeliver(self, plan: Plan, final: State, events: Sequence[Event]) -> None:
        from tailrace.engine.redelivery import redeliver

        checkpoints = Checkpoints(self._host.folder, final.root.key)
        assets, state = Bound(final.graph, {}, {}), State.of(final.started)
        run = Run(plan, assets, self.log, checkpoints, state, [], None)
        self._equip(run, None)
        self._host.engine_loop(None).spawn(partial(redeliver, run, events)).result()

    def _watchers(self) -> list[Observer]:
        return [*process_observers(), *self.observers, *self._feed.as_observers()]


def _result_of(run: Run) -> RunResult[Any]:
    return RunResult.of(run.state, run.events, run.checkpoints.state_folder)


def _checked(result: Result, options: Mapping[str, object]) -> Result:
    if options.get("raise_on_failure", True):
        result.raise_for_failure()
    return result
