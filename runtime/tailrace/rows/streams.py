"""Lazy frames over batches that pass through Python, and the threads that work on them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import TypeVar

import polars as pl
from polars.io.plugins import register_io_source
from trio.lowlevel import start_thread_soon

T = TypeVar("T")
R = TypeVar("R")

# Sharing a subexpression lifts it out of its `when` branch, and then every row pays for it.
KEEP_BRANCHES = pl.QueryOptFlags(comm_subexpr_elim=False)
_BATCH_BYTES = 4 << 20  # Smaller ones are gathered, as each costs a round through Python.
_MOST_PIECES = 32  # A few rows can keep the text of their whole batch in memory.
_MOST_JOINED = 32  # A query takes time by the square of the number of frames that it joins.
_MOST_THREADS = 4  # Each holds a batch in memory.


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


def begin(work: Callable[..., R], *arguments: object) -> Future[R]:
    """Call it in one of trio's spare threads, which keep their memory and compiled patterns.

    A pool would be bounded, and would refuse work once the main thread has ended.
    """
    future = Future[R]()
    start_thread_soon(partial(_fulfil, future, work, *arguments), lambda _: None, "tailrace-rows")
    return future


def _fulfil(future: Future[R], work: Callable[..., R], *arguments: object) -> None:
    try:
        future.set_result(work(*arguments))
    except BaseException as error:
        future.set_exception(error)


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but threads work on the next few items while the caller has the last."""
    items = iter(items)
    first = [*islice(items, 2)]
    if len(first) < 2:  # There is nothing to do meanwhile.
        yield from map(work, first)
        return
    items, first = chain(iter(first), _in_one_thread(items)), []  # Or they would be kept.
    threads, begun = min(pl.thread_pool_size(), _MOST_THREADS), deque[Future[R]]()
    for item in items:
        due = [begun.popleft().result()] if len(begun) == threads else []
        begun.append(begin(work, item))
        yield from due
    while begun:
        yield begun.popleft().result()


def _in_one_thread(items: Iterator[T]) -> Iterator[T]:
    """polars asks from one thread after another, and glibc would keep a few blocks for each."""
    requests = SimpleQueue[Future[list[T]] | None]()

    def serve() -> None:
        for request in iter(requests.get, None):
            _fulfil(request, list, islice(items, 1))

    begin(serve)
    try:
        while True:
            requests.put(request := Future[list[T]]())
            if not (taken := request.result()):
                return
            yield taken.pop()
    finally:
        requests.put(None)


def chained(frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """One frame after another, with nulls for the columns that it lacks."""
    whole = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")
    if len(frames) <= _MOST_JOINED:
        return whole
    nothing = whole.collect_schema().to_frame()

    def batches() -> Iterator[pl.DataFrame]:
        held = nothing
        for start in range(0, len(frames), _MOST_JOINED):
            few = pl.concat([nothing.lazy(), *frames[start : start + _MOST_JOINED]], how="diagonal")
            for batch in few.collect_batches(optimizations=KEEP_BRANCHES):
                held = held.vstack(batch) if held.height else batch
                if is_enough(held):
                    yield held
                    held = nothing
        yield held

    return frame_of(batches, nothing.schema)


def is_enough(rows: pl.DataFrame) -> bool:
    return rows.estimated_size() >= _BATCH_BYTES or rows.n_chunks() >= _MOST_PIECES
