"""A run for one day that has a row of another day would replace that day with this one row."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time

import polars as pl

from tailrace.errors import PermanentError
from tailrace.incremental.ranges import moment_in


def refuse_strays(
    rows: pl.LazyFrame, partition_by: Sequence[str], params: Mapping[str, object], location: str
) -> None:
    for name in params.keys() & {*partition_by} & {*rows.collect_schema()}:
        counts = rows.group_by(pl.col(name).alias("value")).len().collect(engine="streaming")
        if strays := sum(n for value, n in counts.rows() if not _means(name, params[name], value)):
            raise PermanentError(
                f"Cannot write {location}: in {strays:,} of the rows {name!r} differs from the "
                "run's param of that name, so they would replace the partition of another run. "
                "Leave those rows out in a step, or use write_mode 'merge'."
            )


def _means(name: str, param: object, value: object) -> bool:
    """The two may differ in type and in spelling, as 20260131 does from a date."""
    if value == param or _plain(value) == _plain(param):
        return True
    meant, found = moment_in(str(param)), moment_in(str(value))
    if meant and found:
        return _on_the_clock(meant) == _on_the_clock(found)
    # As the day does in year=2026/month=01/day=31/.
    return meant is not None and _plain(value) == _plain(getattr(meant, name, meant))


def _plain(value: object) -> str:
    return str(value).lower().lstrip("0")


def _on_the_clock(moment: date) -> datetime:
    return datetime.combine(moment, moment.time() if isinstance(moment, datetime) else time())
