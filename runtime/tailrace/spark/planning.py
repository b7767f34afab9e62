"""Refuses, before anything runs, what Spark could not do. It starts no Spark."""

from collections.abc import Iterator, Mapping, Sequence

from tailrace.diagnostics import Code
from tailrace.plan.blueprint import Draft
from tailrace.plan.model import Binding
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace_contracts import Gate, Shape

_USE_NARWHALS = "Write it with narwhals, as in nw.col('end') >= nw.col('start')."


def session_among(resources: Mapping[str, Binding]) -> str | None:
    """The resource that reads a Spark step's inputs: one named "spark", or from that provider."""
    provided = (name for name, binding in resources.items() if binding.provider == "spark")
    return "spark" if "spark" in resources else next(provided, None)


def check_step(draft: Draft, gates: Mapping[str, Sequence[Gate]], catalogue: Catalogue) -> None:
    if session_among(catalogue.bindings) is None and "spark" not in catalogue.names:
        raise Problem(
            Code.BAD_RESOURCE,
            f"{draft.name} runs on Spark, and the profile has no Spark session.",
            'Add "spark": {"provider": "spark"} to its `resources`.',
        )
    for gate in (gate for each in gates.values() for gate in each if not gate.portable):
        message = f"Gate {gate.name!r} is a polars expression, which Spark cannot evaluate."
        raise Problem(Code.BAD_OPTION, message, _USE_NARWHALS)
    checked = [*draft.outputs.values()]
    for intake in draft.intakes:
        checked += (
            intake.contract for feed in intake.feeds if feed.contract is not intake.contract
        )
    for contract in checked:
        for rule in (rule for rule in contract.rules if not rule.portable):
            raise Problem(
                Code.BAD_DEFINITION,
                f"Rule {rule.code!r} of {contract.name} is a polars expression, which Spark cannot "
                "evaluate.",
                _USE_NARWHALS,
            )
    for contract in (*checked, *(feed.contract for it in draft.intakes for feed in it.feeds)):
        for column in (it for it in contract.columns if "time" in _kinds(it.shape)):
            raise Problem(
                Code.BAD_DEFINITION,
                f"{contract.name}.{column.name} holds a time of day, for which Spark has no type.",
                "Use a datetime or text, or give the step another engine.",
            )


def _kinds(shape: Shape) -> Iterator[str]:
    yield shape.kind
    for inner in (shape.item, *(field.shape for field in shape.fields)):
        yield from _kinds(inner) if inner else ()
