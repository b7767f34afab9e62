"""The parts of the world that the simulator controls: the disk, threads and time."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import trio

from tailrace import LogError, RunRefused
from tailrace.engine.clock import Clock
from tailrace.engine.threads import Workers
from tailrace.log import Log, RunRecord

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


class Crash(LogError):
    pass


class Disk:
    """The log of one run. It can end at any event, and lose all that was not synced."""

    try_append = Log.try_append

    def format(self):
        self.events, self.synced = [], 0
        self.boot()

    def boot(self, crash_after=None):
        self.is_dead, self.is_claimed, self.crash_after = False, False, crash_after

    def lose_power(self, random):
        del self.events[random.randint(self.synced, len(self.events)) :]

    def claim(self, run_id):
        if self.is_claimed:
            raise RunRefused("It is claimed.")
        self.is_claimed = True
        if not self.events:
            return None
        pipeline_id, status = self.events[0].graph.pipeline.id, "interrupted"
        return RunRecord(run_id=run_id, pipeline_id=pipeline_id, status=status, started_at=EPOCH)

    def release(self, run_id):
        self.is_claimed = False

    def append(self, events, moves=()):
        room = len(events) if self.crash_after is None else self.crash_after - len(self.events)
        if not self.is_dead:
            self.events += events[: max(room, 0)]
        if self.is_dead or room < len(events):
            self.is_dead = True
            raise Crash

    def fence(self, run_id):
        if self.is_dead:
            raise Crash
        return nullcontext()

    def sync(self):
        if not self.is_dead:
            self.synced = len(self.events)

    def read(self, run_id):
        return list(self.events)

    def cancel_requests(self):
        return []


class Tasks(Workers):
    """Runs each job in a task, after a pause that the seed chooses."""

    moment_seconds = 0

    def __init__(self, random):
        self.random, self.pending = random, 0

    def submit(self, job):
        async def later(pause):
            await trio.sleep(pause)
            job()
            self.pending -= 1

        self.pending += 1
        trio.lowlevel.spawn_system_task(later, self.random.choice((0, 0, 0.001, 0.1)))

    async def drain(self):
        await trio.sleep(1)
        while self.pending:
            await trio.sleep(1)


class TrioClock(Clock):
    def now(self):
        return EPOCH + timedelta(seconds=trio.current_time())

    def seconds_until(self, moment, *, idle):
        return super().seconds_until(moment, idle=idle) + 1e-6  # Dates are coarser than floats.
