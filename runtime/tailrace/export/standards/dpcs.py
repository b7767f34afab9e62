"""A pipeline in the Data Pipeline Contract Standard. Reads and writes are steps like any other."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.callbacks.contexts import action_type
from tailrace.callbacks.settings import Configured
from tailrace.core.graph import Port, StepKind
from tailrace.core.hooks import HOOKS
from tailrace.core.records import RETRYABLE
from tailrace.export.actions import returned_action
from tailrace.export.standards.catalogue import Catalogue, semantic, slug
from tailrace.export.standards.yaml_text import Document, present
from tailrace.plan.blueprint import Blueprint, Draft
from tailrace.plan.code import is_async, name_of
from tailrace.plan.step_options import listed
from tailrace_contracts import Contract, Gate


def document(blueprint: Blueprint, catalogue: Catalogue, filed: Mapping[str, Document]) -> Document:
    """`filed` holds the ODCS and DTCS documents, by the names of their files."""
    wiring = _Wiring(blueprint, catalogue)
    drafts = blueprint.drafts
    references = [_reference(file, content) for file, content in filed.items()]
    known = {reference["id"] for reference in references}
    pipeline_hooks = HOOKS["pipeline"].names
    defaults = {hook: it for hook, it in blueprint.callbacks.items() if hook not in pipeline_hooks}
    edges = [
        {"from": source, "to": draft.id}
        for draft in drafts
        for source in draft.needs or filter(None, [draft.within])
    ]
    return {
        "dpcsVersion": "1.0.0",
        "id": slug(blueprint.id),
        "name": blueprint.id,
        "version": semantic(blueprint.version),
        "interface": present(inputs=wiring.inputs, outputs=wiring.outputs),
        **present(contractReferences=references),
        "steps": [_step(draft, wiring, known, {**defaults, **draft.options}) for draft in drafts],
        "graph": present(edges=edges),
        **present(
            dataFlow=wiring.flows,
            failureSemantics=[it for draft in drafts for it in _retry_policy(draft)],
        ),
        **_extensions(callbacks=_callbacks(blueprint.callbacks, "pipeline")),
    }


class _Wiring:
    """The ports of the pipeline and of each step, and the flows between them."""

    def __init__(self, blueprint: Blueprint, catalogue: Catalogue) -> None:
        self.inputs: list[Document] = []
        self.outputs: list[Document] = []
        self.flows: list[Document] = []
        self.ports: dict[tuple[str, str], dict[str, Document]] = {}
        self._ids = catalogue.ids
        for draft in blueprint.drafts:
            self._connect(draft)
        fed = {flow["from"] for flow in self.flows}
        for draft in blueprint.drafts:
            for name, contract in draft.outputs.items():
                source = self._port(draft.id, "outputs", name, contract)
                if source not in fed:
                    purpose = "Rows that the run returns"
                    self._expose(
                        source, f"{draft.id}-{name}", f"{draft.id}.{name}", contract, purpose
                    )

    def _connect(self, draft: Draft) -> None:
        for name, contract in draft.outputs.items():
            self._port(draft.id, "outputs", name, contract)
            if draft.kind == "extract":
                entry = self._entry(draft.id, draft.name, contract, "Rows as they are read")
                self.inputs.append(entry)
                target = self._port(draft.id, "inputs", "source", contract)
                self._flow(f"interface.inputs.{draft.id}", target, draft.name)
        for intake in draft.intakes:
            for number, feed in enumerate(intake.feeds, 1):
                # A port has one source, so an input that stacks several gets a port for each.
                name = f"{intake.name}-{number}" if len(intake.feeds) > 1 else intake.name
                output = _output_name(feed.port)
                source = self._port(feed.port.step, "outputs", output, feed.contract)
                target = self._port(draft.id, "inputs", name, intake.contract)
                self._flow(source, target, f"{feed.port.step}.{output}")
            if draft.kind == "load":
                source = self._port(draft.id, "outputs", "written", intake.contract)
                self._expose(source, draft.id, draft.name, intake.contract, "Published rows")

    def _port(self, step_id: str, side: str, name: str, contract: Contract) -> str:
        ports = self.ports.setdefault((step_id, side), {})
        ports[name] = {"id": name, "contractRef": self._ids[contract]}
        return f"steps.{step_id}.{side}.{name}"

    def _expose(self, source: str, port: str, name: str, contract: Contract, purpose: str) -> None:
        self.outputs.append(self._entry(port, name, contract, purpose))
        self._flow(source, f"interface.outputs.{port}", name)

    def _entry(self, port: str, name: str, contract: Contract, purpose: str) -> Document:
        return {"id": port, "name": name, "contractRef": self._ids[contract], "purpose": purpose}

    def _flow(self, source: str, target: str, dataset: str) -> None:
        self.flows.append({"from": source, "to": target, "dataset": dataset})


def _output_name(port: Port) -> str:
    return f"{port.name}-invalid" if port.invalid else str(port.name)


def _reference(file: str, content: Document) -> Document:
    identifier, standard, _ = file.split(".")
    # A transformation may have the name of a contract.
    identifier += "-transformation" * (standard == "dtcs")
    return {"id": identifier, "type": standard, "location": file, "version": content["version"]}


def _step(draft: Draft, wiring: _Wiring, known: set[str], hooks: Mapping[str, Any]) -> Document:
    reference = f"{slug(draft.name)}-transformation"
    has_contract = draft.kind == "transformation" and reference in known
    options = draft.options
    gates = [*listed(options.get("gates"))]
    if options.get("max_invalid_fraction") is not None:
        gates.append(Gate.invalid_fraction(options["max_invalid_fraction"]))
    return {
        **present(
            id=draft.id,
            type="dtcs:transform" if has_contract else f"tailrace:{draft.kind}",
            contractRef=has_contract and reference,
            inputs=[*wiring.ports.get((draft.id, "inputs"), {}).values()],
            outputs=[*wiring.ports.get((draft.id, "outputs"), {}).values()],
        ),
        **_extensions(
            within=draft.within,
            when=draft.guard and {"step": draft.guard[0], "answers": draft.guard[1]},
            unsafeToRepeat=options.get("idempotent") is False,
            timeoutSeconds=options.get("timeout_seconds"),
            gates=[*map(_gate, gates)],
            callbacks=_callbacks(hooks, draft.kind),
        ),
    }


def _gate(gate: Gate) -> Document:
    least, most = (getattr(gate, bound, None) for bound in ("least", "most"))
    return present(name=gate.name, output=gate.output, min=least, max=most)


def _retry_policy(draft: Draft) -> Iterator[Document]:
    attempts, delay = map(draft.options.get, ("maximum_attempts", "retry_delay_seconds"))
    if attempts and attempts > 1:
        wait = delay is not None and f"tailrace:first-delay:PT{delay:g}S"
        yield {
            "id": f"retry-{draft.id}",
            "scope": {"kind": "step", "stepId": draft.id},
            "triggers": [f"tailrace:{category}" for category in sorted(RETRYABLE)],
            "responses": ["retry", "abort"],
            "retry": present(eligible=True, maxAttempts=attempts, delayPolicy=wait),
        }


def _callbacks(hooks: Mapping[str, Any], kind: StepKind) -> list[Document]:
    """By name only. The name of a module depends on how it was imported."""
    references = []
    for hook in HOOKS[kind].names:
        action = action_type(kind, hook)
        for given in listed(hooks.get(hook)):
            own = given if isinstance(given, Configured) else Configured(given)
            reference = present(
                event=hook,
                ref=name_of(own.function),
                coroutine=is_async(own.function),
                returns=returned_action(own.function, action),
                failurePolicy=own.policy,
                timeoutSeconds=own.timeout_seconds,
            )
            references.append(reference)
    return references


def _extensions(**entries: Any) -> Document:
    return {f"tailrace:{key}": value for key, value in present(**entries).items()}
