"""The frozen plan."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

import tailrace
from tailrace.core.graph import Callback, Graph, Step, StepKind
from tailrace.core.records import Origin
from tailrace.diagnostics import Diagnostic
from tailrace.errors import ConfigurationError, suggest
from tailrace.plan.blueprint import Intake
from tailrace.plan.code import innermost
from tailrace.plan.reach import Reach
from tailrace.plan.signatures import Parameter
from tailrace.profile import AsyncLibrary, Profile

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from tailrace.callbacks.actions import Request
    from tailrace.callbacks.contexts import CallbackContext
    from tailrace.incremental.declarations import Cursor, Watermark
    from tailrace_contracts import Contract, Gate

Scope = Literal["runtime", "run", "region", "step", "attempt"]
Diagram = Literal["data", "callbacks"]


class Call(Struct, frozen=True, kw_only=True, eq=False):
    """A user's function, and how to fill its parameters."""

    function: Callable[..., Any]
    name: str
    source: str | None
    is_async: bool
    reach: Reach
    subject: Parameter | None = None  # Takes the value, rows or context, if the function wants it.
    resources: Mapping[str, str] = {}  # By parameter.
    params: tuple[Parameter, ...] = ()
    is_drained: bool = False  # Nothing later would run a generator that it gives.


class Binding(Struct, frozen=True, kw_only=True, eq=False):
    """A resource, and how to get it. One without a `call` is a value that the caller owns."""

    name: str
    provider: str
    scope: Scope = "run"
    call: Call | None = None
    value: Any = None
    options: Mapping[str, Any] = {}
    option_types: Mapping[str, Any] = {}
    capabilities: frozenset[str] = frozenset()
    health_check: Callable[[Any], object] | None = None


def with_dependencies(names: Iterable[str], bindings: Mapping[str, Binding]) -> tuple[str, ...]:
    """Some resources, and all that they depend on."""
    found = list(dict.fromkeys(name for name in names if name in bindings))
    for name in found:
        if call := bindings[name].call:
            found += (other for other in call.resources.values() if other not in found)
    return tuple(found)


class PlannedCallback(Struct, frozen=True, kw_only=True):
    hook: str
    call: Call
    settings: Callback
    context: type[CallbackContext]
    action: type[Request] | None
    mentioned: tuple[str, ...] = ()  # Resources that its code seems to take from its context.

    def with_settings(self, **changes: Any) -> PlannedCallback:
        return replace(self, settings=replace(self.settings, **changes))


Callbacks = Mapping[str, tuple[PlannedCallback, ...]]  # By hook.


def settings_of(callbacks: Callbacks) -> dict[str, tuple[Callback, ...]]:
    """As the graph records them."""
    return {hook: tuple(one.settings for one in each) for hook, each in callbacks.items()}


class RowWork(Struct, frozen=True, kw_only=True):
    """What an extract, a transformation or a load does with rows."""

    engine: str = "polars"
    intakes: tuple[Intake, ...] = ()
    annotations: Mapping[str, Any] = {}  # Of the parameters that take the intakes.
    outputs: Mapping[str, Contract] = {}
    gates: Mapping[str, tuple[Gate, ...]] = {}
    partitioned: bool = False
    cursor: Cursor | None = None
    watermark: Watermark | None = None
    replayable: bool = True
    route: str | None = None  # Beside Spark steps: where its rows go, in words.


class Work(Struct, frozen=True):
    """What a step does, apart from when and how often. The planner builds a step around it."""

    fingerprint: str = ""
    call: Call | None = None
    rows: RowWork | None = None
    location: str | None = None
    idempotent: bool = True
    appends: bool = False
    shares: bool = False  # Whether another load can write to the same place.
    caveat: str | None = None


class PlannedStep(Struct, frozen=True, kw_only=True):
    step: Step
    source: str | None = None  # FILE:LINE.
    call: Call | None = None
    rows: RowWork | None = None
    callbacks: Callbacks = {}
    resources: tuple[str, ...] = ()  # All that it or its callbacks may open.
    region: str | None = None
    reuse: bool = False

    @property
    def id(self) -> str:
        return self.step.id

    @property
    def kind(self) -> StepKind:
        return self.step.kind

    @property
    def contract_names(self) -> list[str]:
        """Of the rows that it gives or, if it is a load, writes."""
        if self.rows is None:
            return []
        shown = [*self.rows.outputs.values()] or [it.contract for it in self.rows.intakes]
        return [*dict.fromkeys(contract.name for contract in shown)]


