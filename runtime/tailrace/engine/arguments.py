"""Checks what a caller says about one run, and puts it in the form that is recorded."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec

from tailrace.core.graph import Half
from tailrace.engine import values
from tailrace.errors import ConfigurationError, suggest, with_article
from tailrace.plan.fit import fits
from tailrace.plan.model import Plan
from tailrace.plan.signatures import Parameter, describe

LONGEST_RUN_ID = 250
NO_INPUT_GIVEN = "The run was given no input. Pass one to `run(...)`, or with --input JSON."


def checked_id(run_id: object) -> str | None:
    if run_id is None:
        return None
    if isinstance(run_id, str) and run_id.isprintable() and 0 < len(run_id) <= LONGEST_RUN_ID:
        return run_id
    raise ConfigurationError(
        f"A run id is one line of text, of 1 to {LONGEST_RUN_ID} characters, and this is "
        f"{run_id!r:.80}."
    )


def refuse_missing_input(plan: Plan) -> None:
    """A flow that is given no input gets None, which its first steps must be able to take."""
    for planned in plan.steps:
        step, subject = planned.step, planned.call and planned.call.subject
        if step.needs or step.within or not step.inputs:
            continue
        if type(step.inputs[0]) is Half:
            wanted = "half of a pair"
        elif step.kind == "each":
            wanted = "a list"
        elif subject and subject.default is not None and not fits(NoneType, subject.type):
            wanted = with_article(describe(subject.type))
        else:
            continue
        raise ConfigurationError(f"Step {step.id!r} takes {wanted}. {NO_INPUT_GIVEN}")


def step_ids(plan: Plan, given: Iterable[str] | None, option: str) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given or ())
    for step_id in names:
        if step_id not in plan.graph.by_id:
            raise ConfigurationError(
                f"`{option}` names a step {step_id!r}, which {plan.id} does not have. "
                f"{suggest(step_id, plan.graph.by_id)}"
            )
        if option == "assume_done" and plan.by_id[step_id].kind not in ("node", "load"):
            raise ConfigurationError(
                f"Step {step_id!r} cannot be assumed done, since later steps need what it gives. "
                "Use `rerun`."
            )
    return names


def refuse_unknown_params(plan: Plan, names: Iterable[str]) -> None:
    for name in names - plan.params.keys():
        raise ConfigurationError(f"{plan.id} has no param {name!r}. {suggest(name, plan.params)}")


def stored_params(plan: Plan, given: Mapping[str, Any] | None) -> dict[str, str] | None:
    if not given:
        return None
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"`params` is a dict by name, not {with_article(type(given))}.")
    refuse_unknown_params(plan, given)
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
            f"The param {param.name!r} must be {with_article(describe(param.type))}: {error}."
        ) from None
    if param.check:
        param.check(value)
    return values.store(value, refuse_frame, f"The param {param.name!r}")
