"""Makes one output of a step's partitions, the same as if the step had run on the whole."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl
from msgspec.structs import asdict, replace

from tailrace import rows
from tailrace.assets import Scan
from tailrace.core.graph import Port
from tailrace.core.records import Rows
from tailrace.engine import apart, attempts
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.row_steps import check, owner_of, suffix_of
from tailrace.plan.model import RowWork
from tailrace.rows.checkpoints import tally, write
from tailrace.rows.reserved import ROW
from tailrace.rows.streams import chained
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract


class _ReadAgain(Exception):
    """A key repeats across files, and only the source has the cells to reject such a row with."""


def for_one_partition(work: RowWork) -> RowWork:
    """Gates judge the whole. So do several keys: whether a row takes one depends on the others."""
    outputs = {
        name: replace(contract, unique=()) if len(contract.unique) > 1 else contract
        for name, contract in work.outputs.items()
    }
    return replace(work, outputs=outputs, gates=dict.fromkeys(work.gates, ()))


def read_file(activity: Activity, commas_elsewhere: bool) -> Fields:
    assert activity.planned.rows is not None
    (source,) = activity.run.assets.sources.values()
    ((name, contract),) = activity.planned.rows.outputs.items()
    with activity.run.checkpoints.scratch() as scratch:
        scans, commas = apart.read(source, contract, scratch, commas_elsewhere=commas_elsewhere)
        return {"outputs": {name: check(activity, name, scans)}, "commas": commas}


async def join(activity: Activity, partitions: Sequence[dict[str, Rows]]) -> Fields:
    try:
        outputs = {
            name: await activity.block(_join, activity, name, [each[name] for each in partitions])
            for name in partitions[0]
        }
    except _ReadAgain:
        return await attempts.attempt(activity)
    return {"outputs": outputs}


def _join(activity: Activity, name: str, parts: list[Rows]) -> Rows:
    run, planned, checkpoints = activity.run, activity.planned, activity.run.checkpoints
    assert planned.rows is not None
    contract, gates = planned.rows.outputs[name], planned.rows.gates[name]
    owner = owner_of(activity, name)
    rejects = [rows.scan(checkpoints.fetch(part.invalid.path)) for part in parts]
    sizes = [part.valid_count + part.invalid_count for part in parts]
    if planned.call:  # The rows of a file count within it, and those of a function throughout.
        rejects = [
            frame.with_columns(pl.col("source_row") + before)
            for frame, before in zip(rejects, accumulate(sizes, initial=0), strict=False)
        ]
    rejected = chained(rejects)
    valid = checkpoints.join([part.valid for part in parts], f"{owner}.valid")

    with checkpoints.scratch() as scratch:
        if contract.unique and _has_repeats(checkpoints.fetch(valid.path), contract):
            if planned.call is None:
                raise _ReadAgain
            whole = scratch / f"valid{suffix_of(run, Port(planned.id, name))}"
            frame = rows.scan(checkpoints.fetch(valid.path))
            kept, rejected = _drop_repeats(frame, rejected, sum(sizes), contract)
            write({whole: kept})
            valid = checkpoints.adopt(whole, f"{owner}.valid")
        invalid = scratch / f"invalid{suffix_of(run, Port(planned.id, name, invalid=True))}"
        write({invalid: rejected})
        counts = tally(checkpoints.fetch(valid.path), invalid, gates)
        return Rows(
            contract=contract.name,
            valid=valid,
            invalid=checkpoints.adopt(invalid, f"{owner}.invalid"),
            **asdict(counts),
        )


def _has_repeats(valid: Path, contract: Contract) -> bool:
    keys = (rows.scan(valid).select(names).drop_nulls() for names in contract.unique)
    return any(key.select(pl.struct("*").is_duplicated().any()).collect().item() for key in keys)


def _drop_repeats(
    valid: pl.LazyFrame, rejected: pl.LazyFrame, height: int, contract: Contract
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    every = pl.int_range(1, height + 1, eager=True)
    taken = rejected.select("source_row").collect().to_series()
    numbered = valid.with_columns(every.filter(~every.is_in(taken.implode())).alias(ROW))
    kept, repeats = Verdicts([Scan(numbered)], replace(contract, rules=())).split()
    return kept, pl.concat([rejected, repeats]).sort("source_row")
