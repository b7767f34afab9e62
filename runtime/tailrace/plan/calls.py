"""Turns users' functions into `Call`s, and notes what is wrong with them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import Any, get_origin

from tailrace.callbacks.actions import Request
from tailrace.callbacks.contexts import action_type, context_type
from tailrace.callbacks.settings import Configured
from tailrace.core.graph import Callback, StepKind
from tailrace.diagnostics import Code
from tailrace.plan import code
from tailrace.plan.fit import fits
from tailrace.plan.model import Call, PlannedCallback
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace.plan.signatures import Parameter, Signature, describe, options_of, signature_of
from tailrace.profile import Execution


def plan_function(function: Callable[..., Any], catalogue: Catalogue, takes: str) -> Call:
    """A function that takes at most one thing from its caller, which `takes` names."""
    signature = signature_of(function)
    subject = subject_of(signature)
    _refuse_positional_only(function, signature, subject)
    _refuse_unfilled(function, _unfilled(signature.plain, [subject.name] if subject else []), takes)
    return catalogue.call(function, signature.parameters, subject)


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
    _refuse_positional_only(function, signature, None)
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
        function, _unfilled(plain.values(), inputs), f"its inputs ({', '.join(inputs)})"
    )
    for attribute in declared.values():  # Declared, so it must resolve even if it is not taken.
        catalogue.find(attribute, function)
    annotations = {name: plain[name].type if name in plain else Any for name in inputs}
    return catalogue.call(function, parameters), annotations


def plan_callback(
    given: object, kind: StepKind, hook: str, catalogue: Catalogue, execution: Execution
) -> PlannedCallback:
    own = given if isinstance(given, Configured) else Configured(given)
    function = own.function
    if not callable(function):
        raise Problem(
            Code.BAD_CALLBACK,
            f"A callback must be a function, and this is a {type(function).__name__}.",
            "Pass the function itself, or a list of functions, without calling it.",
        )
    context, action = context_type(kind, hook), action_type(kind, hook)
    signature = signature_of(function)
    subject = subject_of(signature)
    if subject is None:
        fault = "takes no context"
    elif not fits(context, subject.type):
        fault = f"takes {subject.name}: {describe(subject.type)}, but is given a {context.__name__}"
    elif extra := _unfilled(signature.plain, [subject.name]):
        fault = f"has the parameter {extra[0]!r}, which nothing can fill"
    elif not _may_return(signature.returns, action):
        fault = f"is declared to return {describe(signature.returns)}"
    elif _is_generator(function):
        fault = "is a generator, so calling it would not run it"
    else:
        _refuse_positional_only(function, signature, subject)
        call = catalogue.call(function, signature.parameters, subject)
        settings = Callback(
            name=call.name,
            is_async=call.is_async,
            policy=own.policy or execution.callback_failure_policy,
            timeout_seconds=own.timeout_seconds or execution.callback_timeout_seconds,
        )
        mentioned = sorted(call.reach.attributes.intersection(catalogue.names) - set(dir(context)))
        return PlannedCallback(
            hook=hook,
            call=call,
            settings=settings,
            context=context,
            action=action,
            mentioned=tuple(mentioned),
        )
    name, returns = code.name_of(function), f"{action.__name__} | None" if action else "None"
    raise Problem(
        Code.BAD_CALLBACK,
        f"The {hook} callback {name}() {fault}.",
        f"Write it as `def {name}(context: {context.__name__}) -> {returns}`. "
        "Further parameters must be Resource[...] or Param[...].",
        source=code.source_of(function),
        callback=name,
    )


def _unfilled(plain: Iterable[Parameter], filled: Sequence[str]) -> list[str]:
    return [each.name for each in plain if each.required and each.name not in filled]


def _refuse_unfilled(function: Callable[..., Any], unfilled: list[str], takes: str) -> None:
    if unfilled:
        raise Problem(
            Code.BAD_SIGNATURE,
            f"{code.name_of(function)}() is given only {takes}, so nothing can fill its "
            f"parameter {unfilled[0]!r}.",
            "Annotate it as Resource[...] or Param[...], give it a default, or remove it.",
            source=code.source_of(function),
        )


def _refuse_positional_only(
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


def _may_return(annotation: Any, action: type[Request] | None) -> bool:
    allowed = (Any, object, NoneType, action)
    classes = (get_origin(each) or each for each in options_of(annotation))
    return all(each in allowed or not isinstance(each, type) for each in classes)


def _is_generator(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
