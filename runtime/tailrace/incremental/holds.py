"""Takes a run's cursors as it is admitted, and moves them as it succeeds. Everything blocks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core.graph import Graph
from tailrace.core.records import Checkpoint, Rows
from tailrace.core.state import State, Task
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.request import PickedId, Unfinished
from tailrace.errors import RunRefused
from tailrace.incremental.declarations import ColumnCursor, FileCursor
from tailrace.incremental.marks import CURSOR, HOLD, Mark, holder_in, spelt
from tailrace.log import Log, Move
from tailrace.plan.assets import placeholders
from tailrace.plan.model import Plan, PlannedStep
from tailrace.secrets import mask


class FirstReading(NamedTuple):
    """What an extract read before its run was resumed."""

    mark: Mark
    outputs: Mapping[str, Rows]
    kept: Sequence[str]  # The steps whose work on those rows stands.


class Holds:
    def __init__(self, log: Log, plan: Plan, run_id: str, params: Mapping[str, Any]) -> None:
        self._plan = plan
        self._read: dict[str, tuple[str, str | None]] = {}  # By step, the name and what it held.
        self._taking: list[Move] = []
        self.regained: set[str] = set()
        """The steps whose cursors it did not hold until now."""
        self.to_repeat: dict[str, FirstReading] = {}
        """By step, each reading that a second one must not go beyond."""
        self.reached: dict[str, Mark] = {}
        """By the path of its checkpoint, each mark that an extract has come to."""
        for planned in plan.cursors:
            name = cursor_name(plan, planned, params)
            hold = log.position(plan.id, HOLD + name)
            if (holder := holder_in(hold)) != run_id:
                self.regained.add(planned.id)
                if holder:
                    _refuse_if_needed(log, holder, planned.id)
            # The nonce makes this fail if the holder has been resumed since it was looked at.
            self._taking.append(Move(plan.id, HOLD + name, hold, f"{os.urandom(4).hex()} {run_id}"))
            self._read[planned.id] = name, log.position(plan.id, CURSOR + name)

    def mark(self, step_id: str) -> Mark:
        return Mark.decode(self._read[step_id][1])

    def recover(
        self, state: State, checkpoints: Checkpoints, damaged: dict[str, str], rerun: Sequence[str]
    ) -> None:
        """Take up the marks of a resumed run's extracts, or add those to the damaged steps."""
        for step_id in self._read:
            task = state.tasks.get((step_id, ()))
            if not (task and task.result and task.result.progress):
                for later in self._tasks_after(state, step_id):
                    if later.result and later.step.id in rerun:  # It was kept, and now is not.
                        damaged[later.step.id] = f"it depends on {step_id!r}"
            elif step_id in self.regained:
                damaged[step_id] = "its cursor has been reset, or used by another run"
            elif checkpoints.is_intact(mark := task.result.progress.mark):
                self.reached[mark.path] = _stored(checkpoints, mark)

    def limit_rereading(
        self,
        state: State,
        events: Sequence[e.Event],
        checkpoints: Checkpoints,
        stale: Mapping[str, str],
        assume_done: Sequence[str],
    ) -> None:
        """A step whose work is kept gets no more rows, so its extract may read no newer ones."""
        readings = {it.step_id: it for it in events if type(it) is e.AttemptSucceeded}
        for planned in self._plan.cursors:
            step_id, first = planned.id, readings.get(planned.id)
            if not (first and first.progress and planned.rows):
                continue
            if state.tasks[step_id, ()].result and step_id not in stale:
                continue
            heading = f"Run {state.run_id!r} cannot be resumed: step {step_id!r} must read again"
            if step_id in assume_done:
                raise RunRefused(f"{heading}, so leave out --assume-done {step_id}.")
            later = self._tasks_after(state, step_id)
            kept = sorted({it.step.id for it in later if _is_kept(it, stale, assume_done)})
            if not kept:
                continue
            mark = first.progress.mark
            has_limit = isinstance(planned.rows.cursor, ColumnCursor | FileCursor)
            if step_id in self.regained or not (has_limit and checkpoints.is_intact(mark)):
                raise RunRefused(
                    f"{heading}, and cannot be held to the rows that it read before. So keeping "
                    f"the work of {', '.join(kept)} could lose rows. Undo that work, and resume "
                    f"with --rerun {' --rerun '.join(kept)}."
                )
            self.to_repeat[step_id] = FirstReading(_stored(checkpoints, mark), first.outputs, kept)

    def _tasks_after(self, state: State, step_id: str) -> list[Task]:
        later = self._plan.graph.downstream({step_id})
        return [task for task in state.tasks.values() if task.step_id in later]

    def moves(self, state: State) -> list[Move]:
        """To add to a commit. The first takes the holds, and that of a success moves the marks."""
        moves, self._taking = self._taking, []
        if state.status != "succeeded":
            return moves
        for step_id, (name, read) in self._read.items():
            result = state.tasks[step_id, ()].result
            assert result is not None and result.progress is not None
            # Only now, since a sink may be corrected after the extract has read.
            sinks = sinks_after(self._plan, state.graph, step_id)
            reached = replace(self.reached[result.progress.mark.path], sinks=sinks)
            moves.append(Move(self._plan.id, CURSOR + name, read, reached.encode()))
        return moves


