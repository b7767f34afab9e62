"""Turn cells of whatever type into values of a contract's type. What does not convert is null.

Text is read in two steps. The quick one knows a single spelling. The thorough one knows all, and
sits in a `when` branch, which polars evaluates only for the rows that take it. So tidy cells
never pay for messy ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Notation
from tailrace.rows import moments, numbers, wording
from tailrace.rows.distinct import per_distinct
from tailrace.rows.dtypes import dtype_of, literal, struct_of
from tailrace_contracts import Column, Shape

BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
UUID = r"^\{?" + "-?".join(f"([0-9a-f]{{{length}}})" for length in (8, 4, 4, 4, 12)) + r"\}?$"
_NUMBERS = ("int", "float", "decimal")
NO_VALUE = r"(?i)^\s*(?:#?n/?a|nan|null|none|nil|-+|\\N)\s*$"
_DATE_SERIAL = r"^\s*[0-9]{5}(?:[.,][0-9]+)?\s*$"  # Days since 1900, or on some Macs since 1904.
_END_OF_TIME = r"\b(?:9999|0001)[-./]|[-./](?:9999|0001)[\sT]"
_CAST_TO_TEXT = Notation(exact=True, decimal=".")


class Unconvertible(Exception):
    """No cell of this type could be read."""


class Reading(NamedTuple):
    first: pl.Expr
    finish: Callable[[pl.Expr], pl.Expr] = lambda value: value  # Takes the result of `first`.

    @property
    def value(self) -> pl.Expr:
        return self.finish(self.first)


def read(cells: pl.Expr, dtype: pl.DataType, shape: Shape, notation: Notation | None) -> Reading:
    if isinstance(dtype, pl.Null):
        return Reading(cells.cast(dtype_of(shape)))
    if shape.item or shape.fields:
        return Reading(_nested(cells, dtype, shape, notation))
    if is_text(dtype) and (notation or not shape.strict or shape.kind in ("str", "uuid")):
        reading = _text(cells.cast(pl.String), shape, notation or Notation(exact=True))
    else:
        reading = _typed(cells, dtype, shape)
    if shape.choices is None:
        return reading
    choices = list(shape.choices)
    return Reading(reading.value, lambda value: pl.when(value.is_in(choices)).then(value))


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_unread(
    cells: pl.Expr, value: pl.Expr, dtype: pl.DataType, shape: Shape, notation: Notation | None
) -> pl.Expr:
    """True where a cell held something, at any depth, that did not become a value."""
    if shape.item and isinstance(dtype, pl.List | pl.Array):
        inner = _inner(dtype)
        item = read(pl.element(), inner, shape.item, notation).value
        items = is_unread(pl.element(), item, inner, shape.item, notation)
        return cells.cast(pl.List(inner)).list.eval(items).list.any().fill_null(False)
    if shape.fields and isinstance(dtype, pl.Struct):
        unread = [pl.lit(False)]
        for field in shape.fields:
            if found := _field(cells, dtype, field):
                field_value = read(*found, field.shape, notation).value
                unread.append(is_unread(found[0], field_value, found[1], field.shape, notation))
        return pl.any_horizontal(unread)
    lost = value.is_null() & cells.is_not_null()
    if is_text(dtype) and shape.kind != "str":
        return pl.when(lost).then(cells.cast(pl.String).str.strip_chars() != "").otherwise(False)
    return lost


def why_unread(
    cells: pl.Expr, dtype: pl.DataType, column: Column, notation: Notation | None
) -> pl.Expr:
    plainly = pl.lit(f"{column.name} {wording.expectation(column.shape)}")
    if column.shape.kind in ("time", "datetime") and moments.has_nanoseconds(dtype):
        is_cut = moments.in_microseconds(cells, dtype, column.shape).is_null()
        too_fine = pl.lit(f"{column.name} {wording.too_precise(column.shape)}")
        return pl.when(is_cut).then(too_fine).otherwise(plainly)
    if not (is_text(dtype) or dtype.is_numeric()):
        return plainly
    text, shape = cells.cast(pl.String), _of_one_cell(column.shape)
    words = per_distinct(text, pl.String(), _diagnosis, dtype, shape, notation)
    return (pl.lit(f"{column.name} ") + words).fill_null(plainly)


def _of_one_cell(shape: Shape) -> Shape:
    """Without what has no bearing on reading a cell, so that columns share what is learnt."""
    return replace(shape, checks=(), python_type=None, item=None, fields=())


def _diagnosis(
    text: pl.Expr, dtype: pl.DataType, shape: Shape, notation: Notation | None
) -> pl.Expr:
    """The rest of a sentence that starts with the column's name, or null if it is plain."""
    words = pl.lit(None, pl.String)
    causes: list[tuple[pl.Expr, str]] = []
    if shape.kind in _NUMBERS:
        notation = (notation or Notation(exact=True)) if is_text(dtype) else _CAST_TO_TEXT
        causes = [
            (
                numbers.is_too_precise(text, shape, notation),
                wording.too_precise(shape),
            ),
            (
                numbers.is_ambiguous(text, shape, notation),
                "is ambiguous, as its separator may mark decimals or thousands (set the asset's "
                "decimal option to '.' or ',')",
            ),
            (
                numbers.is_abbreviated(text, shape, notation),
                "has lost digits to a spreadsheet's notation (export the column as text)",
            ),
        ]
    elif shape.kind in ("date", "datetime") and is_text(dtype):
        if notation and notation.date_format:
            words = pl.lit(f"{wording.expectation(shape)} in the format {notation.date_format}")
        else:
            advice = "is an ambiguous date (set the asset's date_format option, as in '%d/%m/%Y')"
            causes = [(moments.is_ambiguous(text), advice)]
        advice = "is a number, not a date (format the column as dates in the spreadsheet)"
        causes.append((text.str.contains(_DATE_SERIAL), advice))
        if shape.kind == "datetime" and shape.zone and not shape.needs_offset:
            advice = "is not a datetime within the years 1 to 9999, both in UTC and in its zone"
            causes.append((text.str.contains(_END_OF_TIME), advice))
    if shape.kind in ("time", "datetime") and is_text(dtype) and not shape.digits.rounding:
        causes.insert(0, (moments.is_too_fine(text, notation), wording.too_precise(shape)))
    if is_text(dtype) and shape.nullable and notation and not notation.exact:
        advice = "stands for no value, it seems (if so, list it in the asset's null_values option)"
        causes.append((text.str.contains(NO_VALUE), advice))
    for applies, cause in causes:
        words = pl.when(applies).then(pl.lit(cause)).otherwise(words)
    return words


