"""Turns Spark columns into values of a contract's type. What would not convert exactly is null.

A Spark step returns typed columns, so text is read only in its plain spellings.
"""

from __future__ import annotations

from datetime import datetime
from math import inf
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as f
from pyspark.sql import types as t

from tailrace.rows import wording
from tailrace.rows.reading import BOOLEANS, UUID, Unconvertible
from tailrace_contracts import Column as Field
from tailrace_contracts import Shape
from tailrace_contracts.rules import MAX_DIGITS
from tailrace_contracts.values import FLOAT_KEEPS_CENTS

_PLAIN = {
    "int": t.LongType(),
    "float": t.DoubleType(),
    "str": t.StringType(),
    "bool": t.BooleanType(),
    "date": t.DateType(),
    "uuid": t.StringType(),
}
_NUMBER = r"^[+-]?(?=\.?[0-9])([0-9]*)\.?([0-9]*)(?:[eE]([+-]?[0-9]{1,4}))?$"
_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MOMENT = _DATE + r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
_CLOCK = r"^[0-9]{2}:[0-9]{2}(:[0-5][0-9](\.[0-9]{1,6})?)?$"
_OFFSET = "(Z|[+-][0-9]{2}(:?[0-9]{2})?)$"
_OUT_OF_RANGE = "is not a datetime within the years 1 to 9999, both in UTC and in its zone"


def type_of(shape: Shape) -> t.DataType:
    if shape.item:
        return t.ArrayType(type_of(shape.item))
    if shape.fields:
        return t.StructType([t.StructField(it.name, type_of(it.shape)) for it in shape.fields])
    if shape.kind == "decimal":
        return t.DecimalType(shape.digits.total, shape.digits.places)
    if shape.kind == "datetime":
        return t.TimestampType() if shape.zone else t.TimestampNTZType()
    return t.TimeType() if shape.kind == "time" else _PLAIN[shape.kind]


def literal(value: Any, shape: Shape) -> Column:
    if value is not None and shape.item:
        made = f.array(*(literal(item, shape.item) for item in value))
    elif value is not None and shape.fields:
        made = f.struct(*(literal(value[it.name], it.shape).alias(it.name) for it in shape.fields))
    else:  # As text, since PySpark would take a datetime to be in this machine's zone.
        made = f.lit(value.isoformat() if hasattr(value, "isoformat") else value)
    return made.cast(type_of(shape))


def read(cells: Column, dtype: t.DataType, shape: Shape) -> Column:
    if isinstance(dtype, t.NullType):
        return cells.cast(type_of(shape))
    if shape.item and isinstance(dtype, t.ArrayType):
        item = shape.item
        return f.transform(cells, lambda each: read(each, dtype.elementType, item))
    if shape.fields and isinstance(dtype, t.StructType):
        values = (_read_field(cells, dtype, field).alias(field.name) for field in shape.fields)
        return f.when(cells.isNotNull(), f.struct(*values))
    if isinstance(dtype, t.StringType) and (not shape.strict or shape.kind in ("str", "uuid")):
        value = _from_text(cells, shape)
    else:
        value = _from_typed(cells, dtype, shape)
    if shape.kind == "datetime":
        value = _within_range(value, shape)
    return value if shape.choices is None else f.when(value.isin(*shape.choices), value)


def is_unread(cells: Column, dtype: t.DataType, shape: Shape) -> Column:
    """True where a cell held something, at any depth, that did not become a value."""
    if shape.item and isinstance(dtype, t.ArrayType):
        item = shape.item
        inside = f.exists(cells, lambda each: is_unread(each, dtype.elementType, item))
        return f.coalesce(inside, f.lit(False))
    if shape.fields and isinstance(dtype, t.StructType):
        unread = f.lit(False)
        for field in shape.fields:
            if found := _field(cells, dtype, field):
                unread |= is_unread(*found, field.shape)
        return unread
    lost = read(cells, dtype, shape).isNull() & cells.isNotNull()
    is_text = isinstance(dtype, t.StringType) and shape.kind != "str"
    return lost & (f.trim(cells) != "") if is_text else lost


