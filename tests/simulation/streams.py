"""A stream whose process dies again and again, while rows keep coming.

The source, the checks and the checkpoints are real. The log, threads and time are simulated.
"""

import shutil
from collections import Counter
from contextlib import chdir, suppress
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

import trio
from trio.testing import MockClock

from orders_feed import FILES, FOLDER, TABLE, Feed, drop, insert, order
from simulation.machine import Crash, Disk, Tasks, TrioClock
from tailrace import Cursor, PermanentError, Runtime, TransientError, Watermark
from tailrace.core.hooks import BATCH_HOOKS, QUERY_HOOKS
from tailrace.engine import checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.threads import WORKERS

LOOK_BACK = 10  # In minutes.


class StreamSimulation:
    def __init__(self, seed):
        self.random, self.log, self.counts = Random(f"stream {seed}"), Disk(), Counter()
        self.sent, self.newest, self.trouble, self.told = [], 0, 0, {}
        self.from_table = seed % 2
        cursor = Cursor.column("at", key="id", look_back=timedelta(minutes=LOOK_BACK))
        self.feed = Feed(
            TABLE if self.from_table else FOLDER,
            dict.fromkeys((*QUERY_HOOKS, *BATCH_HOOKS), self.hear),
            {"maximum_attempts": 2, "retry_delay_seconds": 1, "async_library": "trio"},
            cursor=cursor if self.from_table else FILES,
            watermark=Watermark("at", timedelta(minutes=3)),
        )
        self.feed.on_second = lambda rows: self.misbehave()

    def arrive(self):
        """Some orders: with equal times, late but within the look-back window, and bad."""
        orders = []
        for _ in range(self.random.randint(1, 4)):
            self.newest += self.random.choice((0, 0, 4))
            number = (len(self.sent) + 1) * self.random.choice((1, 1, 1, -1))
            self.sent.append(number)
            orders.append(order(number, self.newest - self.random.choice((0, 0, LOOK_BACK))))
        insert(*orders) if self.from_table else drop(self.random.random(), *orders)

    def misbehave(self):
        if self.random.random() < self.trouble:
            self.arrive()
            raise self.random.choice((TransientError, PermanentError))

    def hear(self, context):
        if context.hook == "on_batch_completed" and not self.log.is_dead:
            rows = context.valid_count + context.invalid_count + context.late_count
            assert self.told.setdefault(context.event_id, rows) == rows, "a batch keeps its rows"
        self.misbehave()

    async def run(self, flushed, crash_after):
        workers = Tasks(self.random)
        WORKERS.set(workers)
        CLOCK.set(TrioClock())
        for _ in range(self.random.randint(2, 5) if crash_after is None else 1):
            self.arrive()
            if crash_after is None:
                self.trouble = self.random.choice((0, 0, 0.1))
                self.log.boot(self.random.choice((None, *[self.random.randrange(25)] * 4)))
                await self.live(workers, self.random.choice((0.2, 2, 1e9, 1e9)))
            else:
                self.log.boot(crash_after)
                await self.live(workers, 1e9)
            self.check(finished=False)
            self.counts["crashes"] += self.log.is_dead
            if self.log.is_dead and self.random.random() < 0.5:
                self.counts["power cuts"] += 1
                self.log.lose_power(self.random)
                for path in set(Path(".tailrace").absolute().glob("runs/*/*")) - flushed:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.trouble = 0
        self.log.boot()
        result = await self.live(workers, 1e9)
        result.raise_for_failure()
        self.check(finished=True)

    async def live(self, workers, cancel_after):
        result = None
        options = {"batch_rows": 3, "batch_files": 1, "keep_batches": 2, "poll_seconds": 1}
        with suppress(Crash), trio.move_on_after(cancel_after):
            result = await self.runtime.astream(
                self.feed.pipeline, until_idle=True, raise_on_failure=False, **options
            )
        await workers.drain()
        assert not self.log.claimed
        return result

    def check(self, *, finished):
        feed = self.feed
        found = [row["id"] for sink in (feed.good, feed.late, feed.bad) for row in sink.records]
        assert len(found) == len(set(found)), "no record is published twice"
        if finished:
            assert sorted(found) == sorted(self.sent), "every record is published"
            assert sum(self.told.values()) == len(self.sent), "each batch is told of"
            assert len(self.log.runs) <= 6, "old runs are dropped"
            self.counts["records"] += len(found)


def simulate_stream(seed, crash_after=None):
    """With `crash_after`, one crash after so many commits is the only trouble."""
    flushed = set()
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch.object(checkpoints, "flush", flushed.add),
        patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True),
    ):
        trio._core._run._r.seed(seed)
        simulation = StreamSimulation(seed)
        try:
            with Runtime(simulation.feed.profile, log=simulation.log) as simulation.runtime:
                trio.run(
                    simulation.run, flushed, crash_after, clock=MockClock(autojump_threshold=0)
                )
        except BaseException as error:
            error.add_note(f"To see it: simulate_stream({seed}, {crash_after})")
            raise
    return simulation.counts


def crash_a_stream_everywhere(seed):
    commits = 0
    while simulate_stream(seed, commits)["crashes"]:
        commits += 1
    return commits
