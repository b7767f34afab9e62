"""One query's batches, shared out among several others."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from queue import Queue
from threading import Event
from typing import NamedTuple

import polars as pl

from tailrace.rows.brakes import Brake
from tailrace.rows.streams import KEEP_BRANCHES, begin, frame_of, is_enough


class Branch(NamedTuple):
    pick: Callable[[pl.DataFrame], pl.DataFrame]  # Its share of a batch.
    run: Callable[[pl.LazyFrame], object]  # One query, on all that it has picked.


def fork(frame: pl.LazyFrame, *branches: Branch, brakes: Iterable[Brake] = ()) -> list[int]:
    """Compute a frame once for several branches, and give the number of rows that each picked.

    The slowest branch sets the pace. polars' own fork, `cache`, would keep reading, and hold in
    memory all that a stalled writer has not taken.
    """
    followers, flowing = [*map(_Follower, branches)], Event()
    flowing.set()
    for brake in brakes:
        brake.flowing = flowing

    def share(batch: pl.DataFrame) -> bool:
        for follower in followers:
            follower.gather(batch)
        if any(follower.is_full for follower in followers):
            flowing.clear()
            try:
                for follower in followers:  # Each starts now, so that one which cannot is known.
                    follower.go_on()
            finally:
                flowing.set()
        return any(follower.error for follower in followers)  # True stops the query.

    try:
        frame.sink_batches(share, engine="streaming", optimizations=KEEP_BRANCHES)
        if not followers[0].has_columns:  # There was no batch to show them.
            share(frame.collect_schema().to_frame())
        for follower in followers:
            follower.finish()
    finally:
        for follower in followers:
            follower.close()
        wait(follower.running for follower in followers if follower.running)
    for follower in followers:
        if follower.error:
            raise follower.error
    return [follower.count for follower in followers]


class _Follower:
    """Gathers a branch's rows. Once they are many or all, it runs the branch in a thread."""

    def __init__(self, branch: Branch) -> None:
        self.count = 0
        self.error: BaseException | None = None
        self.running: Future[None] | None = None
        self._branch = branch
        self._gathered = pl.DataFrame()
        self._queue = Queue[pl.DataFrame | None](maxsize=1)

    @property
    def has_columns(self) -> bool:
        return self._gathered.width > 0

    @property
    def is_full(self) -> bool:
        return is_enough(self._gathered)

    def gather(self, batch: pl.DataFrame) -> None:
        picked = self._branch.pick(batch)
        self.count += picked.height
        if not self._gathered.height:
            self._gathered = picked
        elif picked.height:
            self._gathered = self._gathered.vstack(picked)

    def go_on(self) -> None:
        if self.running is None:
            self.running = begin(self._run, frame_of(self._batches, self._gathered.schema))
        if self.is_full:
            self._queue.put(self._gathered)
            self._gathered = self._gathered.clear()

    def finish(self) -> None:
        if self.running is None:
            self.running = begin(self._run, self._gathered.lazy())
        elif self._gathered.height:
            self._queue.put(self._gathered)

    def close(self) -> None:
        self._queue.put(None)

    def _run(self, frame: pl.LazyFrame) -> None:
        try:
            self._branch.run(frame)
        except BaseException as error:
            self.error = error
        for _ in self._batches():
            pass  # Or whoever fills the queue would wait for ever.

    def _batches(self) -> Iterator[pl.DataFrame]:
        while (batch := self._queue.get()) is not None:
            yield batch
        self._queue.put(None)  # The end stays, for whoever looks next.