def _text(text: pl.Expr, shape: Shape, notation: Notation) -> Reading:
    def in_two_steps(
        quick: pl.Expr, is_sound: Callable[[pl.Expr], pl.Expr] = pl.Expr.is_not_null
    ) -> Reading:
        def finish(value: pl.Expr) -> pl.Expr:
            needed = ~is_sound(value).fill_null(False) & text.is_not_null()
            read = per_distinct(text, dtype_of(shape), _thoroughly, _of_one_cell(shape), notation)
            return pl.when(needed).then(read).otherwise(value)

        return Reading(quick, finish)

    match shape.kind:
        case "int" | "decimal":
            return in_two_steps(numbers.quickly(text, shape, notation))
        case "float":
            return in_two_steps(numbers.quickly(text, shape, notation), numbers.is_modest)
        case "date":
            return in_two_steps(moments.date_quickly(text, notation), moments.is_plausible)
        case "time":
            return in_two_steps(moments.time_quickly(text))
        case "datetime":
            return in_two_steps(
                moments.datetime_quickly(text, shape, notation),
                lambda it: moments.is_plausible_datetime(it, shape),
            )
        case "bool":
            return in_two_steps(_boolean(text))
        case "uuid":
            canonical = text.str.contains("^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
            return in_two_steps(pl.when(canonical).then(text))
    return Reading(text)


def _thoroughly(text: pl.Expr, shape: Shape, notation: Notation) -> pl.Expr:
    match shape.kind:
        case "date":
            return moments.date_thoroughly(text, notation)
        case "time":
            return moments.time_thoroughly(text, shape)
        case "datetime":
            return moments.datetime_thoroughly(text, shape, notation)
        case "bool":
            return _boolean(_folded(text))
        case "uuid":
            return _folded(text).str.extract(UUID, 0).str.replace(UUID, "$1-$2-$3-$4-$5")
    return numbers.thoroughly(text, shape, notation)


def _folded(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().str.to_lowercase()


def _boolean(text: pl.Expr) -> pl.Expr:
    return text.replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)


def _typed(cells: pl.Expr, dtype: pl.DataType, shape: Shape) -> Reading:
    target = dtype_of(shape)
    if shape.kind == "time" and dtype == target:
        return Reading(moments.in_microseconds(cells, dtype, shape))
    if dtype != target:
        cells = moments.in_calendar(cells, dtype)
    elif shape.kind not in ("date", "datetime"):
        return Reading(cells)
    match shape.kind, dtype:
        case "date", pl.Date():
            return Reading(cells, moments.date_within_range)
        case "datetime", pl.Datetime(time_zone=zone):
            moment = moments.in_microseconds(cells, dtype, shape)
            return _zoned(moment, shape, has_zone=zone is not None)
        case "int", _ if dtype.is_integer():
            return Reading(cells.cast(target, strict=False))
        case "float", _ if dtype.is_float():
            return Reading(cells.cast(target))
        case "decimal", pl.Decimal(scale=scale) if scale <= shape.digits.places:
            return Reading(cells.cast(target, strict=False))
        case "decimal", pl.Decimal():
            return _text(cells.cast(pl.String), shape, _CAST_TO_TEXT)
        case "uuid", pl.Binary():
            return _text(cells.bin.encode("hex"), shape, _CAST_TO_TEXT)
        case _ if shape.strict:
            pass
        case "float", _ if dtype.is_numeric():
            return _text(cells.cast(pl.String), shape, _CAST_TO_TEXT)._replace(
                first=cells.cast(target)
            )
        case "int", _ if dtype.is_float() and not shape.digits.rounding:
            return Reading(pl.when(cells == cells.floor()).then(cells.cast(target, strict=False)))
        case "int" | "decimal", _ if dtype.is_numeric():
            # By way of text, where 0.1 is exactly a tenth.
            return _text(cells.cast(pl.String), shape, _CAST_TO_TEXT)
        case "bool", _ if dtype.is_integer():
            return Reading(pl.when(cells.is_between(0, 1)).then(cells == 1))
        case "date", pl.Datetime():
            day = pl.when(cells.dt.time() == pl.time(0)).then(cells.dt.date())
            return Reading(day, moments.date_within_range)
        case "datetime", pl.Date():
            return _zoned(cells.cast(pl.Datetime("us")), shape, has_zone=False)
    raise Unconvertible


def _zoned(moment: pl.Expr, shape: Shape, *, has_zone: bool) -> Reading:
    zoned = moments.in_zone(moment, shape, has_zone=has_zone)
    return Reading(zoned, lambda value: moments.within_range(value, shape))


def _nested(cells: pl.Expr, dtype: pl.DataType, shape: Shape, notation: Notation | None) -> pl.Expr:
    if shape.item and isinstance(dtype, pl.List | pl.Array):
        inner = _inner(dtype)
        item = read(pl.element(), inner, shape.item, notation).value
        return cells.cast(pl.List(inner)).list.eval(item)
    if shape.fields and isinstance(dtype, pl.Struct):
        values = {}
        for field in shape.fields:
            if found := _field(cells, dtype, field):
                values[field.name] = read(*found, field.shape, notation).value
            elif field.required:
                raise Unconvertible
            else:
                values[field.name] = literal(field.default, field.shape)
        return pl.when(cells.is_not_null()).then(struct_of(values))
    raise Unconvertible


def _inner(dtype: pl.List | pl.Array) -> pl.DataType:
    return dtype.inner() if isinstance(dtype.inner, type) else dtype.inner


def _field(cells: pl.Expr, dtype: pl.Struct, field: Column) -> tuple[pl.Expr, pl.DataType] | None:
    dtypes = pl.Schema(dtype.to_schema())
    name = next((name for name in (field.name, *field.aliases) if name in dtypes), None)
    return None if name is None else (cells.struct.field(name), dtypes[name])
