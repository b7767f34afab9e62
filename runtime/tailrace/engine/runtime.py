"""`Runtime`: serves many runs at once, from any thread or event loop."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, Unpack, cast, overload
from weakref import WeakKeyDictionary

from tailrace.engine.host import Host
from tailrace.engine.launcher import Launcher, Series
from tailrace.engine.live import Feed, LiveEvents
from tailrace.engine.loops import Loop, callers_loop, outlast
from tailrace.engine.observers import Observer, process_observers
from tailrace.engine.request import ASKED_TO_CANCEL, NO_INPUT, Control, ResumeOptions, RunOptions
from tailrace.engine.result import RunResult
from tailrace.engine.scopes import Scope
from tailrace.engine.signals import StoppedBySigterm, interrupt, wait_for
from tailrace.engine.threads import in_background
from tailrace.errors import ConfigurationError, RunRefused, TailraceError, suggest, with_article
from tailrace.log import Log
from tailrace.plan.blueprint import Target
from tailrace.plan.model import Plan
from tailrace.plan.planner import make_plan
from tailrace.profile import Profile
from tailrace.whereabouts import refuse_while_importing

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
                f"A profile is a Profile(...), not {with_article(type(profile))}."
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
                f"This is {with_article(type(target))}, which cannot be run. Give a Pipeline "
                "class or a flow."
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
        work = partial(self._launcher(caller).execute, target, options, control, value)
        return _checked(await self._await(work, control, caller), options)

    def backfill(
        self, target: Any, over: Mapping[str, Iterable[Any]], /, **options: Unpack[BackfillOptions]
    ) -> BackfillResult:
        """Run once for each value of some params, but for those that have succeeded before."""
        from tailrace.incremental.backfill import Backfill

        return _checked(self._block_on(Backfill(self.plan(target), over, options)), options)

    def stream(self, target: Any, /, **options: Unpack[StreamOptions]) -> StreamResult:
        """Run a pipeline for each batch of new rows, until it is stopped or a batch fails."""
        from tailrace.streams.query import Query

        return _checked(self._block_on(Query(self.plan(target), options)), options)

    async def astream(self, target: Any, /, **options: Unpack[StreamOptions]) -> StreamResult:
        """Like `stream`. Cancelling the caller stops it, once the current batch has ended."""
        from tailrace.streams.query import Query

        refuse_while_importing()
        caller, control = callers_loop(), Control()
        work = partial(Query(self.plan(target), options).carry_out, self._launcher(caller), control)
        return _checked(await self._await(work, control, caller), options)

    def resume(
        self, run_id: str, target: Target | None = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Any]:
        """Run an id again. Without a target, the one that the log names is imported."""
        self.log.require(run_id)
        target = target or self._recorded_target(run_id)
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
                    now = self.log.require(record.run_id)
                    if now.status == "interrupted":  # Or else another process has recovered it.
                        refusals.append(str(refusal))
        if refusals:
            raise RunRefused("\n\n".join([*refusals, "Every other run was recovered."]))
        return results

    def cancel(self, run_id: str, target: Target | None = None) -> None:
        """Ask a run's owner to cancel it. One with no owner is resumed here, to be cancelled."""
        status = self.log.require(run_id).status
        if status == "running":
            self.log.request_cancel(run_id)
            self._host.cancel(run_id, ASKED_TO_CANCEL)
        elif status == "interrupted":
            self._cancel_orphan(run_id, target)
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
        from tailrace.engine import recorded

        if isinstance(run, str):
            result = recorded.from_log(self.log, run, self._host.folder, until)
        else:
            result = recorded.from_file(run, self._host.folder, until)
        if deliver and result.state:
            from tailrace.engine.redelivery import redeliver

            redeliver(self._launcher(None), self.plan(deliver), result.state, result.events)
        return result

    def prune(self, *, older_than: timedelta = timedelta(0), failed: bool = False) -> list[str]:
        """Drop the events and files of runs that succeeded or, with `failed`, that finished."""
        from tailrace.engine import pruning
        from tailrace.incremental import reuse

        if not isinstance(older_than, timedelta):
            raise ConfigurationError(
                "`older_than` is a timedelta, such as timedelta(days=7), not "
                f"{with_article(type(older_than))}."
            )
        reuse.prune(self._host.folder, datetime.now(UTC) - older_than)
        return pruning.prune(
            self.log,
            self._host.folder,
            older_than=older_than,
            failed=failed,
            bucket=self.profile.checkpoints,
        )

    def _cancel_orphan(self, run_id: str, target: Target | None) -> None:
        from tailrace.engine.abandonment import abandon

        recorded = self.log.require(run_id).pipeline_id
        try:
            target = target or self._recorded_target(run_id)
            if recorded not in (found := self.plan(target).id, f"{found}.stream"):
                raise RunRefused(f"It is the pipeline {found!r}, not {recorded!r}.")
        except Exception as fault:  # Importing a user's module can raise anything.
            abandon(self.log, run_id, fault)
        else:
            options: RunOptions = {"run_id": run_id, "raise_on_failure": False}
            self._run(target, NO_INPUT, options, ASKED_TO_CANCEL)

    def _run(
        self, target: Target, value: Any, options: RunOptions, cancel: str | None = None
    ) -> RunResult[Any]:
        self._refuse_to_block_the_loop()
        control = Control()
        with StoppedBySigterm(control):
            result = self._launcher(None).block(target, options, control, value, cancel)
        return _checked(result, options)

    async def _await(self, work: Callable[[], Awaitable[T]], control: Control, caller: Loop) -> T:
        with StoppedBySigterm(control):
            working = self._host.engine_loop(caller).spawn(work)
            return await outlast(working, partial(interrupt, control))

    def _block_on(self, series: Series[T]) -> T:
        refuse_while_importing()
        self._refuse_to_block_the_loop()
        control = Control()
        work = partial(series.carry_out, self._launcher(None), control)
        with StoppedBySigterm(control):
            return wait_for(self._host.engine_loop(None).spawn(work), control)

    def _refuse_to_block_the_loop(self) -> None:
        if self._host.owns_this_thread():
            raise TailraceError(
                "run() would block the loop that it needs. Write `await rt.arun()`."
            )

    def _recorded_target(self, run_id: str) -> Target:
        from tailrace.engine.recorded import origin_of
        from tailrace.loading import load_recorded_target

        return load_recorded_target(origin_of(self.log, run_id), run_id)

    def _launcher(self, caller: Loop | None) -> Launcher:
        return Launcher(self._host, self.plan, self._watchers, caller)

    def _watchers(self) -> list[Observer]:
        return [*process_observers(), *self.observers, *self._feed.as_observers()]


def _checked(result: Result, options: Mapping[str, object]) -> Result:
    if options.get("raise_on_failure", True):
        result.raise_for_failure()
    return result
