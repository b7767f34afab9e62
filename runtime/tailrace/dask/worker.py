"""Carries out orders inside a Dask worker, with the same code that makes an attempt locally."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from contextvars import Context
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from tailrace.core import stamps
from tailrace.core.graph import Graph, Port, Step
from tailrace.core.records import Checkpoint, ErrorInfo, Origin
from tailrace.core.state import State, Task
from tailrace.dask.orders import Kit, Order
from tailrace.engine import attempts, packing, values
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.failures import Failure, describe
from tailrace.engine.host import Host
from tailrace.engine.passing import Passing
from tailrace.engine.run import Run
from tailrace.errors import ConfigurationError, TailraceError
from tailrace.plan.assets import Bound, bind
from tailrace.plan.model import Call, Plan, PlannedStep
from tailrace.plan.reach import Reach
from tailrace.profile import Profile
from tailrace.whereabouts import CURRENT

T = TypeVar("T")

FORGET_AFTER_SECONDS = 3600  # A coordinator that was killed never says that it is done.

LOST = ErrorInfo(
    type="WorkerLost",
    message="The Dask worker that began it was lost before it reported.",
    category="crashed",
)
INTERRUPTED = ErrorInfo(type="Cancelled", message="It was called off.", category="timeout")


class _Guest:
    """What this worker keeps open for one coordinator."""

    def __init__(self) -> None:
        self.host = Host(Profile(), None)
        self.running: dict[str, trio.CancelScope] = {}
        self.unwinding: set[str] = set()  # Those of them that have cleaning up to do.
        self.last_seen = time.monotonic()

    def interrupt(self, ticket: str) -> None:
        if scope := self.running.get(ticket):
            self.host.engine_loop(None).call_soon(scope.cancel)


_guests: dict[str, _Guest] = {}
_lock = threading.Lock()


def perform(sealed: bytes) -> Fields | ErrorInfo:
    """The Dask task. It returns errors, already masked of the secrets that this worker revealed."""
    coordinator, ticket, order = pickle.loads(sealed)
    guest, scope = _welcome(coordinator), trio.CancelScope()
    guest.running[ticket] = scope
    try:
        return Context().run(_perform, guest, ticket, order, scope)
    except Exception as error:
        return describe(error, {})
    finally:
        guest.last_seen = time.monotonic()
        guest.unwinding.discard(ticket)
        del guest.running[ticket]


def interrupt(coordinator: str, tickets: list[str]) -> None:
    if guest := _guests.get(coordinator):
        for ticket in tickets:
            guest.interrupt(ticket)


def dismiss(coordinator: str) -> None:
    if guest := _guests.pop(coordinator, None):
        for ticket in list(guest.running):
            guest.interrupt(ticket)
        give_up = time.monotonic() + Profile().execution.grace_seconds
        while guest.unwinding and time.monotonic() < give_up:
            time.sleep(0.01)
        guest.host.close()


def _welcome(coordinator: str) -> _Guest:
    with _lock:
        if coordinator not in _guests:
            long_ago = time.monotonic() - FORGET_AFTER_SECONDS
            for name, guest in list(_guests.items()):
                if guest.last_seen < long_ago and not guest.running:
                    with suppress(TailraceError):  # There is nobody left to tell.
                        dismiss(name)
            _guests[coordinator] = _Guest()
        return _guests[coordinator]


def _perform(
    guest: _Guest, ticket: str, order: Order, scope: trio.CancelScope
) -> Fields | ErrorInfo:
    host = guest.host
    activity = _activity(host, order)
    # Dask runs a task again by itself when a worker dies. That is for the supervisor to decide.
    if not activity.run.checkpoints.mark(ticket):
        return LOST
    CURRENT.set(order.current)
    if order.trace:
        from opentelemetry import context, propagate

        context.attach(propagate.extract(order.trace))
    call = activity.planned.call
    if activity.planned.kind == "node" and call and not (call.is_async or call.resources):
        return _Direct(activity, host, scope).attempt()
    guest.unwinding.add(ticket)
    try:
        return host.engine_loop(None).spawn(partial(_attempt, activity, order, scope)).result()
    finally:
        if activity.straggler:  # It keeps its slot, and the coordinator can tell when it has ended.
            if not activity.holds_resources:
                guest.unwinding.discard(ticket)
            wait([activity.straggler])


async def _attempt(activity: Activity, order: Order, scope: trio.CancelScope) -> Fields | ErrorInfo:
    fields = error = None
    try:
        with scope:
            if order.to_join:
                from tailrace.dask.joining import join

                fields = await join(activity, order.to_join)
            elif order.source_partition is not None:
                from tailrace.dask.joining import read_file

                fields = await activity.block(read_file, activity, order.commas_elsewhere)
            else:
                fields = await attempts.attempt(activity)
    except BaseException as raised:
        error = activity.describe(raised)
    error = await activity.end(error, succeeded=fields is not None)
    return error or (INTERRUPTED if fields is None else fields)


class _Direct(Activity):
    """A plain function cannot be cancelled, so it may as well run in Dask's own thread."""

    def __init__(self, activity: Activity, host: Host, scope: trio.CancelScope) -> None:
        super().__init__(activity.run, activity.task)
        self._host, self._scope = host, scope

    def attempt(self) -> Fields | ErrorInfo:
        try:
            next(attempts.attempt(self).__await__())
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        except BaseException as error:
            return self.describe(error)
        raise AssertionError("Nothing here suspends.")

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def _on_loop(self, call: Call, function: Callable[[], Any]) -> Any:
        """It has returned an awaitable after all."""

        async def cancellable() -> Any:
            with self._scope:
                return await Activity._on_loop(self, call, function)
            raise Failure(INTERRUPTED)

        return self._host.engine_loop(None).spawn(cancellable).result()