def why_unread(cells: Column, dtype: t.DataType, shape: Shape) -> Column:
    words, is_text = f.lit(wording.expectation(shape)), isinstance(dtype, t.StringType)
    if shape.zone and not shape.needs_offset and is_text:
        words = f.when(f.trim(cells).rlike("^(9999|0001)-"), _OUT_OF_RANGE).otherwise(words)
    is_number = is_text or isinstance(dtype, t.NumericType)
    match shape.kind:
        case "int" | "decimal" if is_number:
            too_precise = _places(_as_number(cells)) > _decimal_type(shape).scale
        case "float" if is_number:
            too_precise = _overfills_a_float(cells, shape)
        case "time" | "datetime" if (is_text or _is_time(dtype)) and not shape.digits.rounding:
            too_precise = cells.cast("string").rlike(r"[0-9]{2}\.[0-9]{6}0*[1-9]")
        case _:
            return words
    return f.when(too_precise, wording.too_precise(shape)).otherwise(words)


def _is_time(dtype: t.DataType) -> bool:
    return type(dtype).__name__ == "TimeType"  # Older versions have no class for it.


def _read_field(cells: Column, dtype: t.StructType, field: Field) -> Column:
    if found := _field(cells, dtype, field):
        return read(*found, field.shape)
    if field.required:
        raise Unconvertible
    return literal(field.default, field.shape)


def _field(cells: Column, dtype: t.StructType, field: Field) -> tuple[Column, t.DataType] | None:
    name = next((name for name in (field.name, *field.aliases) if name in dtype.names), None)
    return None if name is None else (cells.getField(name), dtype[name].dataType)


def _from_text(cells: Column, shape: Shape) -> Column:
    text = f.trim(cells)
    if shape.kind in ("time", "datetime"):
        excess = "[0-9]+" if shape.digits.rounding else "0+(?![0-9])"
        text = f.regexp_replace(text, rf"(\.[0-9]{{6}}){excess}", "$1")
    match shape.kind:
        case "str":
            return cells
        case "int" | "decimal":
            return _exact_number(cells, shape)
        case "float":
            number = _as_number(cells).try_cast("double")
            return f.when((f.abs(number) < inf) & ~_overfills_a_float(cells, shape), number)
        case "bool":
            spellings = [spelling for spelling, truth in BOOLEANS.items() if truth]
            return f.when(f.lower(text).isin(*BOOLEANS), f.lower(text).isin(*spellings))
        case "date":
            return f.when(text.rlike(f"{_DATE}$"), text.try_cast("date"))
        case "time":
            return f.when(text.rlike(_CLOCK), text.try_cast(type_of(shape)))
        case "uuid":
            folded = f.lower(text)
            return f.when(folded.rlike(UUID), f.regexp_replace(folded, UUID, "$1-$2-$3-$4-$5"))
        case "datetime":
            wall = f.when(text.rlike(f"{_MOMENT}$|{_DATE}$"), text.try_cast("timestamp_ntz"))
            if shape.zone is None:
                return wall
            instant = f.when(text.rlike(_MOMENT + _OFFSET), text.try_cast("timestamp"))
            return f.coalesce(instant, _in_zone(wall, shape))
    raise Unconvertible


def _from_typed(cells: Column, dtype: t.DataType, shape: Shape) -> Column:
    target = type_of(shape)
    if dtype == target:
        return cells
    match shape.kind, dtype:
        case ("int", t.IntegralType()) | ("float", t.FloatType()):
            return cells.cast(target)
        case "time", _ if _is_time(dtype):
            return _from_text(cells.cast("string"), shape)
        case "decimal", t.DecimalType():
            return _exact_number(cells, shape)
        case "datetime", t.TimestampNTZType():
            return _in_zone(cells, shape)
        case "datetime", t.TimestampType():  # An instant has no one wall-clock time.
            return f.lit(None).cast(target)
        case _ if shape.strict:
            pass
        case "float", t.NumericType():
            return f.when(~_overfills_a_float(cells, shape), cells.cast(target))
        case "int" | "decimal", t.NumericType():
            return _exact_number(cells, shape)
        case "bool", t.IntegralType():
            return f.when(cells.between(0, 1), cells == 1)
        case "date", t.TimestampType() | t.TimestampNTZType():
            return f.when(cells.cast("date").cast(dtype) == cells, cells.cast("date"))
        case "datetime", t.DateType():
            wall = cells.cast("timestamp_ntz")
            return _in_zone(wall, shape) if shape.zone else wall
    raise Unconvertible


