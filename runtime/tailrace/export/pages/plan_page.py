"""The documentation of a plan. It shows no option of an asset or a resource."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace.export.actions import returned_action
from tailrace.export.links import links_of_plan
from tailrace.export.pages.drawing import Box, draw
from tailrace.export.pages.rendering import render, write_page
from tailrace.export.writing import Destination
from tailrace.garbage import collected_afterwards
from tailrace.plan.code import innermost
from tailrace.plan.signatures import describe

if TYPE_CHECKING:
    from tailrace.plan.model import Call, Plan, PlannedStep
    from tailrace_contracts import Column, Contract, Shape


@collected_afterwards()
def write_plan(plan: Plan, path: Destination, *, self_contained: bool) -> Path:
    return write_page(path, "plan.html", self_contained=self_contained, **_context(plan))


def plan_fragment(plan: Plan) -> str:
    return render("plan_fragment.html", **_context(plan))


def _context(plan: Plan) -> dict[str, Any]:
    boxes = [_box(f"s{number}", planned) for number, planned in enumerate(plan.steps, 1)]
    callbacks = [
        (planned, callback, returned_action(callback.call.function, callback.action))
        for planned in (*plan.steps, plan.pipeline)
        for each in planned.callbacks.values()
        for callback in each
    ]
    contracts = dict.fromkeys(it for planned in plan.steps for it in _contracts(planned))
    return {
        "plan": plan,
        "home": str(Path.cwd()),
        "drawing": draw(boxes, links_of_plan(plan)),
        "callbacks": callbacks,
        "contracts": {contract: [*_columns(contract.columns)] for contract in contracts},
        "engines": sorted({it.rows.engine for it in plan.steps if it.rows}),
        "polars_only": [*dict.fromkeys(_polars_only(plan, [*contracts]))],
        "describe": describe,
        "what_runs": _what_runs,
        "source_of": _source_of,
    }


def _box(anchor: str, planned: PlannedStep) -> Box:
    step = planned.step
    if planned.rows:
        detail = ", ".join(planned.contract_names)
    elif planned.call:
        detail = _what_runs(planned)
    else:
        detail = f"{step.limit:,} at a time"
    return Box(step.id, anchor, step.id, step.kind, detail)


def _what_runs(planned: PlannedStep) -> str:
    call = planned.call
    if call is None or _is_ours(call):
        return planned.step.name
    return f"{'async ' * call.is_async}def {call.name}"


def _source_of(call: Call, planned: PlannedStep) -> str:
    return (planned.source if _is_ours(call) else call.source) or ""


def _is_ours(call: Call) -> bool:
    """A spec's tasks and callbacks are wrapped, and the wrapper would tell a reader nothing."""
    return str(getattr(innermost(call.function), "__module__", "")).startswith("tailrace.")


def _contracts(planned: PlannedStep) -> Iterator[Contract]:
    """Those that users wrote. The contract of rejects follows from one of them."""
    if rows := planned.rows:
        taken = (intake.contract for intake in rows.intakes)
        yield from (contract for contract in taken if not contract.name.endswith(".invalid"))
        yield from rows.outputs.values()


def _columns(
    columns: tuple[Column, ...], path: str = ""
) -> Iterator[tuple[str, Column, list[str]]]:
    for column in columns:
        name, shape = path + column.name, column.shape
        demands = [*_demands(shape)]
        while shape.item:
            name, shape = f"{name}[]", shape.item
            demands += (f"each item {demand}" for demand in _demands(shape))
        if not column.required:
            demands.append(f"defaults to {column.default}")
        if column.aliases:
            demands.append(f"also read as {', '.join(column.aliases)}")
        yield path + column.name, column, demands
        yield from _columns(shape.fields, f"{name}.")


def _demands(shape: Shape) -> Iterator[str]:
    yield from map(str, shape.checks)
    if shape.choices:
        yield f"must be one of {', '.join(map(str, shape.choices))}"
    if shape.kind == "decimal":
        yield f"has {shape.digits.total} digits, {shape.digits.places} after the point"
    if shape.zone:
        yield f"is in {shape.zone}"


def _polars_only(plan: Plan, contracts: list[Contract]) -> Iterator[str]:
    for contract in contracts:
        rules = (rule for rule in contract.rules if not rule.portable)
        yield from (f"rule {rule.code} of {contract.name}" for rule in rules)
    for planned in plan.steps:
        for gates in planned.rows.gates.values() if planned.rows else ():
            yield from (f"gate {gate.name} of {planned.id}" for gate in gates if not gate.portable)
