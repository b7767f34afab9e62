"""What a front end hands to the planner: steps and their wiring, with no profile in sight."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, field

from tailrace.core.graph import Port, Ref, Retry, StepKind, Trigger
from tailrace.diagnostics import Diagnostic, ValidationReport
from tailrace.plan.signatures import Parameter
from tailrace.profile import Profile

if TYPE_CHECKING:
    from tailrace_contracts import Contract


class Feed(Struct, frozen=True):
    """Rows that flow into a step, and the contract that they are known to meet."""

    port: Port
    contract: Contract

    def __str__(self) -> str:
        return f"{self.port.step}.{self.port.name}{'.invalid' * self.port.invalid}"


class Intake(Struct, frozen=True):
    """One input of a step. Its feeds are stacked; with none, it is optional and left out."""

    name: str
    contract: Contract
    feeds: tuple[Feed, ...]

    def __str__(self) -> str:
        producers = " + ".join(map(str, self.feeds)) or "nothing"
        return f"{self.name}: {self.contract.name} from {producers}"


class Draft(Struct, kw_only=True):
    """One step as it was written."""

    id: str
    kind: StepKind
    name: str = ""
    source: str | None = None
    options: Mapping[str, Any] = {}  # The keywords that it was given, hooks included. Unchecked.
    needs: tuple[str, ...] = ()

    # Steps of flows. The fields are those of `Step`.
    function: Callable[..., Any] | None = None
    inputs: tuple[Ref, ...] = ()
    within: str | None = None
    guard: tuple[str, bool] | None = None
    results: tuple[Ref, ...] = ()
    limit: int = 1

    # Steps with rows.
    asset: str | None = None
    intakes: tuple[Intake, ...] = ()
    outputs: Mapping[str, Contract] = {}
    implementations: Mapping[str, Callable[..., Any]] = {}
    attributes: tuple[Parameter, ...] = ()  # The resources and params that its class declares.

    # Tasks of specs, whose function is ours and stands for an operator.
    fingerprint: str = ""  # Of what that function is set to do.
    retry: Retry | None = None
    trigger: Trigger | None = None
    steers: bool = False
    tells_last_failure_only: bool = False  # `on_failure` waits until no attempt will follow.


class Blueprint(Struct, kw_only=True):
    id: str
    drafts: list[Draft]  # Each comes after those it needs.
    result: Ref | None = None
    version: str | None = None
    callbacks: Mapping[str, Any] = {}
    problems: list[Diagnostic] = field(default_factory=list)
    home: Mapping[str, Any] = {}  # The globals of the module that defines the target.
    reference: str | None = None  # How to load the target again, if no module holds it.
    params: tuple[Parameter, ...] = ()  # Those that no function declares.
    execution: Mapping[str, Any] = {}  # Limits that apply unless the profile sets its own.

    # A target that names its code, rather than holding it, has no drafts until a profile allows
    # the imports. Then `resolve` gives the real blueprint. `validate` does without it.
    resolve: Callable[[Profile], Blueprint] | None = None
    validate: Callable[..., ValidationReport] | None = None


class Target(Protocol):
    """Anything that can be planned and run."""

    def blueprint(self) -> Blueprint: ...
