"""Decides whether a request starts a run, resumes one, is answered from the log, or is refused."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.parts import graph_of
from tailrace.core.records import Checkpoint
from tailrace.core.replay import replay
from tailrace.core.resume import stale_steps
from tailrace.core.state import State, key_of
from tailrace.engine import parts, values
from tailrace.engine.arguments import checked_id, step_ids, stored_params
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.observers import Observer
from tailrace.engine.pruning import Remains, destination_of, identity_of
from tailrace.engine.request import NO_INPUT, RunOptions
from tailrace.engine.run import Run, files_of
from tailrace.engine.staleness import LOST, Decisions, damaged_steps, refuse_unsafe
from tailrace.errors import ConfigurationError, RunRefused
from tailrace.incremental.holds import Holds, PickedId
from tailrace.log import Log
from tailrace.options import refuse_unknown
from tailrace.plan.assets import Bound, bind
from tailrace.plan.model import Plan
from tailrace.plan.signatures import describe
from tailrace.secrets import mask


class Admission:
    """Every method blocks."""

    def __init__(
        self,
        plan: Plan,
        log: Log,
        folder: Path,
        observers: Sequence[Observer],
        options: RunOptions,
    ) -> None:
        refuse_unknown(options, RunOptions.__optional_keys__, "run()")
        self._plan, self._log, self._observers = plan, log, observers
        self._at = CLOCK.get().now()
        self._part = part = options.get("part")
        self._stream, self._supply = options.get("stream"), options.get("supply")
        given = checked_id(part.run_id if part else options.get("run_id"))
        self._is_picked = isinstance(given, PickedId)
        self.run_id = str(given or f"{self._at:%Y%m%d-%H%M%S}-{os.urandom(4).hex()}")
        self._params = stored_params(plan, options.get("params"))
        self._decisions = Decisions(
            step_ids(plan, options.get("rerun"), "rerun"),
            step_ids(plan, options.get("assume_done"), "assume_done"),
        )
        self._checkpoints = Checkpoints(
            folder, key_of(plan.id, self.run_id), plan.profile.checkpoints
        )

    def admit(self, value: Any, cancel: str | None = None) -> Run | Remains:
        """A `Run` comes claimed, and must be released."""
        record = self._log.claim(self.run_id)
        admitted: Run | Remains | None = None
        try:
            if record is None:
                admitted = self._start(value)
            elif record.pipeline_id == f"{self._plan.id}.stream":
                raise RunRefused(
                    f"Run {self.run_id!r} is the query of a stream, which is not resumed. Start "
                    "the stream again, with `tailrace stream`, and it goes on from where it was."
                )
            elif record.pipeline_id != self._plan.id:
                raise RunRefused(
                    f"Run {self.run_id!r} belongs to the pipeline {record.pipeline_id!r}, not "
                    f"{self._plan.id!r}. Use another run id. A flow keeps its identity through "
                    "added and removed steps only if it is .named()."
                )
            elif record.remains is not None:
                admitted = self._recall(Remains.decode(record.remains), value)
            else:
                admitted = self._resume(self._log.read(self.run_id), value, cancel)
            return admitted
        finally:
            if not isinstance(admitted, Run):
                self._log.release(self.run_id)

    def params(self) -> dict[str, Any]:
        """As a new run would have them, with their defaults."""
        return self._loaded(self._params or {})

    def _start(self, value: Any) -> Run:
        params = self._params or {}
        assets = self._bind(params)
        stored, files = self._store(None if value is NO_INPUT else value)
        started = stamps.run_started(
            self.run_id,
            self._at,
            assets.graph,
            profile=self._plan.profile.name,
            value=stored,
            files=files,
            params=params,
            part=self._part,
            stream=self._stream,
            inherited=self._inheritance(assets),
            **self._circumstances(),
        )
        return self._run(assets, State.of(started), [], started, self._hold(params))

    def _recall(self, remains: Remains, value: Any) -> Remains:
        self._refuse_other_work(remains.identity, remains.params, value)
        if remains.status != "succeeded":
            raise RunRefused(
                f"Run {self.run_id!r} {remains.status} and has been pruned, so it cannot be "
                "resumed. Use another run id."
            )
        return remains

    def _resume(self, events: list[e.Event], value: Any, cancel: str | None) -> Run:
        state = replay(events)
        started = state.started
        self._part = started.part
        self._checkpoints.may_exist = True
        identity = identity_of(started.value, started.params, state.graph)
        unwritten = _unwritten_loads(state, events) if self._is_picked else set()
        for step_id in unwritten:  # Or a mistyped destination could never be corrected.
            identity.pop(destination_of(step_id), None)
        assets = self._refuse_other_work(identity, started.params, value)
        if state.status == "succeeded":
            return self._run(assets, state, events, None)
        if not all(map(self._checkpoints.is_intact, started.files)):
            raise RunRefused(
                f"The stored input of run {self.run_id!r} is missing or damaged. Run the same id "
                "again from Python, with that input."
            )
        inherited = self._inheritance(assets)
        damaged = damaged_steps(state, events, self._plan, assets, self._checkpoints)
        holds = self._hold(started.params)
        rerun, assume_done = self._decisions
        kept = {step for step in assume_done if damaged.get(step) != LOST}
        if holds:
            holds.recover(state, self._checkpoints, damaged, rerun)
            kept -= holds.regained
        stale = stale_steps(state, assets.graph, damaged, kept)
        if not cancel:
            # A load that was given no rows has no effect to repeat.
            empty = [it for it in unwritten if (task := state.tasks.get((it, ()))) and task.result]
            refuse_unsafe(state, assets.graph, stale, self._decisions, harmless=empty)
            if holds:
                holds.limit_rereading(state, events, self._checkpoints, stale, assume_done)
        resumed = stamps.run_resumed(
            state,
            self._at,
            graph=None if assets.graph == state.graph else assets.graph,
            stale=stale,
            rerun=rerun,
            assume_done=assume_done,
            cancel=cancel,
            inherited=inherited,
            **self._circumstances(),
        )
        return self._run(assets, state, events, resumed, holds)

    def _hold(self, stored: Mapping[str, str]) -> Holds | None:
        if not self._plan.cursors:
            return None
        return Holds(self._log, self._plan, self.run_id, self._loaded(stored))

    def _refuse_other_work(
        self, recorded: Mapping[str, str], recorded_params: dict[str, str], value: Any
    ) -> Bound:
        """An input or params that are left out count as the recorded ones."""
        params = recorded_params if self._params is None else self._params
        assets = self._bind(params)
        stored = None if value is NO_INPUT else self._store(value)[0]
        for what, given in identity_of(stored, params, assets.graph).items():
            if recorded.get(what, given) != given:
                change = f" ({recorded[what]}, not {given})" if what.startswith("dest") else ""
                raise RunRefused(
                    f"Run {self.run_id!r} was started with a different {what}{change}. Give the "
                    "same one to resume it, or use another run id."
                )
        return assets

    def _inheritance(self, assets: Bound) -> tuple[e.Outcome, ...]:
        part = self._part
        if part is None:
            return ()
        inherited = parts.inheritance(self._log, part, assets.graph)
        for outcome in inherited if part.role == "step" else ():
            if outcome.result and not all(
                map(self._checkpoints.is_intact, files_of(outcome.result))
            ):
                raise RunRefused(
                    f"A checkpoint of step {outcome.step_id!r} is missing or damaged in "
                    f"{self._checkpoints.state_folder}. Check that all workers share that folder, "
                    "or start a new run."
                )
        return inherited

    def _loaded(self, stored: Mapping[str, str]) -> dict[str, Any]:
        params = {}
        for name, param in self._plan.params.items():
            if name in stored:
                params[name] = values.load(stored[name], self._checkpoints.state_folder)
            elif param.required:
                raise ConfigurationError(
                    f"{self._plan.id} needs the param {name!r} ({describe(param.type)}). "
                    f"Pass it in `params`, or with --param {name}=VALUE."
                )
            elif param.default is not None:
                params[name] = param.default
        return params

    def _bind(self, stored: Mapping[str, str]) -> Bound:
        bound, part = bind(self._plan, self._loaded(stored)), self._part
        if part is None:
            return bound
        if part.step:
            step_ids(self._plan, [part.step], "part")
        return bound._replace(graph=graph_of(part, bound.graph))

    def _store(self, value: Any) -> tuple[str, tuple[Checkpoint, ...]]:
        files: list[Checkpoint] = []
        save = partial(self._checkpoints.save_frame, owner="input", saved=files)
        return values.store(value, save, "The run's input"), tuple(files)

    def _circumstances(self) -> dict[str, Any]:
        metadata = dict(self._plan.profile.metadata)
        for observer in self._observers:
            metadata.update(observer.metadata())
        return {
            "origin": replace(self._plan.origin, folder=os.getcwd()),  # noqa: PTH109
            "metadata": {key: mask(text) for key, text in metadata.items()},
        }

    def _run(
        self,
        assets: Bound,
        state: State,
        events: list[e.Event],
        opening: e.RunStarted | e.RunResumed | None,
        holds: Holds | None = None,
    ) -> Run:
        run = Run(self._plan, assets, self._log, self._checkpoints, state, events, opening)
        run.holds, run.supply = holds, self._supply
        return run


def _unwritten_loads(state: State, events: Sequence[e.Event]) -> set[str]:
    """Those of an unfinished run that have never succeeded, or only with no rows."""
    if state.status == "succeeded":
        return set()
    successes = (event for event in events if isinstance(event, e.AttemptSucceeded))
    written = {event.step_id for event in successes if event.written != 0}
    return {step.id for step in state.graph.steps if step.kind == "load" and step.id not in written}
