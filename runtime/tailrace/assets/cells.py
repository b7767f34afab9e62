"""Frames from Python values that no schema vouches for."""

from collections.abc import Sequence
from enum import Enum
from types import NoneType
from typing import Any

import msgspec
import polars as pl


def loose_column(name: str, cells: Sequence[Any]) -> pl.Series:
    """A typed column if the cells agree, else text, so that the row check judges each one."""
    kinds = set(map(type, cells)) - {NoneType}
    if len(kinds) <= 1 and not any(issubclass(kind, _KEPT_AS_TEXT) for kind in kinds):
        try:
            column = pl.Series(name, cells)
        except (TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
            pass
        else:
            if column.dtype != pl.Object:
                return column
    return pl.Series(name, [_as_text(cell) for cell in cells], pl.String)


# polars would coerce the odd item inside these without a word.
_KEPT_AS_TEXT = (list, tuple, dict, Enum)


def _as_text(cell: object) -> str | None:
    if cell is None or type(cell) is str:
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    plain = msgspec.to_builtins(cell, enc_hook=str)
    if isinstance(plain, str | float):
        return str(plain)
    return msgspec.json.encode(plain).decode()


def nested_as_json(rows: pl.LazyFrame) -> pl.LazyFrame:
    def encode(name: str) -> pl.Expr:
        wrapped = pl.struct(v=pl.col(name)).struct.json_encode()
        text = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(pl.col(name).is_not_null()).then(text).alias(name)

    return rows.with_columns(encode(n) for n, t in rows.collect_schema().items() if t.is_nested())
