"""Checks that a function fits its hook, and plans it as a callback."""

from __future__ import annotations

from types import NoneType
from typing import Any, get_origin

from tailrace.callbacks.actions import Request
from tailrace.callbacks.contexts import action_type, context_type
from tailrace.callbacks.settings import Configured
from tailrace.core.graph import Callback, StepKind
from tailrace.diagnostics import Code
from tailrace.errors import with_article
from tailrace.plan import code
from tailrace.plan.calls import refuse_positional_only, subject_of, unfilled
from tailrace.plan.fit import fits
from tailrace.plan.model import PlannedCallback
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace.plan.signatures import describe, options_of, signature_of
from tailrace.profile import Execution


def plan_callback(
    given: object, kind: StepKind, hook: str, catalogue: Catalogue, execution: Execution
) -> PlannedCallback:
    own = given if isinstance(given, Configured) else Configured(given)
    function = own.function
    if not callable(function):
        raise Problem(
            Code.BAD_CALLBACK,
            f"A callback must be a function, and this is {with_article(type(function))}.",
            "Pass the function itself, or a list of functions, without calling it.",
        )
    context, action = context_type(kind, hook), action_type(kind, hook)
    signature = signature_of(function)
    subject = subject_of(signature)
    if subject is None:
        fault = "takes no context"
    elif not fits(context, subject.type):
        fault = (
            f"takes {subject.name}: {describe(subject.type)}, but is given {with_article(context)}"
        )
    elif extra := unfilled(signature.plain, [subject.name]):
        fault = f"has the parameter {extra[0]!r}, which nothing can fill"
    elif not _may_return(signature.returns, action):
        fault = f"is declared to return {describe(signature.returns)}"
    elif code.is_generator(function):
        fault = "is a generator, so calling it would not run it"
    else:
        refuse_positional_only(function, signature, subject)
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
    example = name if name.isidentifier() else hook
    raise Problem(
        Code.BAD_CALLBACK,
        f"The {hook} callback {name}() {fault}.",
        f"Write it as `def {example}(context: {context.__name__}) -> {returns}`. "
        "Further parameters must be Resource[...] or Param[...].",
        source=code.source_of(function),
        callback=name,
    )


def _may_return(annotation: Any, action: type[Request] | None) -> bool:
    allowed = (Any, object, NoneType, action)
    classes = (get_origin(each) or each for each in options_of(annotation))
    return all(each in allowed or not isinstance(each, type) for each in classes)
