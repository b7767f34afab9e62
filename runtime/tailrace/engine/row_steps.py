"""Attempts at the steps that handle rows: extracts, transformations and loads."""

from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import blake2b
from operator import is_
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import asdict

from tailrace import partitions, rows
from tailrace.assets import Delivery, Scan, Sink
from tailrace.assets.base import Spread
from tailrace.core.events import QuarantineStarted
from tailrace.core.graph import Port
from tailrace.core.records import Rows
from tailrace.durability import measure
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.run import Run
from tailrace.errors import TailraceError
from tailrace.incremental import versions
from tailrace.incremental.declarations import ColumnCursor
from tailrace.incremental.horizon import with_horizon
from tailrace.incremental.strays import refuse_strays
from tailrace.plan.blueprint import Feed, Intake
from tailrace.plan.model import PlannedStep, RowWork
from tailrace_contracts import ContractError, Gate, rejects_contract

Session = dict[str, object]  # What the conversions of one attempt share.


async def attempt(activity: Activity) -> Fields:
    planned = activity.planned
    work = _work(planned)
    if planned.kind == "load":
        key = activity.task.idempotency_key
        return {"written": await _write(activity, planned, work.intakes[0], key)}
    if work.cursor:
        from tailrace.incremental import extracts

        return await activity.block(extracts.read, activity, work)
    if work.engine == "pyspark":
        from tailrace.spark import steps

        return await steps.attempt(activity)
    if planned.call is None:
        return await activity.block(read, activity)
    session: Session = {}
    inputs = await activity.block(_inputs, activity.run, planned, work.intakes, session)
    returned = await activity.call(planned.call, **inputs)
    return {"outputs": await activity.block(_check_returned, activity, returned, session)}


async def quarantine(activity: Activity, command: QuarantineStarted) -> Fields:
    rows, spare = activity.planned.rows, activity.run.assets.graph.quarantines
    if not (rows and command.port in rows.outputs and command.binding in spare):
        raise TailraceError("The step or that asset has changed since they were sent there.")
    contract = rejects_contract(rows.outputs[command.port])
    feed = Feed(Port(activity.planned.id, command.port, invalid=True), contract)
    key = f"{activity.task.idempotency_key} {command.port} {command.binding}"
    load = activity.run.plan.quarantines[command.binding]
    await _write(activity, load, Intake("rows", contract, (feed,)), key)
    return {}


def _work(planned: PlannedStep) -> RowWork:
    assert planned.rows is not None
    return planned.rows


def read(activity: Activity) -> Fields:
    source = activity.run.assets.sources[activity.planned.step.asset or ""]
    ((name, contract),) = _work(activity.planned).outputs.items()
    version = source.version()  # First, so that a change during the read shows on resume.
    with activity.run.checkpoints.scratch() as scratch:
        checked = check(activity, name, source.read(contract, scratch))
    return {"outputs": {name: checked}, "source_version": version}


def _inputs(
    run: Run, planned: PlannedStep, intakes: Sequence[Intake], session: Session
) -> dict[str, Any]:
    work = _work(planned)
    convert = partial(rows.to_engine, session=session, computes=planned.kind != "load")
    inputs: dict[str, Any] = dict.fromkeys(intake.name for intake in intakes)
    for intake in intakes:
        if intake.feeds:
            frame, *_ = _gather(run, intake)
            wanted = work.annotations[intake.name]
            inputs[intake.name] = convert(
                frame, intake.contract, work.engine, wanted, name=intake.name
            )
    return inputs


def _gather(run: Run, intake: Intake) -> tuple[pl.LazyFrame, Path | None, list[Path]]:
    """The rows of an input, and the `file` and `parts` of a delivery of them."""
    files = [run.checkpoints.fetch(run.passing.rows(feed.port)[0].path) for feed in intake.feeds]
    stored = [*map(rows.scan, files)]
    frames = [
        rows.conform(frame, feed.contract, intake.contract)
        for frame, feed in zip(stored, intake.feeds, strict=True)
    ]
    frame = frames[0] if len(frames) == 1 else pl.concat(frames)
    if not all(map(is_, frames, stored)):
        return frame, None, []
    parts = [part for file in files for part in partitions.files_of(file)]
    return frame, parts[0] if len(parts) == 1 else None, parts if parts != files else []


def _check_returned(activity: Activity, returned: Any, session: Session) -> dict[str, Rows]:
    outputs = _work(activity.planned).outputs
    return {
        name: check(activity, name, rows.from_engine(value, outputs[name], session=session))
        for name, value in by_output(activity.planned, returned).items()
    }


def by_output(planned: PlannedStep, returned: Any) -> dict[str, Any]:
    names = list(_work(planned).outputs)
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping) and returned.keys() == set(names):
        return {name: returned[name] for name in names}
    if len(names) == 1:
        return {names[0]: returned}
    if isinstance(returned, tuple) and len(returned) == len(names):
        return dict(zip(names, returned, strict=True))
    raise ContractError(
        f"{planned.step.name} has the outputs {', '.join(names)}. Return a dict with exactly those "
        f"keys, or a tuple in that order, not this {type(returned).__name__}."
    )


