"""Follows the ports of a class pipeline, and checks that contracts fit where they meet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from tailrace.authoring.declarations import contract_named
from tailrace.authoring.ports import DeclaredStep, Extract, Load, OutputPort, TransformationStep
from tailrace.core.graph import Many, Port
from tailrace.diagnostics import Code, Diagnostic, Severity
from tailrace.errors import suggest, with_article
from tailrace.plan.blueprint import Blueprint, Draft, Feed, Intake
from tailrace.plan.step_options import keywords_of, listed
from tailrace_contracts import Contract, DefinitionError, mismatches, rejects_contract

_VERDICTS: dict[Severity, str] = {"error": "does not fit", "warning": "may not always fit"}


def wire_pipeline(blueprint: Blueprint, pipeline: type, annotations: Mapping[str, Any]) -> None:
    """Fill a blueprint with the drafts, the result and the problems of a pipeline class."""
    wiring = _Wiring(blueprint, pipeline, annotations)
    for step_id in wiring.steps:
        wiring.draft(step_id)
    if not wiring.steps:
        wiring.note(None, Code.BAD_DEFINITION, "It has no steps.", "Begin with an Extract.")
    taken = {feed.port for d in blueprint.drafts for intake in d.intakes for feed in intake.feeds}
    outputs = (Port(draft.id, name) for draft in blueprint.drafts for name in draft.outputs)
    if loose := tuple(port for port in outputs if port not in taken):
        blueprint.result = Many(loose, tuple(f"{port.step}.{port.name}" for port in loose))


class _Wiring:
    def __init__(
        self, blueprint: Blueprint, pipeline: type, annotations: Mapping[str, Any]
    ) -> None:
        self.blueprint = blueprint
        self.annotations = annotations
        self.drafts: dict[str, Draft | None] = {}  # None while the steps it needs are drafted.
        self.steps: dict[str, DeclaredStep] = {}
        self.ids: dict[DeclaredStep, str] = {}  # An overridden step keeps its id, for its users.
        for owner in reversed(pipeline.__mro__):
            for name, value in vars(owner).items():
                if not isinstance(value, DeclaredStep):
                    self.steps.pop(name, None)
                elif (first := self.ids.setdefault(value, name)) == name:
                    self.steps[name] = value
                else:
                    message = f"{name!r} is a second name for the step {first!r}."
                    self.note(None, Code.BAD_BINDING, message, "Declare a step for each name.")

    def note(
        self,
        step_id: str | None,
        code: Code,
        message: str,
        remedy: str,
        severity: Severity = "error",
    ) -> None:
        source = self.steps[step_id]._source if step_id else None
        self.blueprint.problems.append(
            Diagnostic(
                code=code,
                message=message,
                remedy=remedy,
                severity=severity,
                step_id=step_id,
                source=source,
            )
        )

    def draft(self, step_id: str) -> Draft | None:
        if step_id in self.drafts:
            return self.drafts[step_id]
        self.drafts[step_id] = None
        step = self.steps[step_id]
        if isinstance(step, Extract):
            draft = self._extract(step_id, step)
        elif isinstance(step, Load):
            draft = self._load(step_id, step)
        else:
            assert isinstance(step, TransformationStep)
            draft = self._transformation(step_id, step)
        fed_by = (feed.port.step for intake in draft.intakes for feed in intake.feeds)
        after = (self._upstream(step_id, each) for each in listed(draft.options.get("after")))
        draft.needs = tuple(dict.fromkeys([*fed_by, *(each.id for each in after if each)]))
        draft.source = step._source
        self.drafts[step_id] = draft
        self.blueprint.drafts.append(draft)
        return draft

    def _extract(self, step_id: str, step: Extract[Any]) -> Draft:
        contract = self._declared_contract(step_id, required=True)
        names = ["result"] if step._options.get("watermark") is None else ["result", "late"]
        return Draft(
            id=step_id,
            kind="extract",
            name=step.asset,
            options=step._options,
            asset=step.asset,
            outputs=dict.fromkeys(names, contract) if contract else {},
        )

    def _load(self, step_id: str, step: Load[Any]) -> Draft:
        feeds = self._feeds(step_id, "input", step.input)
        contract = self._declared_contract(step_id, required=False)
        contract = contract or (feeds[0].contract if feeds else None)
        return Draft(
            id=step_id,
            kind="load",
            name=step.asset,
            options=step._options,
            asset=step.asset,
            intakes=(self._intake(step_id, "rows", contract, feeds),) if contract else (),
        )

    def _transformation(self, step_id: str, step: TransformationStep) -> Draft:
        transformation, keywords = step._transformation, step._options
        name, ports = transformation.__name__, transformation._ports
        known = keywords_of("transformation")
        for keyword in keywords.keys() - {*known, *ports.inputs}:
            message = f"{name} has no input, hook or option {keyword!r}."
            self.note(step_id, Code.BAD_BINDING, message, suggest(keyword, [*known, *ports.inputs]))
        if not ports.outputs:
            self.note(step_id, Code.BAD_DEFINITION, f"{name} has no output.", "Declare an Output.")
        intakes = []
        for input_name, port in ports.inputs.items():
            given = keywords.get(input_name)
            absent = given is None and port.optional
            feeds = () if absent else self._feeds(step_id, input_name, given)
            if len(feeds) > 1 and not port.several:
                message = f"The input {input_name!r} of {name} is bound to {len(feeds)} outputs."
                remedy = f"Bind one, or declare it as Input[list[{port.contract.name}]]."
                self.note(step_id, Code.BAD_BINDING, message, remedy)
            intakes.append(self._intake(step_id, input_name, port.contract, feeds))
        return Draft(
            id=step_id,
            kind="transformation",
            name=name,
            options={key: value for key, value in keywords.items() if key in known},
            intakes=tuple(intakes),
            outputs=ports.outputs,
            implementations=transformation._implementations,
            attributes=tuple(ports.attributes.values()),
        )

    def _declared_contract(self, step_id: str, *, required: bool) -> Contract | None:
        step = self.steps[step_id]
        annotation = getattr(step, "__orig_class__", None) or self.annotations.get(step_id)
        kind = type(step).__name__
        try:
            if get_origin(annotation) in (Extract, Load):
                return contract_named(get_args(annotation)[0], f"{kind}[...]")
            if required:
                raise DefinitionError(f"The {kind} {step_id!r} has no contract.")
        except DefinitionError as error:
            remedy = f"Write `{step_id}: {kind}[YourData] = {kind}(...)`."
            self.note(step_id, Code.BAD_DEFINITION, str(error), remedy)
        return None

    def _feeds(self, step_id: str, name: str, given: object) -> tuple[Feed, ...]:
        remedy = f"Pass the output of an earlier step, as in {name}=raw.valid."
        if not listed(given):
            self.note(step_id, Code.BAD_BINDING, f"The input {name!r} is not bound.", remedy)
        feeds: list[Feed] = []
        for each in listed(given):
            port = getattr(each, "valid", None) if isinstance(each, DeclaredStep) else each
            if not isinstance(port, OutputPort):
                message = f"The input {name!r} is bound to {with_article(type(each))}."
                self.note(step_id, Code.BAD_BINDING, message, remedy)
            elif (upstream := self._upstream(step_id, port.step)) and upstream.outputs:
                contract = upstream.outputs.get(port.name)
                address = Port(upstream.id, port.name, port.rejects)
                if contract is None:
                    message = f"Step {upstream.id!r} has no output {port.name!r}."
                    self.note(
                        step_id, Code.BAD_BINDING, message, suggest(port.name, upstream.outputs)
                    )
                elif any(feed.port == address for feed in feeds):
                    message = f"The input {name!r} is bound to {upstream.id}.{port.name} twice."
                    self.note(step_id, Code.BAD_BINDING, message, "Remove one.")
                else:
                    feeds.append(
                        Feed(address, rejects_contract(contract) if port.rejects else contract)
                    )
        return tuple(feeds)

    def _intake(self, step_id: str, name: str, wanted: Contract, feeds: tuple[Feed, ...]) -> Intake:
        role = "" if isinstance(self.steps[step_id], Load) else f" as {name!r}"
        for feed in feeds:
            output = f"{feed.port.step}.{'invalid' if feed.port.invalid else feed.port.name}"
            found = mismatches(feed.contract, wanted)
            for severity, verb in _VERDICTS.items():
                if faults := [it.message for it in found if it.certain == (severity == "error")]:
                    message = f"{output} {verb} {wanted.name}, which {step_id!r} takes{role}."
                    self.note(step_id, Code.MISMATCH, "\n".join([message, *faults]), "", severity)
        return Intake(name, wanted, feeds)

    def _upstream(self, step_id: str, given: object) -> Draft | None:
        """The draft of a step that another refers to, by object, by port or by name."""
        given = given.step if isinstance(given, OutputPort) else given
        name = self.ids.get(given, given._id) if isinstance(given, DeclaredStep) else given
        stranger = isinstance(given, DeclaredStep) and given not in self.ids
        if stranger or not isinstance(name, str) or name not in self.steps:
            message = f"It refers to {name or 'an unnamed step'!r}, which is not in this pipeline."
            remedy = f"Make that an attribute of the class. {suggest(str(name), self.steps)}"
            self.note(step_id, Code.BAD_BINDING, message, remedy)
            return None
        draft = self.draft(name)
        if draft is None:
            message = f"It waits for {name!r}, which in turn waits for it."
            self.note(step_id, Code.BAD_BINDING, message, "Remove one of the dependencies.")
        return draft
