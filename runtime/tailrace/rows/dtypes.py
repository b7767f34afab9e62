"""The polars type of each shape."""

from typing import Any

import polars as pl

from tailrace_contracts import Contract, Shape

_PLAIN: dict[str, pl.DataType] = {
    "int": pl.Int64(),
    "float": pl.Float64(),
    "str": pl.String(),
    "bool": pl.Boolean(),
    "date": pl.Date(),
    "time": pl.Time(),
    "uuid": pl.String(),
}


def schema_of(contract: Contract) -> pl.Schema:
    return pl.Schema({column.name: dtype_of(column.shape) for column in contract.columns})


def dtype_of(shape: Shape, *, as_text: bool = False) -> pl.DataType:
    """`as_text` keeps the nesting, and makes every value inside it a string."""
    if shape.item:
        return pl.List(dtype_of(shape.item, as_text=as_text))
    if shape.fields:
        return pl.Struct({it.name: dtype_of(it.shape, as_text=as_text) for it in shape.fields})
    if as_text:
        return pl.String()
    if shape.kind == "decimal":
        return pl.Decimal(shape.digits.total, shape.digits.places)
    if shape.kind == "datetime":
        return pl.Datetime("us", shape.zone)
    return _PLAIN[shape.kind]


def in_utc(kind: Any) -> Any:
    """The type with UTC for each zone in it. polars writes no seconds of an old moment's offset."""
    if isinstance(kind, pl.List):
        return pl.List(in_utc(kind.inner))
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: in_utc(field.dtype) for field in kind.fields})
    is_zoned = isinstance(kind, pl.Datetime) and kind.time_zone
    return pl.Datetime(kind.time_unit, "UTC") if is_zoned else kind


def literal(value: object, shape: Shape) -> pl.Expr:
    return (
        pl.lit(pl.Series([value], dtype=dtype_of(shape))).first()
        if shape.item or shape.fields
        else pl.lit(value, dtype_of(shape))
    )


def struct_of(fields: dict[str, pl.Expr]) -> pl.Expr:
    return pl.struct([value.alias(name) for name, value in fields.items()])


def json_of(value: pl.Expr) -> pl.Expr:
    """polars encodes only structs, so the value is put in one and then cut out of the text."""
    wrapped = pl.struct(it=value).struct.json_encode()
    return pl.when(value.is_not_null()).then(wrapped.str.strip_prefix('{"it":').str.head(-1))