def check(activity: Activity, name: str, scans: Sequence[Scan]) -> Rows:
    with activity.run.checkpoints.scratch() as scratch:
        return adopt(activity, name, checker(activity, name)(scans, scratch))


def checker(activity: Activity, name: str) -> rows.Checker:
    run, work, step_id = activity.run, _work(activity.planned), activity.planned.id
    valid = f"valid{suffix_of(run, Port(step_id, name))}"
    invalid = f"invalid{suffix_of(run, Port(step_id, name, invalid=True))}"
    contract = versions.admitting_versions(run.plan, Port(step_id, name), work.outputs[name])
    if isinstance(work.cursor, ColumnCursor):
        contract = with_horizon(contract, work.cursor)
    gates = gates_of(activity, name)

    def check_into(scans: Sequence[Scan], folder: Path) -> rows.Checked:
        valid_to, invalid_to = folder / valid, folder / invalid
        tally = rows.check(scans, contract, gates, valid_to=valid_to, invalid_to=invalid_to)
        return rows.Checked(tally, valid_to, invalid_to, (measure(valid_to), measure(invalid_to)))

    return check_into


def gates_of(activity: Activity, output: str) -> tuple[Gate, ...]:
    gates = _work(activity.planned).gates[output]
    if versions.cursors_behind(activity.run.plan, [activity.planned.id]):  # All may be bad rows.
        return tuple(gate for gate in gates if gate.name != "some_valid")
    return gates


def adopt(activity: Activity, name: str, checked: rows.Checked) -> Rows:
    checkpoints, owner = activity.run.checkpoints, owner_of(activity, name)
    contract = _work(activity.planned).outputs[name]
    versions.refuse_lost_versions(activity.run.plan, activity.planned.id, contract, checked)
    return Rows(
        contract=contract.name,
        valid=checkpoints.adopt(checked.valid, f"{owner}.valid", checked.measures[0]),
        invalid=checkpoints.adopt(checked.invalid, f"{owner}.invalid", checked.measures[1]),
        **asdict(checked.tally),
    )


def owner_of(activity: Activity, output: str) -> str:
    """What the names of an output's files start with."""
    return f"{activity.task.key}.{list(_work(activity.planned).outputs).index(output)}"


def suffix_of(run: Run, port: Port) -> str:
    """Rows are stored in the format of the load that takes them, which can then link the file."""
    if port in run.checkpoints.suffixes:
        return run.checkpoints.suffixes[port]
    dependants = [run.plan.by_id[name] for name in run.plan.graph.dependants.get(port.step, ())]
    if any(step.rows and step.rows.engine == "pyspark" for step in dependants):
        return ".parquet"
    for load in dependants:
        sink = run.assets.sinks.get(load.step.asset or "") if load.kind == "load" else None
        if sink and [feed.port for feed in _work(load).intakes[0].feeds] == [port]:
            return sink.checkpoint_suffix
    return ".arrow"


async def _write(activity: Activity, load: PlannedStep, intake: Intake, key: str) -> int:
    run = activity.run
    count = sum(run.passing.rows(feed.port)[1] for feed in intake.feeds)
    sink = run.assets.sinks.get(load.step.asset or "")
    if not count and _skips_when_empty(run, sink, intake):
        return 0
    if load.call is None:
        publish = partial(_publish, activity, load.step.asset or "", intake, key, count)
        givers = (run.plan.by_id[feed.port.step].rows for feed in intake.feeds)
        if sink and sink.splits_parts and any(it and it.engine == "pyspark" for it in givers):
            from tailrace.spark import steps

            return await steps.load(activity, publish)
        return await activity.block(publish, None)
    inputs = await activity.block(_inputs, run, load, [intake], {})
    await activity.call(load.call, inputs[intake.name])
    return count


def _skips_when_empty(run: Run, sink: Sink | None, intake: Intake) -> bool:
    if sink and sink.write_mode in ("overwrite", "overwrite_partitions"):
        # That nothing is new does not mean that there is nothing.
        return bool(versions.cursors_behind(run.plan, [feed.port.step for feed in intake.feeds]))
    # Or a stream would leave an empty part in its quarantine for each batch.
    return run.state.started.stream is not None


def _publish(
    activity: Activity, asset: str, intake: Intake, key: str, count: int, spread: Spread | None
) -> int:
    run, sink = activity.run, activity.run.assets.sinks[asset]
    frame, file, parts = _gather(run, intake)
    merge = versions.merge_of(run.plan, asset, intake)
    if merge and len(newest := merge.newest(frame, sink.location)) < count:
        frame, file, parts, count = newest.lazy(), None, [], len(newest)
    if sink.write_mode == "overwrite_partitions":
        columns = run.plan.profile.assets[asset].get("partition_by", ())
        refuse_strays(frame, columns, run.params(), sink.location)
    # With the start time, since another state folder may have seen the same run id.
    unique = blake2b(f"{key} {run.state.started.at}".encode(), digest_size=16).hexdigest()
    delivery = Delivery(frame, file, unique, parts, spread, merge.order if merge else None)
    with sink.stage(delivery) as staged:
        activity.commit()
        with run.log.fence(run.state.run_id):
            staged.publish()
    return count
