"""SQLite compares keys as they are spelt, so a load first takes over the table's spellings."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from tailrace.assets.sql.database import Table, quote
from tailrace.assets.sql.sqlite_cells import NUMERIC, bindable
from tailrace.errors import PermanentError

_SPELLINGS = Table("tailrace_spellings")
_MOST_DIGITS = 38
_DATE, _CLOCK = "????-??-??", "??:??:??"


class Spelling(NamedTuple):
    """How a load writes a kind of value that other programs may write in other ways."""

    is_ours: str  # SQL that is true of a `{cell}` only if it needs no respelling.
    respell: Callable[[Any], Any]  # Gives None if it cannot tell what the cell means.

    def applied(self, connection: sqlite3.Connection, function: str, cell: str) -> str:
        """SQL for a cell as a load would write it. It calls `respell` under the given name."""
        connection.create_function(function, 1, self.respell)
        return f"CASE WHEN {self.is_ours.format(cell=cell)} THEN {cell} ELSE {function}({cell}) END"


def spelling_of(kind: pl.DataType, affinity: str) -> Spelling | None:
    """None if SQLite already compares such keys by their meaning."""
    if kind == pl.Date:
        return Spelling(_matches(_DATE), _date)
    if kind == pl.Time:
        return Spelling(_matches_clock("", ""), _time)
    if isinstance(kind, pl.Datetime):
        is_ours = _matches_clock(f"{_DATE} ", "+00:00" if kind.time_zone else "")
        return Spelling(is_ours, partial(_datetime, zone=kind.time_zone))
    if affinity in NUMERIC or not (kind.is_integer() or kind.is_decimal()):
        return None
    if isinstance(kind, pl.Decimal):
        fraction = "." + "[0-9]" * kind.scale
        patterns = " OR ".join(_matches(whole + fraction) for whole in ("[1-9]*", "0"))
        is_ours = f"(typeof({{cell}}) = 'text' AND ({patterns}))" if kind.scale else "FALSE"
        return Spelling(is_ours, partial(_decimal, places=kind.scale))
    return Spelling("{cell} = +CAST({cell} AS INTEGER)", _integer)


def adopt_spellings(
    connection: sqlite3.Connection,
    table: Table,
    incoming: Table,
    keys: Mapping[str, Spelling | None],
    location: str,
    *,
    unique: bool,
) -> None:
    """Give each key in `incoming` the spelling that it has in `table`, or add all that it has."""

    def finds(rows: str) -> bool:
        return bool(connection.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall())

    def each(template: str, joint: str = ", ") -> str:
        return joint.join(template.format(at=at, key=quote(name)) for at, name in enumerate(keys))

    respelt, usual = [], []
    for at, (name, spelling) in enumerate(keys.items()):
        cell = quote(name)
        if spelling:
            usual.append(spelling.is_ours.format(cell=cell))
            cell = spelling.applied(connection, f"respell_{at}", cell)
        respelt.append(cell)
    keyed = f"{table} WHERE {each('{key} IS NOT NULL', ' AND ') if unique else 'TRUE'}"
    if not (usual and finds(f"{keyed} AND NOT ({' AND '.join(usual)})")):
        return

    connection.execute(f"CREATE TEMP TABLE {_SPELLINGS} ({each('held{at}')}, {each('ours{at}')})")
    connection.execute(
        f"INSERT INTO {_SPELLINGS} SELECT DISTINCT {each('{key}')}, {', '.join(respelt)} "
        f"FROM {keyed}"
    )
    verb = "merge into" if unique else "replace a part of"
    fault = f"Cannot {verb} {location}: it has keys ({', '.join(keys)})"
    if finds(f"{_SPELLINGS} WHERE {each('ours{at} IS NULL AND held{at} IS NOT NULL', ' OR ')}"):
        raise PermanentError(
            f"{fault} that cannot be compared with the new ones. Rewrite its dates and times as "
            "ISO 8601 text, with no offset unless the contract has a zone."
        )
    connection.execute(f"CREATE INDEX tailrace_incoming_keys ON {incoming} ({each('{key}')})")
    same = each("fresh.{key} IS +was.ours{at}", " AND ")  # The + leaves affinity to the key.
    pairs = f"{_SPELLINGS} AS was CROSS JOIN {incoming} AS fresh ON {same}"
    if not unique:
        connection.execute(f"INSERT INTO {incoming} SELECT {each('was.held{at}')} FROM {pairs}")
        return
    if finds(f"{pairs} GROUP BY {each('was.ours{at}')} HAVING count(*) > 1"):
        raise PermanentError(f"{fault} twice, spelt in two ways. Delete one row of each pair.")
    connection.execute(
        f"UPDATE {incoming} AS fresh SET {each('{key} = was.held{at}')} "
        f"FROM {_SPELLINGS} AS was WHERE {same}"
    )


def _matches(pattern: str) -> str:
    return f"{{cell}} GLOB '{pattern}'"


def _matches_clock(before: str, after: str) -> str:
    whole, fraction = (_matches(f"{before}{_CLOCK}{it}{after}") for it in ("", "." + "[0-9]" * 6))
    return f"({whole} OR {fraction} AND NOT {_matches('*.000000*')})"


def _parsed(cell: object, kind: Any) -> Any:
    try:
        return kind.fromisoformat(cell)
    except (TypeError, ValueError):
        return None


def _time(cell: object) -> object:
    return bindable(_parsed(cell, time))


def _date(cell: object) -> object:
    moment = _parsed(cell, datetime)
    return moment and (str(moment.date()) if moment.time() == time.min else cell)


def _datetime(cell: object, zone: str | None) -> object:
    """As in reading, one with no offset is in the zone of its column."""
    moment = _parsed(cell, datetime)
    if moment is None or (moment.tzinfo and not zone):
        return None
    if zone and not moment.tzinfo:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
    try:
        return bindable(moment)
    except OverflowError:  # In UTC it has no year, so no new row has that key.
        return cell


def _decimal(cell: object, places: int) -> object:
    text = _exactly(cell, places)
    return cell if text is None else text


def _integer(cell: object) -> object:
    text = _exactly(cell, 0)
    return int(text) if text and abs(int(text)) < 2**63 else cell


def _exactly(cell: object, places: int) -> str | None:
    """A number with so many places. None if it is not one, and so the key of no new row."""
    with suppress(ArithmeticError):
        number = Decimal(str(cell))
        if number.adjusted() < _MOST_DIGITS and number.is_finite():
            text = f"{number:z.{places}f}"
            return text if Decimal(text) == number else None
    return None
