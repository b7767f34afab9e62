"""Which version of a key a merge keeps. That must not depend on where batches are cut."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from tailrace import rows
from tailrace.assets.base import Order
from tailrace.assets.writing import newer_than, require_columns
from tailrace.core.graph import Port
from tailrace.errors import PermanentError
from tailrace.incremental.declarations import ColumnCursor, Cursor
from tailrace.plan.blueprint import Intake
from tailrace.plan.model import Plan, PlannedStep
from tailrace_contracts import Contract
from tailrace_contracts.model import duplicate_code

_ORDERED = ("int", "float", "decimal", "date", "datetime", "time", "str")


class Merge(NamedTuple):
    """A load that may be given several versions of a key."""

    keys: Sequence[str]
    order: Order | None
    in_order: bool  # Whether, of two versions that `order` cannot tell apart, the last is newer.

    def newest(self, frame: pl.LazyFrame, location: str) -> pl.DataFrame:
        ranks = [self.order.column] if self.order else []
        require_columns(frame, self.keys, "keys", location)
        require_columns(frame, ranks, "order_by", location)
        if self.order:
            _refuse_unordered(self.order, location)
        versions, key = frame.collect(), pl.struct(map(pl.col, self.keys))
        if not versions.select(key.is_duplicated().any()).item():
            return versions
        for rank in map(pl.col, ranks):
            versions = versions.sort(rank, maintain_order=True)
            versions = versions.filter(rank.eq_missing(rank.last().over(key)))
        newest = versions.filter(key.is_last_distinct())
        if not self.in_order and len(newest) < len(versions.unique()):
            raise self._undecided(location)
        return newest

    def _undecided(self, location: str) -> PermanentError:
        columns = dict.fromkeys([*self.keys, self.order.column] if self.order else self.keys)
        return PermanentError(
            f"Cannot merge into {location}: some rows have the same {' and '.join(columns)}, "
            "and nothing tells which is newer, since a step such as a join may reorder "
            "rows. Set the asset's 'order_by' to a column that is higher in the newer row. Or, "
            "if the rows do reach the load oldest first, set its 'in_order' to true."
        )


def cursors_behind(plan: Plan, step_ids: Sequence[str]) -> list[Cursor]:
    """Those of the extracts from which these steps have their rows."""
    return [
        planned.rows.cursor
        for planned in plan.cursors
        if planned.rows and planned.rows.cursor
        if {planned.id, *plan.graph.downstream({planned.id})}.intersection(step_ids)
    ]


def merge_of(plan: Plan, asset: str, intake: Intake) -> Merge | None:
    """None unless the asset is merged into, and a key may come more than once."""
    options, ports = plan.profile.assets[asset], [feed.port for feed in intake.feeds]
    if options.get("write_mode") != "merge" or not options.get("keys"):
        return None
    cursors = cursors_behind(plan, [port.step for port in ports])
    column, in_order = options.get("order_by"), bool(options.get("in_order"))
    if not (cursors or column or in_order):
        return None
    followed = {it.name if isinstance(it, ColumnCursor) else None for it in cursors}
    if not (column or len(followed) > 1 or any(port.invalid for port in ports)):
        column = next((it.name for it in intake.contract.columns if it.name in followed), None)
    is_as_read = len(ports) == 1 and plan.by_id[ports[0].step].kind == "extract"
    order = Order(column, intake.contract) if column else None
    return Merge(options["keys"], order, in_order or (is_as_read and bool(cursors)))


def admitting_versions(plan: Plan, port: Port, contract: Contract) -> Contract:
    """If only merges take an output behind a cursor, it is they that keep their key unique."""
    if not (contract.unique and cursors_behind(plan, [port.step])):
        return contract
    takers = [it for it in _after(plan, port.step) if {port, Port(port.step, "late")} & _fed(it)]
    keys = {merge and frozenset(merge.keys) for merge in (_merge_by(plan, it) for it in takers)}
    unique = tuple(names for names in contract.unique if keys != {frozenset(names)})
    return contract if unique == contract.unique else _with_unique(contract, unique)


def refuse_lost_versions(
    plan: Plan, step_id: str, contract: Contract, checked: rows.Checked
) -> None:
    """A contract keeps the first row of a key, though a merge would have kept a later one."""
    codes = checked.tally.reasons.keys() & map(duplicate_code, contract.unique)
    if not (codes and cursors_behind(plan, [step_id])):
        return
    valid = rows.scan(checked.valid)
    names = valid.collect_schema().names()
    repeats = rows.scan(checked.invalid).filter(pl.col("reason_code").is_in(codes)).select(names)
    for load in _after(plan, step_id):
        merge = _merge_by(plan, load)
        if merge is None or any(port.invalid for port in _fed(load)):
            continue
        keys = [*(merge.keys if {*merge.keys} <= {*names} else contract.unique[0])]
        newer = repeats.join(valid, on=keys, how="semi")
        newer = newer.join(valid, on=names, how="anti", nulls_equal=True)
        if merge.order and merge.order.column in names:
            newer = newer_than(valid, newer, keys, merge.order.column)
        if len(newer.head(1).collect()):
            raise PermanentError(
                f"Some of its rows are later versions of others, and {contract.name} would reject "
                f"them as {', '.join(sorted(codes))}, so the load {load.id!r} would merge the "
                "older ones. Give this step a contract in which those columns are not unique. "
                "The merge keeps one row for each of its keys."
            )


@lru_cache(maxsize=32)  # What is worked out from a contract is kept by its identity.
def _with_unique(contract: Contract, unique: tuple[tuple[str, ...], ...]) -> Contract:
    return replace(contract, unique=unique)


def _after(plan: Plan, step_id: str) -> list[PlannedStep]:
    return [plan.by_id[name] for name in plan.graph.downstream({step_id})]


def _fed(planned: PlannedStep) -> set[Port]:
    intakes = planned.rows.intakes if planned.rows else ()
    return {feed.port for intake in intakes for feed in intake.feeds}


def _merge_by(plan: Plan, planned: PlannedStep) -> Merge | None:
    if planned.kind != "load" or planned.rows is None:
        return None
    return merge_of(plan, planned.step.asset or "", planned.rows.intakes[0])


def _refuse_unordered(order: Order, location: str) -> None:
    shape = next(it.shape for it in order.contract.columns if it.name == order.column)
    if shape.kind not in _ORDERED:
        raise PermanentError(
            f"Cannot merge into {location}: 'order_by' names {order.column!r}, which is a "
            f"{shape}. Choose a column of {', '.join(_ORDERED)}."
        )
