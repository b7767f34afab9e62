"""Pass checked rows on to a step that declares another contract."""

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Scan
from tailrace.rows import wording
from tailrace.rows.dtypes import dtype_of, literal, schema_of
from tailrace.rows.trials import naming_rule
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Column, Contract, ContractError, mismatches
from tailrace_contracts.compatibility import counterpart, unproven_rules, unproven_unique


def conform(frame: pl.LazyFrame, produced: Contract, wanted: Contract) -> pl.LazyFrame:
    """The wanted columns of a frame that keeps `produced`. Raises if any row does not fit."""
    if produced is wanted:
        return frame
    found = mismatches(produced, wanted)
    if certain := [mismatch.message for mismatch in found if mismatch.certain]:
        raise ContractError("\n".join(certain))
    sources = {it.name: counterpart(produced.columns, it) for it in wanted.columns}
    if found or any(_needs_converting(it, sources[it.name]) for it in wanted.columns):
        picked = frame.select(**{name: pl.col(it.name) for name, it in sources.items() if it})
        return _recheck(picked, produced, unproven(produced, wanted), doubted=bool(found))
    if schema_of(produced) == schema_of(wanted) and all(sources.values()):
        return frame
    # Selecting nothing but defaults would give one row, however many there are.
    return frame.with_columns(
        pl.col(source.name).alias(it.name)
        if (source := sources[it.name])
        else literal(it.default, it.shape).alias(it.name)
        for it in wanted.columns
    ).select(it.name for it in wanted.columns)


def unproven(produced: Contract, wanted: Contract) -> Contract:
    """The wanted contract, without the rules and keys that such rows are known to keep."""
    rules, unique = unproven_rules(produced, wanted), unproven_unique(produced, wanted)
    return replace(wanted, rules=rules, unique=unique)


def _needs_converting(wanted: Column, source: Column | None) -> bool:
    return source is not None and dtype_of(source.shape) != dtype_of(wanted.shape)


def _recheck(
    frame: pl.LazyFrame, produced: Contract, wanted: Contract, *, doubted: bool
) -> pl.LazyFrame:
    scans = [Scan(frame)]
    verdicts = Verdicts(scans, wanted)
    with naming_rule(scans, wanted):
        if doubted and (counts := verdicts.count_faults()):
            raise wording.misfits(produced, wanted, counts)
    return verdicts.values()
