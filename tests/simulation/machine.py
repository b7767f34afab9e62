"""The parts of the world that the simulator controls: the disk, threads and time."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import trio

from tailrace import LogError, RunRefused
from tailrace.engine.clock import Clock
from tailrace.engine.threads import Workers
from tailrace.log import Log, Position, PositionMoved, RunRecord

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


class Crash(LogError):
    pass


class Disk:
    """A log, as a list of commits. It can end at any of them, and lose all that was not synced."""

    try_append, require = Log.try_append, Log.require

    def __init__(self, *, tears=False):
        self.tears = tears  # Whether each event is a commit, so that a crash can follow any.
        self.format()

    def format(self):
        self.commits, self.synced = [], 0
        self.recover()
        self.boot()

    def boot(self, room=None):
        """With `room`, it dies after so many more commits."""
        self.is_dead, self.room, self.claimed = False, room, set()

    def lose_power(self, random):
        del self.commits[random.randint(self.synced, len(self.commits)) :]
        self.recover()

    def recover(self):
        self.runs, self.pruned, self.values = {}, {}, {}
        for commit in self.commits:
            commit()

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
        if self.tears:
            for event in events[:-1]:
                self.append([event])
            events = events[-1:]
        self.commit(lambda: self.runs.setdefault(events[0].run_id, []).extend(events), moves)

    def move(self, *moves):
        self.commit(lambda: None, moves)

    def prune(self, run_id, remains):
        self.commit(lambda: self.pruned.update({run_id: remains}))

    def forget(self, run_id):
        if run_id in self.pruned or run_id not in self.runs:
            self.commit(lambda: (self.runs.pop(run_id, None), self.pruned.pop(run_id, None)))

    def claim(self, run_id):
        self.fence(run_id)
        if run_id in self.claimed:
            raise RunRefused("It is claimed.")
        self.claimed.add(run_id)
        return self.find(run_id)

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
        if run_id not in self.runs:
            return None
        first, last = self.runs[run_id][0], self.runs[run_id][-1]
        return RunRecord(
            run_id=run_id,
            pipeline_id=first.graph.pipeline.id,
            status=last.status if last.type == "run_finished" else "interrupted",
            started_at=first.at,
            remains=self.pruned.get(run_id),
        )

    def read(self, run_id):
        return [] if run_id in self.pruned else list(self.runs[run_id])

    @property
    def events(self):
        """Of its only run."""
        (events,) = self.runs.values() or [[]]
        return events

    def position(self, pipeline_id, name):
        return self.values.get((pipeline_id, name))

    def positions(self, pipeline_id):
        return [Position(*key, value) for key, value in self.values.items()]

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
