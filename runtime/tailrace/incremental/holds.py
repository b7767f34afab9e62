"""Takes a run's cursors as it is admitted, and moves them as it succeeds. Everything blocks."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tailrace.core import events as e
from tailrace.core.state import State
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.request import Unfinished
from tailrace.errors import RunRefused
from tailrace.incremental.marks import CURSOR, HOLD, Mark, holder_in, spelt
from tailrace.log import Log, Move
from tailrace.plan.assets import placeholders
from tailrace.plan.model import Plan, PlannedStep
from tailrace.secrets import mask


class Holds:
    def __init__(self, log: Log, plan: Plan, run_id: str, params: Mapping[str, Any]) -> None:
        self._pipeline_id = plan.id
        self._read: dict[str, tuple[str, str | None]] = {}  # By step, the name and what it held.
        self._taking: list[Move] = []
        self._regained: set[str] = set()  # The steps whose cursors it did not hold until now.
        self.reached: dict[str, str] = {}
        """By the path of its checkpoint, each mark that an extract has come to."""
        for planned in plan.cursors:
            name = cursor_name(plan, planned, params)
            hold = log.position(plan.id, HOLD + name)
            if (holder := holder_in(hold)) != run_id:
                self._regained.add(planned.id)
                if holder:
                    _refuse_if_needed(log, holder, planned.id)
            # The nonce makes this fail if the holder has been resumed since it was looked at.
            self._taking.append(Move(plan.id, HOLD + name, hold, f"{os.urandom(4).hex()} {run_id}"))
            self._read[planned.id] = name, log.position(plan.id, CURSOR + name)

    def mark(self, step_id: str) -> Mark:
        return Mark.decode(self._read[step_id][1])

    def recover(self, state: State, checkpoints: Checkpoints, damaged: dict[str, str]) -> None:
        """Take up the marks of a resumed run's extracts, or add those to the damaged steps."""
        for step_id in self._read.keys() - damaged.keys():
            task = state.tasks.get((step_id, ()))
            if not (task and task.result and task.result.progress):
                continue
            if step_id in self._regained:
                damaged[step_id] = "its cursor has been reset, or used by another run"
            else:
                path = task.result.progress.mark.path
                self.reached[path] = checkpoints.fetch(path).read_text(encoding="utf-8")

    def moves(self, state: State) -> list[Move]:
        """To add to a commit. The first takes the holds, and that of a success moves the marks."""
        moves, self._taking = self._taking, []
        if state.status != "succeeded":
            return moves
        for step_id, (name, read) in self._read.items():
            result = state.tasks[step_id, ()].result
            assert result is not None and result.progress is not None
            reached = self.reached[result.progress.mark.path]
            moves.append(Move(self._pipeline_id, CURSOR + name, read, reached))
        return moves


def cursor_name(plan: Plan, planned: PlannedStep, params: Mapping[str, Any]) -> str:
    used = placeholders(plan.profile.assets[planned.step.asset or ""])
    which = spelt({name: params[name] for name in used if name in params})
    return mask("/".join([quote(plan.profile.name, safe=" "), planned.id, *which]))


def is_needed(log: Log, events: list[e.Event]) -> bool:
    """Whether the next run will have to finish this one."""
    started = events[0]
    assert type(started) is e.RunStarted
    read = any(type(event) is e.AttemptSucceeded and event.progress for event in events)
    if not (read and _has_written(events)):
        return False
    holds = (it for it in log.positions(started.graph.pipeline.id) if it.name.startswith(HOLD))
    return any(holder_in(hold.value) == started.run_id for hold in holds)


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
        raise Unfinished(holder, step_id)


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
