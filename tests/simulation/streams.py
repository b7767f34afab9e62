"""A stream whose process dies again and again, while rows keep coming.

The source, the checks and the checkpoints are real. The log, threads and time are simulated.
"""

import shutil
from collections import Counter
from contextlib import chdir, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

import trio
from msgspec.structs import replace
from trio.testing import MockClock

from orders_feed import FILES, FOLDER, TABLE, Feed, drop, insert, order
from simulation.machine import Crash, Tasks, TrioClock
from tailrace import Cursor, PermanentError, RunRefused, Runtime, TransientError, Watermark
from tailrace.core.hooks import BATCH_HOOKS, QUERY_HOOKS
from tailrace.engine import checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.threads import WORKERS
from tailrace.log import Log, Position, PositionMoved, RunRecord

LOOK_BACK = 10  # In minutes.


class Journal:
    """A log of many runs, as a list of commits. It can end at any, and lose the unsynced."""

    try_append = Log.try_append

    def __init__(self):
        self.commits, self.synced = [], 0
        self.boot()

    def boot(self, room=None):
        self.is_dead, self.room, self.claimed = False, room, set()
        self.events, self.records, self.values = {}, {}, {}
        for commit in self.commits:
            commit()

    def lose_power(self, random):
        del self.commits[random.randint(self.synced, len(self.commits)) :]

    def commit(self, change, moves=()):
        self.is_dead |= self.room == 0
        self.fence(None)
        for move in moves:
            if self.position(move.pipeline_id, move.name) != move.expected:
                raise PositionMoved(move.pipeline_id, move.name)

        def apply():
            change()
            self.values.update({(it.pipeline_id, it.name): it.value for it in moves})

        self.room = self.room and self.room - 1
        self.commits.append(apply)
        apply()

    def append(self, events, moves=()):
        first, last = events[0], events[-1]

        def change():
            kept = self.events.setdefault(first.run_id, [])
            kept += events
            self.records[first.run_id] = RunRecord(
                run_id=first.run_id,
                pipeline_id=kept[0].graph.pipeline.id,
                status=last.status if last.type == "run_finished" else "interrupted",
                started_at=kept[0].at,
            )

        self.commit(change, moves)

    def move(self, *moves):
        self.commit(lambda: None, moves)

    def prune(self, run_id, remains):
        def change():
            del self.events[run_id]
            self.records[run_id] = replace(self.records[run_id], remains=remains)

        self.commit(change)

    def forget(self, run_id):
        if run_id not in self.events:
            self.commit(lambda: self.records.pop(run_id, None))

    def claim(self, run_id):
        self.fence(run_id)
        if run_id in self.claimed:
            raise RunRefused("It is claimed.")
        self.claimed.add(run_id)
        return self.records.get(run_id)

    def release(self, run_id):
        self.claimed.discard(run_id)

    def fence(self, run_id):
        if self.is_dead:
            raise Crash
        return nullcontext()

    def sync(self):
        if not self.is_dead:
            self.synced = len(self.commits)

    def find(self, run_id):
        return self.records.get(run_id)

    def read(self, run_id):
        return list(self.events[run_id])

    def position(self, pipeline_id, name):
        return self.values.get((pipeline_id, name))

    def positions(self, pipeline_id):
        return [Position(*key, value) for key, value in self.values.items()]

    def cancel_requests(self):
        return []


class StreamSimulation:
    def __init__(self, seed):
        self.random, self.log, self.counts = Random(f"stream {seed}"), Journal(), Counter()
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
            assert len(self.log.records) <= 6, "old runs are dropped"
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
