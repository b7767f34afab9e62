"""What SQLite makes of a value: a column converts what it can, and moments are mere text."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
import polars as pl
import polars.selectors as cs

# Affinities, as CREATE TABLE AS names them. The others are "TEXT" and "".
NUMERIC = ("INT", "NUM", "REAL")

_NUMBER = r"^\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*$"


def moments_as_text() -> Iterator[pl.Expr]:
    """As `bindable` spells them, and in one zone, because SQLite compares them as text."""
    zoned = cs.datetime(time_zone="*").dt.convert_time_zone("UTC")
    for text in (
        zoned.dt.to_string("%F %T%.6f%:z"),
        cs.datetime(time_zone=None).dt.to_string("%F %T%.6f"),
        cs.time().dt.to_string("%T%.6f"),
    ):
        yield text.str.replace(".000000", "", literal=True)
    yield (cs.date() | cs.duration()).dt.to_string("iso")


def bindable(value: object) -> object:
    """A parameter in the form in which a load stores such a value."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value) if hasattr(value, "isoformat") else msgspec.to_builtins(value)


def is_changed(value: pl.Expr, kind: pl.DataType, affinity: str) -> pl.Expr | None:
    """Which values a column would not give back. None if it keeps all of that kind."""
    text, number = value.cast(pl.String), value.cast(pl.Float64, strict=False)
    if kind.is_float():
        return _exceeds_a_float(number.cast(pl.String)) if affinity == "TEXT" else None
    if kind.is_integer():
        return number.cast(pl.Int128) != value.cast(pl.Int128) if affinity == "REAL" else None
    if affinity not in NUMERIC:
        return None
    as_integer = text.cast(pl.Int64, strict=False).cast(pl.String)
    stays_whole = as_integer.eq_missing(text) & (affinity != "REAL")
    if kind.is_decimal():
        return ~stays_whole & (_exceeds_a_float(text) | (number.abs() > 2**53))
    if kind in (pl.String, pl.Categorical, pl.Enum):
        number = text.cast(pl.Float64, strict=False)
        stays_real = (
            number.cast(pl.String).eq_missing(text)
            & ~(_exceeds_a_float(text) | text.str.contains("e") | (text == "-0.0"))
            & ((number != number.floor()) | (affinity == "REAL"))
        )
        return text.str.contains(_NUMBER) & ~stays_whole & ~stays_real
    return None


def _exceeds_a_float(number: pl.Expr) -> pl.Expr:
    """Between text and floats, SQLite keeps only this many digits."""
    digits = number.str.replace_all(r"e.*|\.", "").str.strip_chars("-0")
    return digits.str.len_bytes() > sys.float_info.dig
