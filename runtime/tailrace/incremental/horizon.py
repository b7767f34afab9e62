"""A row dated in the future would move a cursor past all that come after it, so it is rejected."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import polars as pl
from msgspec.structs import replace

from tailrace.incremental.declarations import ColumnCursor
from tailrace.rows.dtypes import dtype_of
from tailrace_contracts import Contract, Rule


def with_horizon(contract: Contract, cursor: ColumnCursor) -> Contract:
    next_minute = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=1)
    try:
        return _ending_at(contract, cursor.name, next_minute + cursor.look_ahead)
    except OverflowError:
        return contract


@lru_cache(maxsize=32)  # What is worked out from a contract is kept by its identity.
def _ending_at(contract: Contract, name: str, horizon: datetime) -> Contract:
    column = next(it for it in contract.columns if it.name == name)
    if column.shape.kind not in ("date", "datetime"):
        return contract
    holds = pl.col(name) <= pl.lit(horizon).cast(dtype_of(column.shape))
    message = f"{name} is further in the future than the cursor's look_ahead"
    rule = Rule(column.invalid_code, holds, message)
    return replace(contract, rules=(*contract.rules, rule))
