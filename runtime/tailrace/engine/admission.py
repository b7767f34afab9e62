"""Decides whether a request starts a run, resumes one, is answered from the log, or is refused."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import msgspec
from msgspec.structs import replace

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.parts import graph_of
from tailrace.core.records import Checkpoint
from tailrace.core.replay import replay
from tailrace.core.resume import stale_steps, unsafe_to_redo
from tailrace.core.state import State, Task, key_of
from tailrace.engine import parts, values
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.observers import Observer
from tailrace.engine.pruning import Remains, identity_of
from tailrace.engine.request import NO_INPUT, RunOptions
from tailrace.engine.run import Run, files_of
from tailrace.errors import ConfigurationError, RunRefused, suggest
from tailrace.incremental.holds import Holds
from tailrace.log import Log
from tailrace.options import refuse_unknown
from tailrace.plan.assets import Bound, bind
from tailrace.plan.model import Plan
from tailrace.plan.signatures import Parameter, describe
from tailrace.secrets import mask

LONGEST_RUN_ID = 250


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
        self.run_id = _checked_id(part.run_id if part else options.get("run_id")) or (
            f"{self._at:%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"
        )
        self._params = _stored_params(plan, options.get("params"))
        self._rerun = _step_ids(plan, options.get("rerun", ()), "rerun")
        self._assume_done = _step_ids(plan, options.get("assume_done", ()), "assume_done")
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
        assets = self._refuse_other_work(identity, started.params, value)
        if state.status == "succeeded":
            return self._run(assets, state, events, None)
        if not all(map(self._checkpoints.is_intact, started.files)):
            raise RunRefused(
                f"The stored input of run {self.run_id!r} is missing or damaged. Run the same id "
                "again from Python, with that input."
            )
        inherited = self._inheritance(assets)
        damaged, holds = self._damaged(state, events, assets), self._hold(started.params)
        if holds:
            holds.recover(state, self._checkpoints, damaged)
        stale = stale_steps(state, assets.graph, damaged)
        if not cancel:
            self._refuse_unsafe(unsafe_to_redo(state, assets.graph, stale), stale)
        resumed = stamps.run_resumed(
            state,
            self._at,
            graph=None if assets.graph == state.graph else assets.graph,
            stale=stale,
            rerun=self._rerun,
            assume_done=self._assume_done,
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

    def _damaged(self, state: State, events: list[e.Event], assets: Bound) -> dict[str, str]:
        """The finished steps that the world outside the log has spoilt."""
        damaged = {}
        unclosed = _unclosed_resources(events)
        written = {step.location for step in assets.graph.steps if step.kind == "load"}
        for task in state.tasks.values():
            planned = self._plan.by_id.get(task.step_id)
            if state.status and _went_on_from_failure(state, task):
                damaged[task.step.id] = "a step before it, which had failed, is run again"
            # A task that has a result and never ran was inherited, and is not this run's to redo.
            if task.result is None or task.ran_as is None or planned is None:
                continue
            for file in files_of(task.result):
                if self._checkpoints.is_intact(file):
                    self._checkpoints.trust(file)
                else:
                    damaged[planned.id] = "its checkpoint is missing or damaged"
            source = assets.sources.get(planned.step.asset or "")
            # A source that is gone, or that this run itself writes, has no newer rows to offer.
            if source and task.result.source_version and task.step.location not in written:
                try:
                    version = source.version()
                except Exception:
                    version = None
                if version not in (None, task.result.source_version):
                    damaged[planned.id] = "its source has changed"
            for name in unclosed.intersection(
                planned.call.resources.values() if planned.call else ()
            ):
                damaged[planned.id] = f"the resource {name!r} failed to close after it"
        return damaged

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

    def _refuse_unsafe(self, unsafe: list[str], stale: Mapping[str, str]) -> None:
        undecided = [step for step in unsafe if step not in (*self._rerun, *self._assume_done)]
        if undecided:
            step = undecided[0]
            raise RunRefused(
                f"Run {self.run_id!r} cannot be resumed: step {step!r} is out of date, because "
                f"{stale[step]}, and running it again could repeat its effects.\n"
                f"Check what it did. Then run `tailrace resume {quote(self.run_id)}` with "
                f"`--rerun {quote(step)}` or `--assume-done {quote(step)}`, or use another run id."
            )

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
            _step_ids(self._plan, [part.step], "part")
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


def _went_on_from_failure(state: State, task: Task) -> bool:
    """Whether its trigger let it end well after a failure, which a resume may yet undo."""
    upstream = (state.tasks[need, task.item] for need in task.step.needs)
    return bool(task.step.trigger) and task.fine and not all(each.fine for each in upstream)


def _unclosed_resources(events: list[e.Event]) -> set[str]:
    """Those that failed to close since the run last resumed, and so may not have committed."""
    unclosed: set[str] = set()
    for event in reversed(events):
        if type(event) is e.RunResumed:
            break
        if type(event) is e.TeardownFinished and event.step_id is None:
            unclosed.update(error.resource for error in event.errors if error.resource)
    return unclosed


def _checked_id(run_id: object) -> str | None:
    if run_id is None:
        return None
    if isinstance(run_id, str) and run_id.isprintable() and 0 < len(run_id) <= LONGEST_RUN_ID:
        return run_id
    raise ConfigurationError(
        f"A run id is one line of text, of 1 to {LONGEST_RUN_ID} characters, and this is "
        f"{run_id!r:.80}."
    )


def _step_ids(plan: Plan, given: Iterable[str], option: str) -> tuple[str, ...]:
    step_ids = (given,) if isinstance(given, str) else tuple(given)
    for step_id in step_ids:
        if step_id not in plan.graph.by_id:
            raise ConfigurationError(
                f"`{option}` names a step {step_id!r}, which {plan.id} does not have. "
                f"{suggest(step_id, plan.graph.by_id)}"
            )
        if option == "assume_done" and plan.by_id[step_id].kind not in ("node", "load"):
            raise ConfigurationError(
                f"Step {step_id!r} cannot be assumed done, since later steps need what it gives. "
                "Use `rerun`, or another run id."
            )
    return step_ids


def _stored_params(plan: Plan, given: Mapping[str, Any] | None) -> dict[str, str] | None:
    if not given:
        return None
    for name in given.keys() - plan.params.keys():
        raise ConfigurationError(f"{plan.id} has no param {name!r}. {suggest(name, plan.params)}")
    return {name: _stored_param(plan.params[name], given[name]) for name in sorted(given)}


def _stored_param(param: Parameter, given: Any) -> str:
    def convert(kind: type, value: Any) -> Any:
        return Path(value) if kind is Path else value

    def refuse_frame(frame: object) -> str:
        raise values.CannotStore("it is a frame. Pass that as a flow's input, or as an asset.")

    try:
        value = msgspec.convert(given, param.type, strict=False, dec_hook=convert)
    except msgspec.ValidationError as error:
        raise ConfigurationError(
            f"The param {param.name!r} must be a {describe(param.type)}: {error}."
        ) from None
    if param.check:
        param.check(value)
    return values.store(value, refuse_frame, f"The param {param.name!r}")
