"""Decides what runs on Spark, and refuses what it could not do. It starts no Spark."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from typing import Any

import polars as pl
from msgspec.structs import replace

from tailrace import rows
from tailrace.assets import bind_sink
from tailrace.assets.formats import FORMATS
from tailrace.diagnostics import Code
from tailrace.plan.assets import unrevealed
from tailrace.plan.blueprint import Draft, Feed
from tailrace.plan.model import Binding, PlannedStep, RowWork
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace.profile import Profile
from tailrace.rows.spanning import rules_span_rows
from tailrace_contracts import Contract, ContractError, Gate, Shape

_ON_DRIVER = "rows pass through Spark's driver, as "
_USE_NARWHALS = "Write it with narwhals, as in nw.col('end') >= nw.col('start')."


def session_among(resources: Mapping[str, Binding]) -> str | None:
    """The resource that reads a Spark step's inputs: one named "spark", or from that provider."""
    provided = (name for name, binding in resources.items() if binding.provider == "spark")
    return "spark" if "spark" in resources else next(provided, None)


def check_step(draft: Draft, gates: Mapping[str, Sequence[Gate]], catalogue: Catalogue) -> None:
    if session_among(catalogue.bindings) is None and "spark" not in catalogue.names:
        raise Problem(
            Code.BAD_RESOURCE,
            f"{draft.name} runs on Spark, and the profile has no Spark session.",
            'Add "spark": {"provider": "spark"} to its `resources`.',
        )
    for gate in (gate for each in gates.values() for gate in each if not gate.portable):
        message = f"Gate {gate.name!r} is a polars expression, which Spark cannot evaluate."
        raise Problem(Code.BAD_OPTION, message, _USE_NARWHALS)
    checked = [*draft.outputs.values()]
    for intake in draft.intakes:
        checked += (
            intake.contract for feed in intake.feeds if feed.contract is not intake.contract
        )
    for contract in checked:
        for rule in (rule for rule in contract.rules if not rule.portable):
            raise Problem(
                Code.BAD_DEFINITION,
                f"Rule {rule.code!r} of {contract.name} is a polars expression, which Spark cannot "
                "evaluate.",
                _USE_NARWHALS,
            )
    for contract in (*checked, *(feed.contract for it in draft.intakes for feed in it.feeds)):
        for column in contract.columns:
            if "time" in _kinds(column.shape) and _is_before_times():
                raise Problem(
                    Code.BAD_DEFINITION,
                    f"{contract.name}.{column.name} holds a time of day, for which this Spark has "
                    "no exact type.",
                    "Install PySpark 4.3 or later, or use a datetime or text.",
                )


def place(steps: Sequence[PlannedStep], profile: Profile) -> list[PlannedStep]:
    """Move the extracts that feed Spark steps to the executors, and say where rows will go."""
    works = {planned.id: planned.rows for planned in steps if planned.rows}
    on_spark = {step_id for step_id, work in works.items() if work.engine == "pyspark"}
    feeders = {feed.port.step for step_id in on_spark for feed in _feeds(works[step_id])}
    for planned in steps:
        if planned.kind == "extract" and planned.id in feeders and planned.rows:
            works[planned.id] = _place_extract(planned.rows, _asset_of(planned, profile))
    for planned in steps:
        if planned.kind == "load" and planned.rows:
            givers = (works.get(feed.port.step) for feed in _feeds(planned.rows))
            if any(work and work.engine == "pyspark" for work in givers):
                route = _route_of_load(planned, planned.rows, profile)
                works[planned.id] = replace(planned.rows, route=route)
    return [replace(planned, rows=works.get(planned.id)) for planned in steps]


def _place_extract(work: RowWork, asset: Mapping[str, Any]) -> RowWork:
    if work.cursor:
        return replace(work, route=f"{_ON_DRIVER}it follows a cursor")
    if asset.get("plugin") not in FORMATS:
        return replace(work, route=f"{_ON_DRIVER}its source is not files")
    route = "on Spark's executors, a task for each file"
    with suppress(ContractError):  # The attempt will say what is wrong with the rule.
        if any(map(rules_span_rows, work.outputs.values())):
            route = "on one of Spark's executors, as a rule looks at other rows"
    return replace(work, engine="pyspark", route=route)


def _route_of_load(load: PlannedStep, work: RowWork, profile: Profile) -> str:
    options = unrevealed(_asset_of(load, profile))
    if load.call or not bind_sink(load.step.asset or "", options).takes_parts:
        why = "a merge rewrites them" if options.get("write_mode") == "merge" else None
        return _ON_DRIVER + (why or "its asset is not a Parquet folder on a file system")
    wanted = work.intakes[0].contract
    if not all(_fits_as_it_is(feed.contract, wanted) for feed in _feeds(work)):
        return f"{_ON_DRIVER}they must be fitted to {wanted.name}"
    return "publishes the files that Spark's executors wrote"


def _fits_as_it_is(produced: Contract, wanted: Contract) -> bool:
    empty = pl.LazyFrame(schema=rows.schema_of(produced))
    try:
        return rows.conform(empty, produced, wanted) is empty
    except ContractError:
        return False


def _asset_of(planned: PlannedStep, profile: Profile) -> Mapping[str, Any]:
    return profile.assets[planned.step.asset or ""]


def _feeds(work: RowWork) -> list[Feed]:
    return [feed for intake in work.intakes for feed in intake.feeds]


def _is_before_times() -> bool:
    return any(re.match(r"4\.[012]\.", it.version) for it in distributions(name="pyspark"))


def _kinds(shape: Shape) -> Iterator[str]:
    yield shape.kind
    for inner in (shape.item, *(field.shape for field in shape.fields)):
        yield from _kinds(inner) if inner else ()
