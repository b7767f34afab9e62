"""Runs one id again and again, through trouble and crashes, until it succeeds."""

import re
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

import trio
from trio.testing import MockClock

from simulation.machine import Crash, Disk, Tasks, TrioClock
from simulation.order import check_order
from simulation.programs import RandomFlow, RandomPipeline
from simulation.world import World
from tailrace import RunRefused, RunResult, Runtime, node
from tailrace.core.replay import replay
from tailrace.engine import checkpoints
from tailrace.engine.abandonment import Unloadable
from tailrace.engine.clock import CLOCK
from tailrace.engine.loops import callers_loop
from tailrace.engine.request import Control
from tailrace.engine.threads import WORKERS

SCHEDULES_A_PROGRAM = 20
ROWS_EVERY = 40  # One program in this many has rows, which cost far more.


class Simulation:
    """One program. A seed's program is that of `seed // SCHEDULES_A_PROGRAM`."""

    def __init__(self, program_seed):
        self.disk = Disk(tears=True)
        self.world = World(self.disk)
        kind = RandomPipeline if program_seed % ROWS_EVERY == 3 else RandomFlow
        self.program = kind(program_seed, self.world)
        self.counts = Counter()

    def __enter__(self):
        self.stack = stack = ExitStack()
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.flushed = set()
        stack.enter_context(patch.object(checkpoints, "flush", self.flushed.add))
        # How trio's own tests make its scheduler follow a seed.
        stack.enter_context(patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True))
        profile = self.program.profile.replace(state=self.folder)
        self.runtime = stack.enter_context(Runtime(profile, log=self.disk))
        return self

    def __exit__(self, *error):
        self.stack.close()

    def run(self, seed, crash_after=None):
        """With `crash_after`, one crash at that event is the only trouble. 0 means none."""
        self.random = Random(seed)
        trio._core._run._r.seed(seed)
        self.disk.format()
        self.world.begin(seed)
        self.program.reset()
        self.flushed.clear()
        try:
            trio.run(self.until_it_succeeds, crash_after, clock=MockClock(autojump_threshold=0))
        except BaseException as error:
            at = "" if crash_after is None else f", with a crash after event {crash_after}"
            error.add_note(f"Seed {seed}{at}. To see it: python -m simulation --seed {seed} -n 1")
            raise
        return self.disk.events

    async def until_it_succeeds(self, crash_after):
        self.workers = Tasks(self.random)
        WORKERS.set(self.workers)
        CLOCK.set(TrioClock())
        stormy_lives = self.random.randint(1, 5) if crash_after is None else 0
        decisions, room = {}, crash_after
        for life in range(stormy_lives + 30):
            stormy = life < stormy_lives
            self.world.trouble = self.random.choice((0, 0.05, 0.3)) if stormy else 0
            if stormy and self.random.random() < 0.6:
                room = self.random.randrange(40)
            self.disk.boot(room if room or self.disk.events else None)
            room = None
            cancel_after = self.random.choice((0, 0.15, 0.5, 30, *[1e9] * 9)) if stormy else 1e9
            try:
                if stormy_lives and self.is_orphan() and self.random.random() < 0.3:
                    result = await self.cancel_dead_run()
                else:
                    result = await self.live(self.run_again, cancel_after, decisions)
            except RunRefused as refusal:
                named = re.findall(r"step '(\w+)' is out of date", str(refusal))
                decisions = self.decide(decisions, named, stale=True)
                for step_id in re.findall(r"items of step '(\w+)' may no longer", str(refusal)):
                    # Its work cannot be kept, so the operator undoes it.
                    for task in [it for it in self.world.effects if it[0] == step_id]:
                        del self.world.effects[task]
                    decisions["assume_done"].remove(step_id)
                    decisions.setdefault("rerun", []).append(step_id)
                continue
            decisions = {}
            if result and result.success:
                self.program.check(result)
                assert max(self.world.effects.values(), default=1) == 1, "an effect happens once"
                self.check_log()
                return
            if result:
                asking = ("PMSTEP304", "PMCALLBACK_RETRY_UNSAFE")
                decisions = self.decide(
                    {}, [it.step_id for it in result.errors if it.code in asking]
                )
        raise AssertionError(f"It never succeeded: {result and result.errors}")

    def decide(self, decisions, step_ids, *, stale=False):
        """Play the operator, who looks at what an unsafe step did before it is resumed."""
        for step_id in set(step_ids):
            tasks = replay(self.disk.events).tasks.values()
            begun = [it for it in tasks if it.step_id == step_id and it.attempt]
            in_doubt = [(step_id, it.item) for it in begun if stale or not it.result]
            done = self.program.look_into(step_id, in_doubt)
            decisions.setdefault("assume_done" if done else "rerun", []).append(step_id)
        return decisions

    def is_orphan(self):
        return bool(self.disk.events) and self.disk.events[-1].type != "run_finished"

    async def run_again(self, cancel_after, decisions):
        target, arguments = self.program.target, self.program.arguments
        with trio.move_on_after(cancel_after):
            return await self.runtime.arun(
                target, *arguments, run_id="run", raise_on_failure=False, **decisions
            )

    async def cancel(self, target):
        """`Runtime.cancel`, but where that would block for a run, this awaits it."""
        with patch.object(self.runtime, "_run") as blocking:
            self.runtime.cancel("run", target)
        if not blocking.called:
            return RunResult.of(replay(self.disk.events), self.disk.events, self.folder)
        target, value, options, cause = blocking.call_args.args
        launcher = self.runtime._launcher(callers_loop())
        return await launcher.execute(target, options, Control(), value, cause)

    async def cancel_dead_run(self):
        """As `tailrace cancel` does: with the run's code, with other code, or with none."""
        before, own = [*self.disk.events], self.program.target
        other = node(lambda: None, name="other").named(before[0].graph.pipeline.id)
        target = self.random.choice((own, own, other, Unloadable(ImportError())))
        try:
            result = await self.live(self.cancel, target)
        except RunRefused:
            assert isinstance(target, Unloadable), "nothing bars a cancel that has code"
            assert self.disk.events == before, "a cancel that is refused records nothing"
            return None
        if result:
            self.counts["dead runs cancelled"] += 1
            self.check_cancel(before, result, has_own_code=target is own)
        return result

    def check_cancel(self, before, result, *, has_own_code):
        added = result.events[len(before) :]
        assert all(it.type != "attempt_started" for it in added), "a cancel starts no step"
        assert has_own_code or not result.success, "work that was not reviewed is no success"
        # A callback that was still owed may refuse an output, and a resource may fail to close.
        spoilt = {
            it.step_id for it in added if it.type == "output_refused" or getattr(it, "errors", ())
        }
        for key, task in replay(before).tasks.items():
            if task.result and task.step_id not in spoilt:
                assert result.state.tasks[key].result == task.result, "a cancel discards no work"
        hooks = self.runtime.plan(self.program.target).graph.pipeline.hooks
        # An earlier cancel, with code that has no hooks, may have ended every step before it died.
        went_by = not replay(before).root.step.hooks and not any(it.step_id for it in added)
        if has_own_code and result.status == "cancelled" and "on_cancel" in hooks and not went_by:
            assert any(it.hook == "on_cancel" for it in result.events), "on_cancel is called"

    async def live(self, work, *arguments):
        """One process's life. Returns its result, if it lived to see one."""
        result, program, world = None, self.program, self.world
        with suppress(Crash):
            result = await work(*arguments)
        await self.workers.drain()
        assert not world.violations, world.violations
        assert not self.disk.claimed
        assert world.most_running <= program.execution["max_concurrency"]
        if self.disk.is_dead:
            self.counts["crashes"] += 1
            world.open.clear()
            if self.random.random() < 0.5 and world.trouble:
                self.lose_power()
            return None
        assert not world.open, "resources are closed"
        assert self.disk.synced == len(self.disk.events), "a result follows a sync"
        replayed = RunResult.of(replay(self.disk.events), self.disk.events, self.folder)
        self.counts[replayed.status] += 1
        assert replayed.status != "unfinished"
        if result:
            assert result.events == replayed.events
            assert (result.status, result.value) == (replayed.status, replayed.value)
            assert result.diagnostics == replayed.diagnostics
            assert result.success or result.errors, "a failure is explained"
        return result

    def lose_power(self):
        self.counts["power cuts"] += 1
        self.disk.lose_power(self.random)
        for path in set(self.folder.glob("runs/*/*")) - self.flushed:
            if path.is_file():
                path.write_bytes(b"")

    def check_log(self):
        events = self.disk.events
        check_order(events)
        graph, failures, due = events[0].graph, Counter(), {}
        told, fine = Counter(), Counter()
        for event in events:
            task = (event.step_id, event.item)
            if event.type in ("run_finished", "run_stopping"):
                failures.clear()
                due.clear()
            elif event.type == "run_resumed":
                for stale in [each for each in failures if each[0] in event.stale]:
                    del failures[stale]
            elif event.type == "failure_classified" and event.category != "crashed":
                failures[task] += 1
            elif event.type == "retry_validated":
                due[task] = event.at.timestamp() + event.delay_seconds
            elif event.type == "attempt_started":
                needs = graph.by_id[event.step_id].needs
                assert all(fine[need, event.item] for need in needs), "a step waits for its needs"
                assert failures[task] < graph.by_id[event.step_id].retry.maximum_attempts
                assert event.at.timestamp() >= due.pop(task, 0) - 1e-3, "a delay is waited out"
            elif event.type == "step_finished":
                fine[task] = event.status == "succeeded"
            elif event.type == "step_skipped":
                fine[task] = event.reason == "branch_not_taken"
            elif event.type == "callback_completed":
                told[event.delivery_id] += 1
        assert max(told.values(), default=1) == 1


