"""What the coordinator tells a worker: all that one attempt needs, and nothing of the rest."""

from __future__ import annotations

import re
import sys
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from tailrace.core.graph import Port
from tailrace.core.records import Checkpoint, Rows
from tailrace.dask.placement import resources_of
from tailrace.engine import packing, values
from tailrace.engine.activity import Activity
from tailrace.engine.run import Run
from tailrace.errors import ConfigurationError
from tailrace.plan.assets import placeholders
from tailrace.plan.code import innermost
from tailrace.plan.model import Binding, PlannedStep
from tailrace.plan.reach import Reach
from tailrace.plan.signatures import Parameter
from tailrace.profile import AsyncLibrary, Execution
from tailrace.whereabouts import CURRENT, Current

_CLASS_NAME = re.compile(r'\{"\$":"object","v":\["([^"]+)"')


class Kit(Struct, frozen=True, kw_only=True):
    """The part of a plan that one step needs. A worker unpacks it once."""

    planned: PlannedStep
    resources: dict[str, Binding]
    assets: dict[str, dict[str, Any]]
    params: dict[str, Parameter]  # Those in the path of its source.
    execution: Execution
    async_library: AsyncLibrary | None
    fingerprint: str | None  # Of the step's code, if the worker is to import that for itself.


class Order(Struct, frozen=True, kw_only=True):
    kit: bytes
    classes: tuple[bytes, ...]  # Those that `value` and `params` name.
    current: Current
    task_key: str
    run_key: str
    state_folder: Path
    bucket: dict[str, Any] | None
    params: dict[str, str]
    trace: dict[str, str]
    value: str = "null"
    rows: dict[Port, tuple[Checkpoint, int]] = {}
    suffixes: dict[Port, str] = {}
    location: str | None = None  # Where the coordinator takes the step's source to be.

    # A partitioned step is one order for each partition, and then one to join what they gave.
    is_partition: bool = False
    source_partition: str | None = None
    commas_elsewhere: bool = False
    to_join: tuple[dict[str, Rows], ...] = ()


# Packed anew for each run, since a script's variables travel with its functions, and may change.
_kits: WeakKeyDictionary[Run, dict[str, bytes]] = WeakKeyDictionary()
_classes: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()


def order_for(activity: Activity) -> Order:
    run, task, planned = activity.run, activity.task, activity.planned
    kits = _kits.setdefault(run, {})
    if planned.id not in kits:
        kits[planned.id] = _pack_kit(activity)
    value = run.passing.input_of(task) if task.step.inputs and not planned.rows else "null"
    params = run.state.started.params
    names = {name for text in (value, *params.values()) for name in _CLASS_NAME.findall(text)}
    order = Order(
        kit=kits[planned.id],
        classes=tuple(_pack_class(values.class_named(name)) for name in names),
        current=CURRENT.get(),
        task_key=task.key,
        run_key=run.checkpoints.run_key,
        state_folder=run.checkpoints.state_folder,
        bucket=run.plan.profile.checkpoints,
        params=params,
        trace=_trace_context(),
        value=value,
    )
    if planned.rows is None:
        return order
    from tailrace.engine.row_steps import suffix_of

    taken = [feed.port for intake in planned.rows.intakes for feed in intake.feeds]
    given = [Port(planned.id, name, bad) for name in planned.rows.outputs for bad in (False, True)]
    return replace(
        order,
        rows={port: run.passing.rows(port) for port in taken},
        suffixes={port: suffix_of(run, port) for port in given},
        location=run.assets.graph.by_id[planned.id].location,
    )


def _pack_kit(activity: Activity) -> bytes:
    plan, planned = activity.run.plan, activity.planned
    if work := planned.rows:
        from tailrace.engine.row_steps import gates_of

        # Which of them apply depends on steps that the worker does not see.
        gates = {output: gates_of(activity, output) for output in work.gates}
        planned = replace(planned, rows=replace(work, gates=gates))
    call, asset = planned.call, planned.step.asset
    assets = {asset: _from_anywhere(plan.profile.assets[asset])} if asset and not call else {}
    by_name = call and packing.travels_by_name(innermost(call.function))
    kit = Kit(
        planned=replace(planned, callbacks={}),
        resources={name: _on_worker(plan.available[name]) for name in resources_of(plan, planned)},
        assets=assets,
        params={
            name: plan.params[name]
            for it in assets.values()
            for name in placeholders(it)
            if name in plan.params
        },
        execution=plan.profile.execution,
        async_library=plan.async_library,
        fingerprint=Reach(call.function).fingerprint if call and by_name else None,
    )
    try:
        return packing.pack(kit)
    except Exception as error:
        raise ConfigurationError(
            f"Step {planned.id!r} cannot be sent to a Dask worker: {error}. Make that object a "
            "resource, so that it opens on the worker, or move the step to a module that workers "
            "can import."
        ) from None


def _on_worker(binding: Binding) -> Binding:
    """A worker can vanish at any time. So whatever an attempt leaves for a resource to commit
    must be committed before the attempt counts as done."""
    return binding if binding.scope == "runtime" else replace(binding, scope="attempt")


def _from_anywhere(given: Any) -> dict[str, Any]:
    """A worker has a working folder of its own."""
    options, path = dict(given), given.get("path")
    # A path that starts with a param may turn out to be absolute.
    if isinstance(path, str | PathLike) and not re.match(r"\{|\w+://", str(path)):
        options["path"] = str(Path(path).expanduser().absolute())
    return options


def _pack_class(kind: type) -> bytes:
    if kind not in _classes:
        _classes[kind] = packing.pack(kind)
    return _classes[kind]


def _trace_context() -> dict[str, str]:
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(carrier)
    return carrier
