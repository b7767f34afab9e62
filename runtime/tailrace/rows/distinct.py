"""Costly work on text, done once for each distinct cell."""

from collections.abc import Callable
from functools import cache

import polars as pl

_REMEMBERED_BYTES = 1 << 18  # Enough for the days of fifty years.


def per_distinct(text: pl.Expr, work: Callable[[pl.Expr], pl.Expr], dtype: pl.DataType) -> pl.Expr:
    """`work(text)`, where a null gives a null. It must judge each cell alone.

    The query sees one small node. `work` is not even called until a cell needs it, so tidy data
    does not pay for planning it either.
    """
    result = cache(lambda: work(pl.col("text")).cast(dtype).alias("result"))
    remembered: pl.DataFrame | None = None  # Threads may race to set it, and any winner will do.

    def learn(cells: pl.Series) -> pl.DataFrame:
        # Copy the text, or each cell keeps its whole batch in memory.
        fresh = cells.to_frame("text").lazy().with_columns(pl.col("text") + "", result())
        return fresh.collect(engine="in-memory")

    def apply(cells: pl.Series) -> pl.Series:
        nonlocal remembered
        if cells.null_count() == len(cells):
            return pl.Series(dtype=dtype).clear(len(cells))
        known, distinct = remembered, cells.unique()
        if known is None:
            known = learn(distinct.drop_nulls())
        elif len(fresh := distinct.filter(~distinct.is_in(known["text"].implode()))):
            known = pl.concat([known, learn(fresh)], rechunk=True)
        remembered = known if known.estimated_size() <= _REMEMBERED_BYTES else None
        return cells.replace_strict(known["text"], known["result"], return_dtype=dtype)

    return text.map_batches(apply, dtype, is_elementwise=True)