def _in_zone(wall: Column, shape: Shape) -> Column:
    """The instant of a wall-clock time that occurs exactly once in the column's zone."""
    if shape.needs_offset:
        return f.lit(None).cast("timestamp")
    zone, utc = f.lit(shape.zone), f.lit("UTC")
    moment = f.convert_timezone(zone, utc, wall)  # Spark takes the earlier of two.
    once = f.convert_timezone(utc, zone, moment) == wall
    for minutes in (30, 60, 120):
        later = moment + f.expr(f"INTERVAL {minutes} MINUTES")
        once &= f.convert_timezone(utc, zone, later) != wall
    return f.when(once, f.concat(moment.cast("string"), f.lit("Z")).cast("timestamp"))


def _within_range(moment: Column, shape: Shape) -> Column:
    """Python must be able to hold it, both in UTC and in the column's zone."""
    zones = ("UTC", shape.zone) if shape.zone else ("", "")
    firsts, lasts = (
        [f.lit(f"{wall} {zone}").cast(type_of(shape)) for zone in zones]
        for wall in (datetime.min, datetime.max)
    )
    return f.when(moment.between(f.greatest(*firsts), f.least(*lasts)), moment)


def _exact_number(cells: Column, shape: Shape) -> Column:
    """By way of text, where 0.1 is exactly a tenth."""
    text, target = _as_number(cells), _decimal_type(shape)
    value = text.try_cast(target)  # This rounds half up.
    if shape.digits.rounding is None:
        value = f.when(_places(text) <= target.scale, value)
    elif shape.digits.rounding == "half_even" and target.scale < MAX_DIGITS:
        finer = text.try_cast(t.DecimalType(MAX_DIGITS, target.scale + 1))
        even = f.bround(finer, target.scale).try_cast(target)
        value = f.when(_places(text) == target.scale + 1, even).otherwise(value)
    return value.try_cast(type_of(shape))


def _overfills_a_float(cells: Column, shape: Shape) -> Column:
    """Whether the nearest float differs in units or cents, and is not merely printed short."""
    if shape.digits.rounding:
        return f.lit(False)
    text, wide = f.trim(cells.cast("string")), t.DecimalType(MAX_DIGITS, 9)
    written, nearest = text.try_cast(wide), cells.try_cast("double")
    # In two halves, since Spark would take a float's digits from how it prints.
    high = (nearest / 2**32).try_cast("long")
    low = (nearest - high.cast("double") * 2**32).cast(t.DecimalType(20, 9))
    is_close = f.abs(written - high.cast(t.DecimalType(19, 0)) * 2**32 - low) * 200 < 1
    may_be_id = (f.abs(nearest) < float(2**64)) & ~text.rlike(r"\.0*[1-9]")
    is_printed = (written == nearest.try_cast(wide)) | text.rlike(r"^[+-]?[0-9]{1,15}0*(\.0*)?$")
    is_kept = f.coalesce(is_close | (~may_be_id & is_printed), f.lit(False))
    # An exponent says that the number is approximate.
    is_suspect = (f.abs(nearest) >= FLOAT_KEEPS_CENTS) & text.rlike(r"^[+-]?[0-9]+\.?[0-9]*$")
    return f.when(is_suspect, ~is_kept).otherwise(False)


def _as_number(cells: Column) -> Column:
    text = f.trim(cells.cast("string"))
    return f.when(text.rlike(_NUMBER), text)


def _places(number: Column) -> Column:
    """How many decimal places it takes to write a number exactly."""
    whole, fraction, exponent = (f.regexp_extract(number, _NUMBER, group) for group in (1, 2, 3))
    digits = f.regexp_replace(f.concat(whole, fraction), "0+$", "")
    shift = f.coalesce(exponent.try_cast("long"), f.lit(0))
    return f.when(digits == "", 0).otherwise(f.length(digits) - f.length(whole) - shift)


def _decimal_type(shape: Shape) -> t.DecimalType:
    if shape.kind == "int":
        return t.DecimalType(MAX_DIGITS, 0)
    return t.DecimalType(shape.digits.total, shape.digits.places)
