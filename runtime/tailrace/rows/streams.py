"""Lazy frames over batches that pass through Python."""

from collections.abc import Callable, Iterator
from queue import Queue
from threading import Thread

import polars as pl
from polars.io.plugins import register_io_source

Branch = Callable[[pl.LazyFrame], object]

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


def fork(frame: pl.LazyFrame, *branches: Branch) -> None:
    """Compute a frame once for several branches, each of which runs one query on it.

    The slowest branch sets the pace. polars' own fork, `cache`, would keep reading, and hold in
    memory all that a stalled writer has not taken.
    """
    schema, gathered = frame.collect_schema(), pl.DataFrame()
    followers: list[_Follower] = []

    def gather(batch: pl.DataFrame) -> bool:
        nonlocal gathered
        gathered = gathered.vstack(batch) if gathered.height else batch
        if gathered.estimated_size() >= _BATCH_BYTES:
            if not followers:
                followers.extend(_Follower(branch, schema) for branch in branches)
            for follower in followers:
                follower.queue.put(gathered)
            gathered = pl.DataFrame()
        return any(follower.error for follower in followers)  # True stops the query.

    try:
        frame.sink_batches(gather, engine="streaming", optimizations=KEEP_BRANCHES)
    finally:
        for follower in followers:
            follower.finish(gathered)
    if not followers:  # So few rows are not worth threads.
        for branch in branches:
            branch(gathered.lazy() if gathered.height else pl.LazyFrame(schema=schema))
    for follower in followers:
        if follower.error:
            raise follower.error


class _Follower:
    """Runs a branch in a thread, on the batches that are put in its queue."""

    def __init__(self, branch: Branch, schema: pl.Schema) -> None:
        self.queue = Queue[pl.DataFrame | None](maxsize=1)
        self.error: BaseException | None = None
        frame = frame_of(self._batches, schema)
        self._thread = Thread(target=self._run, args=(branch, frame), daemon=True)
        self._thread.start()

    def finish(self, last: pl.DataFrame) -> None:
        if last.height:
            self.queue.put(last)
        self.queue.put(None)
        self._thread.join()

    def _run(self, branch: Branch, frame: pl.LazyFrame) -> None:
        try:
            branch(frame)
        except BaseException as error:
            self.error = error
        for _ in self._batches():
            pass  # Or whoever fills the queue would wait for ever.

    def _batches(self) -> Iterator[pl.DataFrame]:
        while (batch := self.queue.get()) is not None:
            yield batch
        self.queue.put(None)  # The end stays, for whoever looks next.