class Plan(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """A pipeline or flow, checked and bound to a profile."""

    graph: Graph
    pipeline: PlannedStep
    steps: tuple[PlannedStep, ...]
    profile: Profile
    resources: Mapping[str, Binding]  # Those that some step or callback needs.
    available: Mapping[str, Binding]  # Those that a callback can ask its context for.
    params: Mapping[str, Parameter]
    quarantines: Mapping[str, PlannedStep]  # How to write to each asset that no step uses.
    async_library: AsyncLibrary | None  # None: the caller's, or else asyncio.
    diagnostics: tuple[Diagnostic, ...]
    origin: Origin

    @property
    def id(self) -> str:
        return self.pipeline.id

    @cached_property
    def by_id(self) -> dict[str | None, PlannedStep]:
        """The steps, and under None the pipeline itself."""
        return {None: self.pipeline} | {step.id: step for step in self.steps}

    @cached_property
    def cursors(self) -> tuple[PlannedStep, ...]:
        """The extracts that read only what is new."""
        return tuple(step for step in self.steps if step.rows and step.rows.cursor is not None)

    def affected_by(self, thing: object) -> tuple[str, ...]:
        """The ids of the steps that a change to a step, function, module or asset reaches."""
        hit = {step.id for step in self.steps if _involves(step, thing)}
        if isinstance(thing, str) and not hit and thing not in self.profile.assets:
            known = [*self.graph.by_id, *self.profile.assets]
            raise ConfigurationError(
                f"{self.id} has no step, asset, resource or module {thing!r}. "
                f"{suggest(thing, known)}"
            )
        reached = hit.union(self.graph.downstream(hit))
        return tuple(step.id for step in self.steps if step.id in reached)

    def to_mermaid(self, diagram: Diagram = "data") -> str:
        """A flowchart of how data moves, or of which event calls which callback."""
        return tailrace._mermaid.flowchart(self, diagram)

    def write_mermaid(self, path: str | PathLike[str], diagram: Diagram = "data") -> Path:
        return tailrace._mermaid.write_flowchart(self, path, diagram)

    def write_html(self, path: str | PathLike[str], *, self_contained: bool = True) -> Path:
        """Document the plan. Unless self-contained, its style and script are files beside it."""
        return tailrace._pages.write_plan(self, path, self_contained=self_contained)

    def _repr_html_(self) -> str:
        return tailrace._pages.plan_fragment(self)

    def __repr__(self) -> str:
        return f"<Plan of {self.id} for profile {self.profile.name!r}: {len(self.steps)} steps>"

    def __str__(self) -> str:
        library = self.async_library or "the caller's library, or else asyncio"
        lines = [f"{self.id}, with profile {self.profile.name!r}. Coroutines run on {library}."]
        for planned in (*self.steps, self.pipeline):
            step = planned.step
            facts = [
                f"{step.kind} {step.name}" if planned is not self.pipeline else "the pipeline",
                step.location,
                planned.rows and planned.rows.cursor and f"new by {planned.rows.cursor.follows}",
                planned.rows and planned.rows.route,
                planned.reuse and "reused",
                step.needs and f"after {', '.join(step.needs)}",
                step.within and f"within {step.within}",
                planned.resources and f"uses {', '.join(planned.resources)}",
            ]
            lines.append(f"{step.id}: {'; '.join(fact for fact in facts if fact)}")
            if planned.rows:
                lines += (f"  takes {intake}" for intake in planned.rows.intakes)
            for hook, callbacks in step.hooks.items():
                lines.append(f"  {hook}: {', '.join(each.name for each in callbacks)}")
        return "\n".join([*lines, *map(str, self.diagnostics)])


def _involves(planned: PlannedStep, thing: object) -> bool:
    reach = planned.call.reach if planned.call else None
    if isinstance(thing, ModuleType):
        return reach is not None and thing.__name__ in reach.modules | reach.packages
    if isinstance(thing, str):
        named = (planned.id, planned.step.asset, *planned.resources)
        return thing in named or (reach is not None and thing in reach.modules)
    if isinstance(thing, type):
        return thing.__name__ == planned.step.name
    if callable(thing):
        function = inspect.unwrap(thing)
        if planned.call is None or reach is None:
            return False
        return innermost(function) in reach.functions or function is planned.call.function
    return getattr(thing, "id", None) == planned.id
