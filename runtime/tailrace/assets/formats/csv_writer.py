"""Spell values as CSV cells that read back unchanged, and that no spreadsheet will compute.

The quoting is done here because polars leaves spaces around a value unquoted, and they would then
be trimmed on the way back in.
"""

import polars as pl
import polars.selectors as cs

from tailrace.assets.base import Notation
from tailrace.assets.formats.csv_reader import FORMULA
from tailrace.rows import moments
from tailrace.rows.dtypes import in_utc, json_of
from tailrace.rows.reading import is_text
from tailrace_contracts import ContractError

_LIKE_A_THOUSAND = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"  # As 1.234 is, among semicolons.


def spelt(
    frame: pl.LazyFrame, separator: str, notation: Notation, *, escape: bool
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The header and the rows, to be written with no further quoting."""
    needs_quotes = rf'["\r\n\x{ord(separator):02x}]|^\s|\s$|^$'

    def quoted(text: pl.Expr) -> pl.Expr:
        in_quotes = '"' + text.str.replace_all('"', '""', literal=True) + '"'
        return pl.when(text.str.contains(needs_quotes)).then(in_quotes).otherwise(text)

    def cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if is_text(dtype):
            text = value.cast(pl.String)
            if escape:
                text = pl.when(text.str.contains(f"^{FORMULA}")).then("'" + text).otherwise(text)
            return quoted(text)
        if (special := _special(value, dtype, notation)) is not None:
            return quoted(special)
        if separator == ";" and (dtype.is_float() or dtype.is_decimal()) and not notation.decimal:
            return value.cast(pl.String).str.replace(_LIKE_A_THOUSAND, "${0}0")
        return value if separator in ",;\t|" else quoted(value.cast(pl.String))

    schema = frame.collect_schema()
    header = pl.LazyFrame({name: [name] for name in schema})
    return (
        header.select(cell(pl.nth(n), pl.String()).alias(name) for n, name in enumerate(schema)),
        frame.select(cell(pl.nth(n), schema[name]).alias(name) for n, name in enumerate(schema)),
    )


def refuse_lookalikes(frame: pl.LazyFrame, null: str) -> None:
    alike = (cs.string() | cs.numeric()).cast(pl.String).str.strip_chars() == null
    for column in frame.select(alike.any()).collect(engine="streaming"):
        if column.item():
            raise ContractError(
                f"Column {column.name!r} holds {null!r}, which could not be told from a null. "
                "Put another marker first in the asset's null_values option."
            )


def _special(value: pl.Expr, dtype: pl.DataType, notation: Notation) -> pl.Expr | None:
    """The text of a value that polars would not write as it should be."""
    if dtype.is_nested():
        return json_of(value.cast(in_utc(dtype)))
    if notation.decimal == "," and (dtype.is_float() or dtype.is_decimal()):
        return value.cast(pl.String).str.replace(".", ",", literal=True)
    if dtype == pl.Date and notation.date_format:
        return value.dt.to_string(notation.date_format)
    if isinstance(dtype, pl.Datetime):
        spelling = notation.datetime_format or moments.ISO + ("%:z" if dtype.time_zone else "")
        if dtype.time_zone and moments.has_offset(spelling):
            return moments.spelt(value, spelling)
        return value.dt.to_string(spelling)
    if dtype == pl.Time:
        return value.dt.to_string("%H:%M:%S%.f")
    return None
