"""Turns users' functions into `Call`s, and notes what is wrong with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from tailrace.diagnostics import Code
from tailrace.plan import code
from tailrace.plan.model import Call
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace.plan.signatures import Parameter, Signature, signature_of


def plan_function(function: Callable[..., Any], catalogue: Catalogue, takes: str) -> Call:
    """A function that takes at most one thing from its caller, which `takes` names."""
    signature = signature_of(function)
    subject = subject_of(signature)
    refuse_positional_only(function, signature, subject)
    _refuse_unfilled(function, unfilled(signature.plain, [subject.name] if subject else []), takes)
    return replace(catalogue.call(function, signature.parameters, subject), is_drained=True)


def subject_of(signature: Signature) -> Parameter | None:
    first = signature.parameters[0] if signature.parameters else None
    if first is not None and first.is_plain and first.positional:
        return first
    if signature.takes_any_positional and not (first and first.positional):
        return Parameter(name="value")
    later = next((each for each in signature.plain if each.required or each.positional), None)
    return later and Parameter(name=later.name, type=later.type, positional=False)


def plan_implementation(
    function: Callable[..., Any],
    inputs: Sequence[str],
    attributes: Iterable[Parameter],
    catalogue: Catalogue,
) -> tuple[Call, dict[str, Any]]:
    """A transformation's function, with the annotations of the parameters that take its inputs."""
    signature = signature_of(function)
    refuse_positional_only(function, signature, None)
    declared = {each.name: each for each in attributes}
    parameters = [
        declared.get(each.name, each) if each.is_plain else each for each in signature.parameters
    ]
    plain = {each.name: each for each in parameters if each.is_plain}
    if not signature.takes_any_keyword and (missing := [n for n in inputs if n not in plain]):
        raise Problem(
            Code.BAD_SIGNATURE,
            f"{code.name_of(function)}() has no parameter for the input {missing[0]!r}.",
            "Name its parameters after the transformation's inputs.",
            source=code.source_of(function),
        )
    _refuse_unfilled(
        function, unfilled(plain.values(), inputs), f"its inputs ({', '.join(inputs)})"
    )
    for attribute in declared.values():  # Declared, so it must resolve even if it is not taken.
        catalogue.find(attribute, function)
    annotations = {name: plain[name].type if name in plain else Any for name in inputs}
    return catalogue.call(function, parameters), annotations


def unfilled(plain: Iterable[Parameter], filled: Sequence[str]) -> list[str]:
    return [each.name for each in plain if each.required and each.name not in filled]


def _refuse_unfilled(function: Callable[..., Any], names: list[str], takes: str) -> None:
    if names:
        raise Problem(
            Code.BAD_SIGNATURE,
            f"{code.name_of(function)}() is given only {takes}, so nothing can fill its "
            f"parameter {names[0]!r}.",
            "Annotate it as Resource[...] or Param[...], give it a default, or remove it.",
            source=code.source_of(function),
        )


def refuse_positional_only(
    function: Callable[..., Any], signature: Signature, subject: Parameter | None
) -> None:
    for each in signature.parameters:
        is_filled = each.required or not each.is_plain
        if each.name in signature.positional_only and each is not subject and is_filled:
            raise Problem(
                Code.BAD_SIGNATURE,
                f"The parameter {each.name!r} of {code.name_of(function)}() is passed by name.",
                "Move the / to before it.",
                source=code.source_of(function),
            )
