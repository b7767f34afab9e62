"""Lazy frames over batches that pass through Python."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from threading import Event

import polars as pl
from polars.io.plugins import register_io_source

# Sharing a subexpression lifts it out of its `when` branch, and then every row pays for it.
KEEP_BRANCHES = pl.QueryOptFlags(comm_subexpr_elim=False)
_BATCH_BYTES = 4 << 20  # Smaller ones are gathered, as each costs a round through Python.


def frame_of(batches: Callable[[], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        # polars hands these three down and trusts that they are applied.
        for batch in batches():
            if limit is not None:
                batch = batch.head(limit)
                limit -= batch.height
            if columns is not None:
                batch = batch[columns]
            yield batch if predicate is None else batch.filter(predicate)
            if limit == 0:
                return

    return register_io_source(source, schema=schema)


def fork(frame: pl.LazyFrame, *branches: Callable[[pl.LazyFrame], object]) -> None:
    """Compute a frame once for several branches, each of which runs one query on it.

    The slowest branch sets the pace. polars' own fork, `cache`, would keep reading, and hold in
    memory all that a stalled writer has not taken.
    """
    schema, failed, gathered = frame.collect_schema(), Event(), pl.DataFrame()
    queues = [Queue[pl.DataFrame | None](maxsize=1) for _ in branches]

    def follow(branch: Callable[[pl.LazyFrame], object], queue: Queue[pl.DataFrame | None]) -> None:
        try:
            branch(frame_of(lambda: _taken_from(queue), schema))
        except BaseException:
            failed.set()
            raise
        finally:
            for _ in _taken_from(queue):
                pass  # Or `offer` would wait for ever.

    def offer(batch: pl.DataFrame | None) -> None:
        for queue in queues:
            queue.put(batch)

    def gather(batch: pl.DataFrame) -> bool:
        nonlocal gathered
        gathered = gathered.vstack(batch) if gathered.height else batch
        if gathered.estimated_size() >= _BATCH_BYTES:
            offer(gathered)
            gathered = pl.DataFrame()
        return failed.is_set()  # True stops the query.

    with ThreadPoolExecutor(len(branches), "tailrace-branch") as threads:
        followers = [threads.submit(follow, *it) for it in zip(branches, queues, strict=True)]
        try:
            frame.sink_batches(gather, engine="streaming", optimizations=KEEP_BRANCHES)
            if gathered.height:
                offer(gathered)
        finally:
            offer(None)
    for follower in followers:
        follower.result()


def _taken_from(queue: Queue[pl.DataFrame | None]) -> Iterator[pl.DataFrame]:
    while (batch := queue.get()) is not None:
        yield batch
    queue.put(None)  # The end stays, for whoever looks next.
