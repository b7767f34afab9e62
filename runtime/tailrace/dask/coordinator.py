"""Has workers make an attempt, and waits for them.

Each order has a ticket, and whoever first marks that among the run's checkpoints settles its fate:
a worker, by beginning it, or the coordinator, by calling it off. So an order is begun at most once,
and one that was never begun can be sent again without anyone's leave.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from math import inf
from uuid import uuid4

import trio
from msgspec.structs import replace

from tailrace.core.records import Checkpoint, ErrorInfo
from tailrace.dask.cluster import Cluster, Outcome, open_cluster
from tailrace.dask.orders import Order, order_for
from tailrace.dask.worker import LOST
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.failures import Failure, from_worker
from tailrace.engine.held import Held
from tailrace.engine.loops import settled
from tailrace.engine.run import Run
from tailrace.engine.threads import to_completion
from tailrace.engine.values import HOLDS_SECRET, CannotStore
from tailrace.plan.model import Binding, Call
from tailrace.plan.reach import Reach
from tailrace.secrets import file_holds_secret, holds_secret

MOST_SENDS = 10  # Of an order that no worker begins.

_OPEN = Call(function=open_cluster, name="dask", source=None, is_async=False, reach=Reach(None))


async def attempt(activity: Activity) -> Fields:
    held = _shared_cluster(activity.run)
    try:
        await settled(held.opened)
        cluster: Cluster = held.opened.result()
        order = order_for(activity)
        checkpoints, work = activity.run.checkpoints, activity.planned.rows
        checkpoints.make_folder()
        if work and work.partitioned:
            fields = await _by_partition(activity, cluster, order)
        else:
            fields = await _carry_out(activity, cluster, order)
    finally:
        held.release()
    # A worker screens a value only for the secrets that it was given.
    if fields.get("files") and await activity.block(_erase_leaks, checkpoints, fields["files"]):
        raise _refusal(activity, "a frame in it contains a secret. Drop that column.")
    if holds_secret(fields.get("value", "").encode()):
        raise _refusal(activity, HOLDS_SECRET)
    if fields.keys() != {"value"}:
        await activity.block(_receive, checkpoints, fields)
    return fields


def _erase_leaks(checkpoints: Checkpoints, frames: Sequence[Checkpoint]) -> bool:
    """Whether any of the frames held a secret."""
    leaks = [it.path for it in frames if file_holds_secret(partial(checkpoints.fetch, it.path))]
    for path in leaks:
        (file := checkpoints.fetch(path)).write_bytes(b"")
        if checkpoints.bucket:
            from tailrace.engine.mirror import Mirror

            Mirror(checkpoints.bucket).upload(path, file)
        file.unlink()
    return bool(leaks)


def _refusal(activity: Activity, fault: str) -> CannotStore:
    return CannotStore(f"The value of step {activity.task.step_id!r} cannot be stored: {fault}")


def _shared_cluster(run: Run) -> Held:
    """As a `runtime` resource, it opens when first needed and closes with the rest."""
    execution = run.plan.profile.execution

    def make() -> Held:
        options = {"execution": execution}
        binding = Binding(name="dask", provider="dask", call=_OPEN, options=options)
        return Held(binding, {}, execution, run.coroutine_loop)

    return run.shared_scope.share(Cluster, make)


async def _by_partition(activity: Activity, cluster: Cluster, whole: Order) -> Fields:
    orders, beside = await activity.block(_split, activity, whole)
    if len(orders) < 2:
        return await _carry_out(activity, cluster, whole)
    results = await _carry_out_all(activity, cluster, dict(enumerate(orders)))
    if activity.planned.kind == "extract":
        from tailrace.engine.apart import misread

        positions = misread([results[at]["commas"] for at in range(len(orders))])
        again = {at: replace(orders[at], commas_elsewhere=True) for at in positions}
        results |= await _carry_out_all(activity, cluster, again)
    outputs = tuple(results[position]["outputs"] for position in range(len(orders)))
    return await _carry_out(activity, cluster, replace(whole, to_join=outputs)) | beside


async def _carry_out_all(
    activity: Activity, cluster: Cluster, orders: dict[int, Order]
) -> dict[int, Fields]:
    results: dict[int, Fields] = {}
    failures: list[Exception] = []

    async def one(position: int, order: Order) -> None:
        try:
            results[position] = await _carry_out(activity, cluster, order)
        except Exception as error:
            failures.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for position, order in orders.items():
            nursery.start_soon(one, position, order)
    if failures:
        raise failures[0]
    return results


def _split(activity: Activity, whole: Order) -> tuple[list[Order], Fields]:
    """An order for each partition, and the fields that none of them can give."""
    from tailrace.rows.spanning import rules_span_rows

    run, planned, part = activity.run, activity.planned, replace(whole, is_partition=True)
    assert planned.rows is not None
    if any(map(rules_span_rows, planned.rows.outputs.values())):
        return [], {}
    if source := run.assets.sources.get(planned.step.asset or ""):
        version = source.version()
        orders = [replace(part, source_partition=name) for name in source.partitions()]
        return orders, {"source_version": version}
    port = planned.rows.intakes[0].feeds[0].port
    stored, count = whole.rows[port]
    pieces = run.checkpoints.partitions_of(stored.path)
    return [replace(part, rows={**whole.rows, port: (piece, count)}) for piece in pieces], {}


async def _carry_out(activity: Activity, cluster: Cluster, order: Order) -> Fields:
    checkpoints, seconds = activity.run.checkpoints, activity.task.step.timeout_seconds
    label = re.sub(r"\W", "_", activity.planned.id)[:40]  # Dask's dashboard groups tasks by it.
    for _ in range(MOST_SENDS):
        ticket = f"{label}-{uuid4().hex}"
        sent = cluster.send(ticket, order)
        try:
            if seconds:
                await _until_begun(sent, partial(checkpoints.is_marked, ticket), seconds)
            with trio.move_on_after(seconds or inf):
                await settled(sent)
        finally:
            if is_late := not sent.done():
                with trio.CancelScope(shield=True):
                    await _call_off(activity, cluster, ticket, sent)
        if is_late:
            message = f"It ran past its timeout of {seconds:g} seconds."
            raise Failure(ErrorInfo(type="TimeoutError", message=message, category="timeout"))
        outcome = sent.result()
        if isinstance(outcome, dict):
            return outcome
        if outcome or not await to_completion(checkpoints.mark, ticket):
            raise from_worker(outcome or LOST)
    raise Failure(LOST)


async def _until_begun(sent: Future[Outcome], has_begun: partial[bool], seconds: float) -> None:
    """Time in Dask's queue does not count against a step's timeout."""
    while not sent.done():
        with trio.move_on_after(min(max(seconds / 10, 0.02), 5)):
            await settled(sent)
        if not sent.done() and await to_completion(has_begun):
            return


async def _call_off(
    activity: Activity, cluster: Cluster, ticket: str, sent: Future[Outcome]
) -> None:
    try:
        in_time = await to_completion(activity.run.checkpoints.mark, ticket)
    except Exception:  # There is no telling, and the cancellation must go on.
        in_time = False
    if in_time:
        cluster.withdraw(ticket)
        return
    cluster.interrupt(ticket)
    earlier = activity.straggler
    activity.straggler = sent if earlier is None else _both(earlier, sent)


def _both(first: Future[Outcome], second: Future[Outcome]) -> Future[Outcome]:
    both: Future[Outcome] = Future()
    first.add_done_callback(lambda _: second.add_done_callback(lambda _: both.set_result(None)))
    return both


def _receive(checkpoints: Checkpoints, fields: Fields) -> None:
    for file in fields.get("files", ()):
        checkpoints.trust(file)
    for rows in fields.get("outputs", {}).values():
        checkpoints.trust(rows.valid)
        checkpoints.trust(rows.invalid)
        checkpoints.fetch(rows.invalid.path)  # Callbacks and the result read rejects here.
