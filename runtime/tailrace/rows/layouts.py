"""Map a source's columns onto a contract's, and keep the cells as read for evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from typing import Self, cast

import polars as pl

from tailrace.assets.base import Notation, Scan
from tailrace.rows import moments, reading, records, wording
from tailrace.rows.dtypes import dtype_of, literal, struct_of
from tailrace.rows.headers import locate
from tailrace.rows.reserved import FAULT, PREFIX, RAW, misfit
from tailrace_contracts import Column, Contract

LAYOUT = f"{PREFIX}layout"
_UNPRINTABLE = ("Binary", "Object", "Map(", "Struct({})")  # At any depth.


@dataclass(frozen=True)
class Form:
    """All that decides how a scan is read."""

    columns: tuple[tuple[str, pl.DataType], ...]
    notation: Notation | None
    where: str = field(compare=False)  # Only for errors.

    @classmethod
    def of(cls, scan: Scan, schema: pl.Schema) -> Self:
        return cls(tuple(schema.items()), scan.notation, scan.file or "The data")


class Layout:
    """How to read the scans of one form."""

    def __init__(self, number: int, form: Form, contract: Contract) -> None:
        self._schema, self._notation = dict(form.columns), form.notation
        self._contract, self._where = contract, form.where
        names = [name for name in self._schema if not name.startswith(PREFIX)]
        # Layouts share their columns of text, so that a thousand headers make no wider a frame.
        owners = {name: "text" if self._schema[name] == pl.String else number for name in names}
        self._hidden = {name: f"{PREFIX}cells {owners[name]} {n}" for n, name in enumerate(names)}
        self._sources = {it: names[n] for it, n in locate(names, contract, form.where).items()}
        absent = (name for name in (FAULT, RAW) if name not in self._schema)
        plans = [
            [pl.lit(number).alias(LAYOUT)],
            *([pl.lit(None, pl.String).alias(name)] for name in absent),
            *(list(self._stages(column)) for column in contract.columns),
        ]
        self._additions = [[it for it in stage if it is not None] for stage in zip_longest(*plans)]

    def read(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Add each of the contract's columns, and beside it where its cell could not be read."""
        return reduce(pl.LazyFrame.with_columns, self._additions, frame.rename(self._hidden))

    def _stages(self, column: Column) -> Iterator[pl.Expr]:
        """Expressions to add one after another, so that each result is computed once."""
        name, shape, unread = column.name, column.shape, unread_flag(column)
        if name not in self._sources:
            yield literal(column.default, shape).alias(name)
            yield pl.lit(False).alias(unread)
            return
        source = self._sources[name]
        cells, dtype, notation = pl.col(self._hidden[source]), self._schema[source], self._notation
        value = pl.col(name)
        misfits = pl.col(misfit(name)) if misfit(name) in self._schema else pl.lit(False)
        if (shape.item or shape.fields) and reading.is_text(dtype):
            decoded = f"{PREFIX}decoded {name}"
            yield records.from_json_text(cells, shape).alias(decoded)
            misfits = reading.is_unread(cells, pl.col(decoded), dtype, shape, notation)
            cells, dtype = pl.col(decoded), dtype_of(shape, as_text=True)
            notation = Notation(exact=True)
        try:
            first, finish = reading.read(cells, dtype, shape, notation)
        except reading.Unconvertible:
            raise wording.unconvertible(self._where, dtype, source, self._contract, shape) from None
        yield first.alias(name)
        yield finish(value).alias(name)
        yield (misfits | reading.is_unread(cells, value, dtype, shape, notation)).alias(unread)
        if not (column.required or shape.nullable) and self._notation and not self._notation.exact:
            blank = value.is_null() & ~pl.col(unread)
            yield pl.when(blank).then(literal(column.default, shape)).otherwise(value).alias(name)

    def why_unread(self, column: Column) -> pl.Expr:
        if (source := self._sources.get(column.name)) is None:
            return pl.lit(None, pl.String)
        cells = pl.col(self._hidden[source])
        return reading.why_unread(cells, self._schema[source], column, self._notation)

    def as_json(self) -> pl.Expr:
        cells = {
            name: _printable(pl.col(it), self._schema[name]) for name, it in self._hidden.items()
        }
        as_they_are = struct_of(cells).struct.json_encode()
        # JSON would show these as null, so a row that has one spells their like as text.
        odd, spelt = [], dict(cells)
        for name, cell in cells.items():
            if self._schema[name].is_float():
                odd.append(~cell.is_finite())
                spelt[name] = cell.cast(pl.String)
            elif isinstance(self._schema[name], pl.Date | pl.Datetime):
                ticks = pl.col(self._hidden[name]).to_physical()
                odd.append(cell.is_null() & ticks.is_not_null())
                spelt[name] = _moments_as_text(pl.col(self._hidden[name]), self._schema[name])
        if not odd:
            return as_they_are
        as_text = struct_of(spelt).struct.json_encode()
        return pl.when(pl.any_horizontal(odd)).then(as_text).otherwise(as_they_are)


def unread_flag(column: Column) -> str:
    return f"{PREFIX}unread {column.name}"


def _printable(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """polars cannot write bytes, maps, Python objects or the end of time as JSON."""
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if any(kind in str(dtype) for kind in _UNPRINTABLE):
        return pl.lit(f"<{dtype}>")
    if dtype.is_nested():
        return _moments_as_text(cells, dtype)
    return moments.in_calendar(cells, dtype)


def _moments_as_text(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """At any depth. One that is beyond the calendar is given as its number of ticks."""
    if not (dtype.is_nested() or isinstance(dtype, pl.Date | pl.Datetime)):
        return cells
    if isinstance(dtype, pl.List | pl.Array):
        inner = cast("pl.DataType", dtype.inner)
        return cells.cast(pl.List(inner)).list.eval(_moments_as_text(pl.element(), inner))
    if isinstance(dtype, pl.Struct):
        kinds = pl.Schema(dtype.to_schema()).items()
        fields = {name: _moments_as_text(cells.struct[name], kind) for name, kind in kinds}
        return pl.when(cells.is_not_null()).then(struct_of(fields))
    text = moments.in_calendar(cells, dtype).cast(pl.String)
    return text.fill_null(cells.to_physical().cast(pl.String))