def simulate(seeds):
    counts = Counter()
    for program_seed in dict.fromkeys(seed // SCHEDULES_A_PROGRAM for seed in seeds):
        first = program_seed * SCHEDULES_A_PROGRAM
        with Simulation(program_seed) as simulation:
            for seed in range(first, first + SCHEDULES_A_PROGRAM):
                if seed in seeds:
                    counts["events"] += len(simulation.run(seed))
        counts += simulation.counts
    return counts


def crash_everywhere(program_seed):
    """A crash after any event changes no callback, but to add the hooks of the crashed attempts."""

    def told(events):
        done = (it for it in events if it.type == "callback_completed")
        hooks = ((it.step_id, it.item, it.hook) for it in done)
        return Counter(it for it in hooks if it[2] not in ("on_failure", "on_retry"))

    seed = program_seed * SCHEDULES_A_PROGRAM
    with Simulation(program_seed) as simulation:
        undisturbed = simulation.run(seed, crash_after=0)
        for position in range(1, len(undisturbed)):
            events = simulation.run(seed, crash_after=position)
            # A crash in an unsafe step ends the run, whose hooks then tell of that.
            if sum(it.type == "run_finished" for it in events) == 1:
                assert told(events) == told(undisturbed), f"Seed {seed}, position {position}"
    return len(undisturbed) - 1
