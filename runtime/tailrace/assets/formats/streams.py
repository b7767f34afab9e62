"""A lazy frame over batches that Python produces."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def frame_of(batches: Callable[[], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        # polars hands these three down and trusts that they are applied.
        for batch in batches():
            if limit is not None:
                batch = batch.head(limit)
                limit -= batch.height
            if predicate is not None:
                batch = batch.filter(predicate)
            yield batch if columns is None else batch[columns]
            if limit == 0:
                return

    return register_io_source(source, schema=schema)