def cursor_name(plan: Plan, planned: PlannedStep, params: Mapping[str, Any]) -> str:
    used = placeholders(plan.profile.assets[planned.step.asset or ""])
    which = spelt({name: params[name] for name in used if name in params})
    return mask("/".join([quote(plan.profile.name, safe=" "), planned.id, *which]))


def sinks_after(plan: Plan, graph: Graph, step_id: str) -> tuple[str, ...]:
    """Where a run's graph loads the valid rows of an extract. Params in a path stay unfilled."""
    locations = set()
    for load in map(plan.by_id.__getitem__, plan.graph.downstream({step_id})):
        if load.kind != "load" or load.call or not load.rows:
            continue
        if not all(feed.port.invalid for feed in load.rows.intakes[0].feeds):
            varies = placeholders(plan.profile.assets[load.step.asset or ""])
            locations.add((load.step if varies else graph.by_id[load.id]).location or "")
    return tuple(sorted(locations))


def is_needed(log: Log, events: list[e.Event]) -> bool:
    """Whether the next run will have to finish this one."""
    started = events[0]
    assert type(started) is e.RunStarted
    read = any(type(event) is e.AttemptSucceeded and event.progress for event in events)
    pipeline_id = started.graph.pipeline.id
    return read and _has_written(events) and holds_a_cursor(log, pipeline_id, started.run_id)


def holds_a_cursor(log: Log, pipeline_id: str, run_id: str) -> bool:
    holds = (it for it in log.positions(pipeline_id) if it.name.startswith(HOLD))
    return any(holder_in(hold.value) == run_id for hold in holds)


def _stored(checkpoints: Checkpoints, mark: Checkpoint) -> Mark:
    return Mark.decode(checkpoints.fetch(mark.path).read_text(encoding="utf-8"))


def _is_kept(task: Task, stale: Mapping[str, str], assume_done: Sequence[str]) -> bool:
    if task.attempt and task.step_id in assume_done:
        return True
    return task.step_id not in stale and (task.result is not None or task.phase == "assume")


def _refuse_if_needed(log: Log, holder: str, step_id: str) -> None:
    record = log.find(holder)
    if record is None or record.status == "succeeded" or record.remains is not None:
        return
    if record.status == "running":
        raise RunRefused(
            f"Run {holder!r} is using the cursor of step {step_id!r}, and two runs at once would "
            "load the same rows. Wait for it to finish."
        )
    if _has_written(log.read(holder)):
        raise Unfinished(PickedId(holder), step_id)


def _has_written(events: list[e.Event]) -> bool:
    writers: set[str | None] = set()
    for event in events:
        if isinstance(event, e.RunStarted | e.RunResumed) and event.graph:
            steps = event.graph.steps
            writers = {step.id for step in steps if step.kind == "load" or not step.idempotent}
        elif type(event) is e.QuarantineStarted or (
            type(event) is e.AttemptStarted and event.step_id in writers
        ):
            return True
    return False
