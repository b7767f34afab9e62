"""One spelling for each value, so that keys and partitions stored as text compare by meaning."""

from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from tailrace.assets.base import Notation, Scan
from tailrace.rows import moments
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Column, Contract, Digits, Shape
from tailrace_contracts.model import Kind

Cells = tuple[str | None, ...]

_KINDS: dict[type[pl.DataType], Kind] = {pl.Boolean: "bool", pl.Date: "date", pl.Time: "time"}


def as_text(value: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return moments.spelt(value, "iso")
    # A cast would drop a time's fraction of a second.
    return value.dt.to_string("iso") if kind == pl.Time else value.cast(pl.String)


def respelt(keys: Sequence[Cells], kinds: Sequence[pl.DataType], notation: Notation) -> list[Cells]:
    """Each cell as `as_text` spells its value. One that is no value of its kind stays as it is."""
    names, contract = _reading(*kinds)
    cells = pl.DataFrame(keys, dict.fromkeys(names, pl.String), orient="row")
    if contract.columns:
        values = Verdicts([Scan(cells.lazy(), notation=notation)], contract).values().collect()
        texts = values.select(as_text(pl.col(it.name), it.dtype) for it in values)
        cells = cells.with_columns(text.fill_null(cells[text.name]) for text in texts)
    return cells.rows()


@lru_cache(maxsize=32)  # What is worked out from a contract is kept by its identity.
def _reading(*kinds: pl.DataType) -> tuple[list[str], Contract]:
    """A name for each cell, and a contract for those that can be spelt in several ways."""
    shapes = {f"cell{at}": _shape_of(kind) for at, kind in enumerate(kinds)}
    columns = tuple(Column(name=name, shape=shape) for name, shape in shapes.items() if shape)
    return [*shapes], Contract(name="Key", columns=columns, record_type=tuple)


def _shape_of(kind: pl.DataType) -> Shape | None:
    if isinstance(kind, pl.Datetime):
        return Shape(kind="datetime", zone=kind.time_zone)
    if isinstance(kind, pl.Decimal):
        return Shape(kind="decimal", digits=Digits(kind.scale))
    if kind.is_numeric():
        return Shape(kind="int" if kind.is_integer() else "float")
    return Shape(kind=_KINDS[type(kind)]) if type(kind) in _KINDS else None
