"""Costly work on text, done once for each distinct cell."""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial

import polars as pl

_REMEMBERED_BYTES = 1 << 18  # Enough for the days of fifty years.
_FEW_CELLS = 4_000


def per_distinct(
    text: pl.Expr, dtype: pl.DataType, work: Callable[..., pl.Expr], *arguments: Hashable
) -> pl.Expr:
    """`work(text, *arguments)`, where a null gives a null. It must judge each cell alone.

    The query sees one small node. `work` is not even called until a cell needs it, so tidy data
    does not pay for planning it either, and the batches of a stream pay once between them.
    """
    return text.map_batches(partial(_look_up, dtype, work, arguments), dtype, is_elementwise=True)


def _look_up(
    dtype: pl.DataType,
    work: Callable[..., pl.Expr],
    arguments: tuple[Hashable, ...],
    cells: pl.Series,
) -> pl.Series:
    if cells.null_count() == len(cells):
        return pl.Series(dtype=dtype).clear(len(cells))
    return _memory(dtype, work, *arguments).results(cells)


class _Known:
    def __init__(self, table: pl.DataFrame) -> None:
        self.table = table

    def recall(self, cells: pl.Series) -> pl.Series | None:
        """None if some cell is new. For a few, a dict is far quicker than any query."""
        rows = pl.Series([*map(self._rows.get, cells.to_list())], dtype=pl.get_index_type())
        is_whole = rows.null_count() == cells.null_count()
        return self.table["result"].gather(rows) if is_whole else None

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self.table["text"].to_list())}


class _Memory:
    def __init__(self, dtype: pl.DataType, work: Callable[..., pl.Expr], *arguments: Hashable):
        self._dtype = dtype
        self._result = work(pl.col("text"), *arguments).cast(dtype).alias("result")
        self._known: _Known | None = None  # Threads may race to set it. Any winner will do.

    def results(self, cells: pl.Series) -> pl.Series:
        known = self._known
        if known and len(cells) <= _FEW_CELLS and (recalled := known.recall(cells)) is not None:
            return recalled
        distinct = cells.drop_nulls().unique()
        if known is None:
            known = _Known(self._learn(distinct))
        elif len(fresh := distinct.filter(~distinct.is_in(known.table["text"].implode()))):
            known = _Known(pl.concat([known.table, self._learn(fresh)], rechunk=True))
        table = known.table
        self._known = known if table.estimated_size() <= _REMEMBERED_BYTES else None
        return cells.replace_strict(table["text"], table["result"], return_dtype=self._dtype)

    def _learn(self, cells: pl.Series) -> pl.DataFrame:
        # Copy the text, or each cell keeps its whole batch in memory.
        fresh = cells.to_frame("text").lazy().with_columns(pl.col("text") + "", self._result)
        return fresh.collect(engine="in-memory")


_memory = lru_cache(maxsize=32)(_Memory)
