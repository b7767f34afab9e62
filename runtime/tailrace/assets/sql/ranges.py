"""Narrows a query to the rows from some value on.

It may keep too many, and never too few. So where the database would not order a column as the
contract does, the query stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from tailrace.assets.sql.database import Query, quote

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Column, Contract

Fetch = Callable[[Query], "pl.DataFrame"]
_LOW = "tailrace_low"
_NUMBERS = ("int", "float", "decimal")
_POSTGRESQL_NUMBERS = ("smallint", "integer", "bigint", "numeric", "real", "double precision")


def narrowed(
    query: Query,
    contract: Contract,
    column: Column,
    low: Any,
    limit: int | None,
    *,
    fetch: Fetch,
    is_sqlite: bool,
) -> Query | None:
    from tailrace.rows.headers import candidates

    if column.shape.kind == "str" or (low is None and limit is None):
        return None
    rows = f"FROM (\n{query.text.strip().rstrip(';')}\n) AS query"

    def ask(statement: str) -> pl.DataFrame:
        return fetch(query._replace(text=statement))

    names = ask(f"SELECT * {rows} LIMIT 0").columns
    found = candidates(names, contract.columns).get(column.name)
    if not found:
        return None
    ordered = (_in_sqlite if is_sqlite else _in_postgresql)(
        quote(names[found[0]]), column, low, lambda what, test: ask(f"SELECT {what} {rows} {test}")
    )
    if ordered is None:
        return None
    value, bound, low = ordered
    text, parameters = f"SELECT * {rows}", dict(query.parameters)
    if low is not None:
        text, parameters[_LOW] = f"{text} WHERE {value} >= {bound} OR {value} IS NULL", low
    if limit is not None:
        text += f" ORDER BY {value}, {quote(names[found[0]])} LIMIT {limit:d}"
    return Query(text, parameters)


Probe = Callable[[str, str], "pl.DataFrame"]
Ordered = tuple[str, str, Any]  # What to compare, with what, and the value to bind.


def _in_sqlite(name: str, column: Column, low: Any, probe: Probe) -> Ordered | None:
    if column.shape.kind in _NUMBERS:
        if len(probe("1 AS one", f"WHERE {name} >= '' LIMIT 1")):  # Only text sorts this high.
            return None
        exact = low is None or isinstance(low, int | float)
        return name, f":{_LOW}", low if exact else float(low) - abs(float(low)) * 1e-9
    # Text that julianday() cannot read, and the contract can, would be out of order.
    odd = f"typeof({name}) != 'text' OR julianday({name}) IS NULL"
    if len(probe("1 AS one", f"WHERE {name} NOT NULL AND ({odd}) LIMIT 1")):
        return None
    if column.shape.zone not in (None, "UTC"):  # It takes text with no offset to be in UTC.
        return None
    return f"julianday({name})", f"julianday(:{_LOW}) - 2e-8", low  # It rounds to a millisecond.


def _in_postgresql(name: str, column: Column, low: Any, probe: Probe) -> Ordered | None:
    kinds = probe(f"pg_typeof({name})::text AS kind", "LIMIT 1")["kind"]
    kind = kinds[0] if len(kinds) else ""
    if column.shape.kind in _NUMBERS:
        return (name, f":{_LOW}", low) if kind in _POSTGRESQL_NUMBERS and kind != "real" else None
    if not kind.startswith(("timestamp", "date")):
        return None
    if isinstance(low, datetime) and kind != "timestamp with time zone":
        zone = column.shape.zone
        low = (low.astimezone(ZoneInfo(zone)) if zone else low).replace(tzinfo=None)
    elif isinstance(low, date) and kind == "timestamp with time zone":
        low -= timedelta(0 if getattr(low, "tzinfo", None) else 1)  # The session's zone applies.
    return name, f":{_LOW}", low
