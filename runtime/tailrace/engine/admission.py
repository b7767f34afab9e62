"""Checks a request, and makes a `Run` of it. For a known id, `resumption` builds on this."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.parts import graph_of
from tailrace.core.records import Checkpoint
from tailrace.core.state import State, key_of
from tailrace.engine import values
from tailrace.engine.arguments import checked_id, refuse_missing_input, step_ids, stored_params
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.observers import Observer
from tailrace.engine.request import NO_INPUT, PickedId, RunOptions
from tailrace.engine.run import Run, files_of
from tailrace.errors import ConfigurationError, RunRefused
from tailrace.log import Log
from tailrace.options import refuse_unknown
from tailrace.plan.assets import Bound, bind, how_to_pass
from tailrace.plan.model import Plan
from tailrace.plan.signatures import describe
from tailrace.profile import Profile
from tailrace.secrets import mask

if TYPE_CHECKING:
    from tailrace.incremental.holds import Holds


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
        self.plan, self.log, self._observers = plan, log, observers
        self.at = CLOCK.get().now()
        self.part = part = options.get("part")
        self._stream, self._supply = options.get("stream"), options.get("supply")
        given = checked_id(part.run_id if part else options.get("run_id"))
        self.is_picked, self.is_made_up = isinstance(given, PickedId), given is None
        self.run_id = str(given or f"{self.at:%Y%m%d-%H%M%S}-{os.urandom(6).hex()}")
        self.given_params = stored_params(plan, options.get("params"))
        self.rerun = step_ids(plan, options.get("rerun"), "rerun")
        self.assume_done = step_ids(plan, options.get("assume_done"), "assume_done")
        self.checkpoints = Checkpoints(
            folder, key_of(plan.id, self.run_id), plan.profile.checkpoints
        )

    def params(self) -> dict[str, Any]:
        """As a new run would have them, with their defaults."""
        return self._loaded(self.given_params or {})

    def start(self, value: Any) -> Run:
        if value is NO_INPUT and self.part is None:
            refuse_missing_input(self.plan)
        params = self.given_params or {}
        assets = self.bind(params)
        stored, files = self.store(None if value is NO_INPUT else value)
        started = stamps.run_started(
            self.run_id,
            self.at,
            assets.graph,
            profile=self.plan.profile.name,
            value=stored,
            files=files,
            params=params,
            part=self.part,
            stream=self._stream,
            inherited=self.inheritance(assets),
            **self.circumstances(),
        )
        return self.run(assets, State.of(started), [], started, self.hold(params))

    def hold(self, stored: Mapping[str, str]) -> Holds | None:
        if not self.plan.cursors:
            return None
        from tailrace.incremental.holds import Holds

        return Holds(self.log, self.plan, self.run_id, self._loaded(stored))

    def inheritance(self, assets: Bound) -> tuple[e.Outcome, ...]:
        part = self.part
        if part is None:
            return ()
        from tailrace.engine import parts

        inherited = parts.inheritance(self.log, part, assets.graph)
        for outcome in inherited if part.role == "step" else ():
            if outcome.result and not all(
                map(self.checkpoints.is_intact, files_of(outcome.result))
            ):
                raise RunRefused(
                    f"A checkpoint of step {outcome.step_id!r} is missing or damaged in "
                    f"{self.checkpoints.state_folder}. Check that all workers share that folder, "
                    "or start a new run."
                )
        return inherited

    def _loaded(self, stored: Mapping[str, str]) -> dict[str, Any]:
        params = {}
        for name, param in self.plan.params.items():
            if name in stored:
                params[name] = values.load(stored[name], self.checkpoints.state_folder)
            elif param.required:
                raise ConfigurationError(
                    f"{self.plan.id} needs the param {name!r} ({describe(param.type)}). "
                    f"{how_to_pass(name)}"
                )
            elif param.default is not None:
                params[name] = param.default
        return params

    def bind(self, stored: Mapping[str, str]) -> Bound:
        bound = bind(self.plan, self._loaded(stored), again=self._supply is not None)
        part = self.part
        if part is None:
            return bound
        if part.step:
            step_ids(self.plan, [part.step], "part")
        return replace(bound, graph=graph_of(part, bound.graph))

    def store(self, value: Any) -> tuple[str, tuple[Checkpoint, ...]]:
        if isinstance(value, Profile):
            raise ConfigurationError(
                "A flow's first argument is its input, and this is a Profile. Write "
                "`flow.run(profile=...)`, or give it to `Runtime(...)`."
            )
        files: list[Checkpoint] = []
        save = partial(self.checkpoints.save_frame, owner="input", saved=files)
        return values.store(value, save, "The run's input"), tuple(files)

    def circumstances(self) -> dict[str, Any]:
        metadata = dict(self.plan.profile.metadata)
        for observer in self._observers:
            metadata.update(observer.metadata())
        return {
            "origin": replace(self.plan.origin, folder=os.getcwd()),  # noqa: PTH109
            "metadata": {key: mask(text) for key, text in metadata.items()},
        }

    def run(
        self,
        assets: Bound,
        state: State,
        events: list[e.Event],
        opening: e.RunStarted | e.RunResumed | None,
        holds: Holds | None = None,
    ) -> Run:
        run = Run(self.plan, assets, self.log, self.checkpoints, state, events, opening)
        run.holds, run.supply = holds, self._supply
        return run
