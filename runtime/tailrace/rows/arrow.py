"""Between polars and Arrow, where a type of one does not suit the other."""

import polars as pl
import pyarrow as pa

from tailrace.rows.headers import locate
from tailrace_contracts import Contract, ContractError
from tailrace_contracts.rules import MAX_DIGITS

_WHOLE_DIGITS = 12  # At least, so that the type seldom depends on the rows.


def for_arithmetic(frame: pl.DataFrame) -> pa.Table:
    """With decimals that have room to grow.

    Arrow gives a result all the digits that its operands' types could need, and fails if those are
    too many. So no type of 38 digits can even be added to itself.
    """
    table = frame.to_arrow()
    for position, cells in enumerate(frame):
        if isinstance(cells.dtype, pl.Decimal):
            places, total = cells.dtype.scale, cells.dtype.precision or MAX_DIGITS
            needed = len(str(cells.to_physical().abs().max() or 0))
            roomy = pa.decimal256(min(max(needed, places + _WHOLE_DIGITS), total), places)
            table = table.set_column(position, cells.name, table[position].cast(roomy))
    return table


def from_arrow(table: pa.Table, contract: Contract) -> pl.DataFrame:
    """A column that the contract does not use may be of any type, or be there twice."""
    names = table.column_names
    used = set(locate(names, contract, "The data").values()) if names else set()
    columns = dict(zip(names, map(_without_wide_decimals, table.columns), strict=True))
    for position, name in enumerate(names):
        if _is_readable(columns[name]):
            continue
        kind = columns[name].type
        if position in used:
            raise ContractError(
                f"The column {name!r} is of type {kind}, which cannot be read. Cast it to the "
                f"type that {contract.name} declares."
            )
        columns[name] = pa.repeat(f"<{kind}>", len(table))  # For the evidence of rejects.
    return pl.DataFrame(pa.table(columns))


def _is_readable(cells: pa.ChunkedArray) -> bool:
    try:
        pl.from_arrow(cells.slice(0, 1))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False
    return True


def _without_wide_decimals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """polars has none of 256 bits. If a value needs them, all become text, to be judged by row."""
    if "decimal256" not in str(cells.type):
        return cells
    try:
        return cells.cast(_narrowed(cells.type, as_text=False))
    except pa.ArrowInvalid:
        return cells.cast(_narrowed(cells.type, as_text=True))


def _narrowed(kind: pa.DataType, *, as_text: bool) -> pa.DataType:
    if pa.types.is_decimal256(kind):
        fits = not as_text and 0 <= kind.scale <= MAX_DIGITS
        return pa.decimal128(MAX_DIGITS, kind.scale) if fits else pa.string()
    if pa.types.is_struct(kind):
        return pa.struct(it.with_type(_narrowed(it.type, as_text=as_text)) for it in kind)
    if hasattr(kind, "value_type"):
        inner = _narrowed(kind.value_type, as_text=as_text)
        return inner if pa.types.is_dictionary(kind) else pa.large_list(inner)
    return kind
