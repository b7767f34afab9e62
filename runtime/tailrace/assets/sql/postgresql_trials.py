"""Finds the values that a column of PostgreSQL would round or cut, by having the server try them.

It tries only those that are in doubt, so a load into fitting types sends nothing twice. A trial
and a load spell a value alike.
"""

import re
from typing import NamedTuple

import polars as pl
from psycopg import sql

from tailrace.rows import moments

# What each column of a table is made of, through any domains and arrays.
BASE_TYPES = """
WITH RECURSIVE layers (name, type, modifier, is_array) AS (
    SELECT attname, atttypid, atttypmod, false FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        greatest(modifier, typtypmod), is_array OR typcategory = 'A'
    FROM layers JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A'
)
SELECT name, format_type(type, modifier), typcategory::text, is_array
FROM layers JOIN pg_type ON oid = type WHERE typtype <> 'd' AND typcategory <> 'A'
"""

_VALUE = pl.col("value")
_INTEGERS = ("smallint", "integer", "bigint")
_EXACT = (*_INTEGERS, "numeric")  # They keep a number or refuse it.
_MICROSECONDS = ("time without time zone", "interval")


class BaseType(NamedTuple):
    name: str  # As the server writes it, quoted where need be.
    category: str  # Of pg_type: Boolean, Date or time, Number, String, Timespan, and others.
    is_array: bool


class Trial(NamedTuple):
    values: pl.LazyFrame  # As text.
    query: str  # Takes some as a JSON array, and finds a row if one would change.


def as_sent(value: pl.Expr, kind: pl.DataType, target: BaseType) -> pl.Expr:
    """In a form that the server reads as the same value, where polars' own text would not be."""
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        if target.category == "D":  # The server takes an offset that has seconds.
            return value.dt.to_string("%FT%T%.6f%::z")
        return moments.spelt(value, "%FT%T%.6f%z")
    if kind == pl.Boolean and target.category == "N":
        return value.cast(pl.Int8)
    if (kind.is_float() or kind.is_decimal()) and target.name in _INTEGERS:
        whole = value.cast(pl.Int64, strict=False)
        return pl.when(whole == value).then(whole.cast(pl.String)).otherwise(value.cast(pl.String))
    return value


def trial_of(column: pl.LazyFrame, target: BaseType) -> Trial | None:
    """None if no value of the column, which is named `value`, is in doubt."""
    kind = column.collect_schema()["value"]
    if target.is_array and kind == pl.List:
        items = column.select(_VALUE.explode(empty_as_null=False))
        return trial_of(items, target._replace(is_array=False))
    if target.is_array or not (changes := _changes(kind, target)):
        return None
    is_clock = kind in (pl.Time, pl.Duration)
    text = _VALUE.dt.to_string("iso") if is_clock else as_sent(_VALUE, kind, target).cast(pl.String)
    values = column.filter(_is_in_doubt(kind, target)).select(text)
    return Trial(values, f"SELECT 1 FROM json_array_elements_text($1) WHERE {changes} LIMIT 1")


def _changes(kind: pl.DataType, target: BaseType) -> str | None:
    stored = f"value::{target.name}"

    def differs_as(own: str) -> str:
        return f"{stored}::text::{own} <> value::{own}"

    if kind in (pl.String, pl.Categorical, pl.Enum):
        is_converted = target.category in "BDNST" and target.name != "text"
        return differs_as("text") if is_converted else None
    if kind.is_numeric() and target.category == "N" and target.name not in _EXACT:
        if target.name == "money":  # Its text has a currency sign.
            return f"{stored}::numeric <> value::numeric"
        return differs_as("float8" if kind.is_float() else "numeric")
    if isinstance(kind, pl.Datetime) and target.category == "D":
        if not kind.time_zone or "with time zone" in target.name:
            return differs_as("timestamptz")
        # It keeps the local time, which is the same for two moments when clocks go back.
        zone = sql.Literal(kind.time_zone).as_string()
        return f"{stored}::text::timestamp AT TIME ZONE {zone} <> value::timestamptz"
    if kind in (pl.Time, pl.Duration) and target.category in "DT":
        own = "time" if kind == pl.Time else "interval"
        return None if target.name in _MICROSECONDS else differs_as(own)
    return None


def _is_in_doubt(kind: pl.DataType, target: BaseType) -> pl.Expr:
    """Spares the server the commonest cases."""
    if target.name.startswith("character"):  # It refuses to cut off anything but spaces.
        return _VALUE.cast(pl.String).str.ends_with(" ")
    if (places := re.fullmatch(r"numeric\(\d+,(\d+)\)", target.name)) and (
        kind.is_decimal() or kind.is_integer()
    ):
        return _VALUE.round(int(places[1])) != _VALUE
    if target.name == "timestamp without time zone" and isinstance(kind, pl.Datetime):
        return _VALUE.is_not_null() & (kind.time_zone not in (None, "UTC"))
    return _VALUE.is_not_null()