class _Given(Passing):
    def __init__(self, order: Order) -> None:
        self._order = order

    def input_of(self, task: Task) -> str:
        return self._order.value

    def rows(self, port: Port) -> tuple[Checkpoint, int]:
        return self._order.rows[port]


def _activity(host: Host, order: Order) -> Activity:
    """An attempt in a run of one step, which has no log."""
    where = order.current
    plan = _plan(order.kit, where.pipeline_id, order.is_partition)
    for packed in order.classes:
        values.name_of(_unpack(packed))
    started = stamps.run_started(where.run_id, datetime.now(UTC), plan.graph, params=order.params)
    checkpoints = Checkpoints(order.state_folder, order.run_key, order.bucket)
    checkpoints.suffixes = order.suffixes
    run = Run(plan, _assets(plan, order), None, checkpoints, State.of(started), [], None)  # type: ignore[arg-type]
    run.passing, run.shared_scope = _Given(order), host.scopes[-1]
    run.coroutine_loop = partial(host.coroutine_loop, plan.async_library, None)
    return Activity(run, Task(plan.steps[0].step, where.step_id, where.item, order.task_key))


def _assets(plan: Plan, order: Order) -> Bound:
    if not plan.profile.assets:
        return Bound(plan.graph, {}, {})
    params = {name: values.load(text, order.state_folder) for name, text in order.params.items()}
    defaults = {name: it.default for name, it in plan.params.items() if it.default is not None}
    bound = bind(plan, {**defaults, **params})
    if (location := bound.graph.steps[0].location) != order.location:
        raise ConfigurationError(
            f"The source of step {order.current.step_id!r} is {order.location} to the coordinator, "
            f"and {location} to this worker. Name it so that it is the same on every machine."
        )
    if order.source_partition is None:
        return bound
    ((name, source),) = bound.sources.items()
    return replace(bound, sources={name: source.partition(order.source_partition)})


@lru_cache(maxsize=256)
def _plan(packed: bytes, pipeline_id: str, is_partition: bool) -> Plan:
    kit: Kit = _unpack(packed)
    planned = kit.planned
    if planned.call and kit.fingerprint not in (None, Reach(planned.call.function).fingerprint):
        raise ConfigurationError(
            f"This Dask worker has another version of {planned.call.name}(), or of what it calls, "
            "than the coordinator. Deploy the same code to both, and restart the workers."
        )
    if is_partition and planned.rows:
        from tailrace.dask.joining import for_one_partition

        planned = replace(planned, rows=for_one_partition(planned.rows))
    profile = Profile(assets=kit.assets)
    profile.execution = replace(kit.execution, executor="local", scheduler=None, workers=None)
    pipeline = PlannedStep(step=Step(id=pipeline_id, kind="pipeline"))
    return Plan(
        graph=Graph(pipeline=pipeline.step, steps=(replace(planned.step, needs=()),)),
        pipeline=pipeline,
        steps=(planned,),
        profile=profile,
        resources=kit.resources,
        available=kit.resources,
        params=kit.params,
        quarantines={},
        async_library=kit.async_library,
        diagnostics=(),
        origin=Origin(),
    )


def _unpack(packed: bytes) -> Any:
    return packing.unpack(packed, "Dask worker")
