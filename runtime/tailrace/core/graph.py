"""The structure and policies of a plan, as `run_started` records them. It refers to no code."""

from __future__ import annotations

from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Literal

from msgspec import Struct

StepKind = Literal["pipeline", "extract", "transformation", "load", "node", "branch", "each"]
Policy = Literal["fail-closed", "fail-open", "warn", "retry-callback"]
Trigger = Literal[
    "all_success",
    "all_failed",
    "all_skipped",
    "all_done",
    "one_success",
    "one_failed",
    "none_failed",
    "none_failed_min_one_success",
    "none_skipped",
]


class Given(Struct, frozen=True, tag="given"):
    """The run's input or, in the body of an `each`, the item."""


class Port(Struct, frozen=True, tag="port", omit_defaults=True, gc=False):
    """What a step gave: its value, or the valid or invalid rows of a named output."""

    step: str
    name: str | None = None
    invalid: bool = False


class Many(Struct, frozen=True, tag="many", omit_defaults=True):
    """A tuple of values or, with names, a dict."""

    parts: tuple[Ref, ...]
    names: tuple[str, ...] | None = None


class Half(Struct, frozen=True, tag="half"):
    """One side of a pair."""

    pair: Ref
    index: int


Ref = Given | Port | Many | Half


class Callback(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: str
    is_async: bool = False
    policy: Policy = "fail-closed"
    timeout_seconds: float | None = None
    # A load of rejects carries their producer's `on_quarantine`, so that the producer's own events
    # keep one order. This is that step and its output.
    rejects: tuple[str, str] | None = None
    last_only: bool = False  # An `on_failure` that waits until no further attempt will follow.


class Retry(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    maximum_attempts: int = 1
    delay_seconds: float = 0.0
    backoff: float = 1.0
    max_delay_seconds: float | None = None
    jitter: float = 0.0
    # If set, categories do not count: every error is retried, but for those of these types.
    unless: tuple[str, ...] | None = None


ONCE = Retry()  # A step that has this very object is recorded without it.


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: str
    kind: StepKind = "node"
    name: str = ""  # Of its function or transformation.
    fingerprint: str = ""  # Of its code, contracts and options.
    needs: tuple[str, ...] = ()  # Without repeats, and all in the same body as this step.
    inputs: tuple[Ref, ...] = ()
    within: str | None = None  # The `each` whose body holds this step.
    guard: tuple[str, bool] | None = None  # A branch among `needs`, and the answer it must give.
    trigger: Trigger | None = None  # Replaces the usual rule about how `needs` must have ended.
    # Its value is a dict, whose "skip" lists the dependants that it rules out, or itself.
    steers: bool = False
    hooks: dict[str, tuple[Callback, ...]] = {}
    retry: Retry = ONCE
    idempotent: bool = True
    timeout_seconds: float | None = None
    tears_down: bool = False  # Whether resources may have to close before it finishes.

    # What the value of a pipeline or an `each` item is; for a branch, if false and if true.
    results: tuple[Ref, ...] = ()
    limit: int = 1  # How many items an `each` keeps in flight.

    asset: str | None = None
    location: str | None = None
    appends: bool = False  # A load whose rows pile up if it is given new ones.
    rejects_to: dict[str, tuple[str, ...]] = {}  # By output, the assets that loads fill with them.


class Quarantine(Struct, frozen=True, gc=False):
    """An asset that no step uses, to which a callback may send rejects."""

    location: str
    appends: bool


class Graph(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    pipeline: Step  # Has a lifecycle like any step's; its work is to run the others.
    steps: tuple[Step, ...]  # Each comes after those it needs, and an `each` before its body.
    version: str | None = None
    max_concurrency: int = 1
    fail_fast: bool = False
    maximum_crashes: int = 5
    callback_retry: Retry = Retry(maximum_attempts=3)
    quarantines: dict[str, Quarantine] = {}

    @cached_property
    def by_id(self) -> dict[str, Step]:
        return {step.id: step for step in self.steps}

    @cached_property
    def bodies(self) -> dict[str | None, list[Step]]:
        """The steps within each `each`, and under None those of the pipeline itself."""
        bodies: dict[str | None, list[Step]] = {None: []}
        for within, steps in groupby(self.steps, attrgetter("within")):
            bodies.setdefault(within, []).extend(steps)
        return bodies

    @cached_property
    def dependants(self) -> dict[str, list[str]]:
        dependants: dict[str, list[str]] = {}
        for step in self.steps:
            for need in step.needs:
                dependants.setdefault(need, []).append(step.id)
        return dependants

    def downstream(self, origins: set[str]) -> dict[str, str]:
        """Each other step that a change to `origins` reaches, with the one it is reached from."""
        reached = {origin: origin for origin in origins}
        refilled = set(origins)  # Steps whose input changes, unlike an `each` whose body does.
        for step in self.steps:
            cause = next((reached[need] for need in step.needs if need in reached), None)
            if cause is None and step.within in refilled:
                cause = reached[step.within]
            if cause is not None:
                refilled.add(step.id)
                reached.setdefault(step.id, cause)
            holder = step.within if step.id in reached else None
            while holder is not None and holder not in reached:
                reached[holder] = reached[step.id]
                holder = self.by_id[holder].within
        return {step: cause for step, cause in reached.items() if step not in origins}
