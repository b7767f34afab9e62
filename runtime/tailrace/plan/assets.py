"""Binds assets: once at planning to check them, and again for each run, with its params."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from tailrace.core.graph import Graph, Quarantine
from tailrace.diagnostics import ValidationReport
from tailrace.errors import ConfigurationError, with_article
from tailrace.options import parse_options
from tailrace.plan.model import Plan
from tailrace.secrets import MASK, Secret, mask, replace_secrets

if TYPE_CHECKING:
    from tailrace.assets import Sink, Source

_PLACEHOLDER = r"\{([^\W\d]\w*)(?::([^{}]*))?\}"


class FunctionAsset(Struct, frozen=True):
    """Any function as a source or a sink. The engine calls it as it would a step's own."""

    plugin: str
    read: Any = None
    write: Any = None
    idempotent: bool = False


class Bound(Struct, frozen=True):
    """The graph of one run, and its assets by name. Functions are in the plan instead."""

    graph: Graph
    sources: Mapping[str, Source]
    sinks: Mapping[str, Sink]


def function_asset(name: str, options: Mapping[str, Any], role: str) -> FunctionAsset | None:
    if options.get("plugin") != "function":
        return None
    asset = parse_options(FunctionAsset, dict(options), f"Asset {name!r}")
    if not callable(getattr(asset, role)):
        raise ConfigurationError(f"Asset {name!r} needs a function as its option {role!r}.")
    return asset


def placeholders(options: Mapping[str, Any]) -> list[str]:
    """The params that an asset takes, in its path or in its query."""
    return [found[1] for found in re.finditer(_PLACEHOLDER, _path(options))] + _unbound(options)


def unrevealed(options: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(replace_secrets(dict(options), lambda secret: MASK))
    return _with_parameters(given, dict.fromkeys(_unbound(given)))


def revealed(name: str, options: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """An asset's options for one run."""
    given = dict(replace_secrets(dict(options), Secret.reveal))
    if re.search(_PLACEHOLDER, _path(given)):
        given["path"] = _fill(name, _path(given), params)
    where = f"The query of asset {name!r}"
    return _with_parameters(given, {it: _param(params, it, where) for it in _unbound(given)})


def bind(plan: Plan, params: Mapping[str, Any], *, again: bool = False) -> Bound:
    """`again` is for the batches of a stream, whose start has looked for loops."""
    if not plan.profile.assets:
        return Bound(plan.graph, {}, {})
    from tailrace.assets import bind_sink, bind_source
    from tailrace.plan.feedback import Feedback

    def options(name: str) -> dict[str, Any]:
        return revealed(name, plan.profile.assets[name], params)

    sources: dict[str, Source] = {}
    sinks: dict[str, Sink] = {}
    steps = []
    for planned in plan.steps:
        step = planned.step
        if step.asset is not None and planned.call is None:
            asset: Source | Sink
            if step.kind == "extract":
                asset = sources[step.asset] = bind_source(step.asset, options(step.asset))
            else:
                asset = sinks[step.asset] = bind_sink(step.asset, options(step.asset))
            step = replace(step, location=mask(asset.location))
        steps.append(step)
    # Planning could not tell where params and secrets lead.
    feedback = Feedback(plan.steps, sources.__getitem__, sinks.__getitem__)
    if not again:
        ValidationReport(plan.id, [*feedback.of_loads()]).raise_for_errors()

    taken = {step.location for step in steps}
    quarantines = {}
    for name, planned in plan.quarantines.items():
        location = planned.step.location or ""
        if planned.call is None:
            try:
                sinks[name] = bind_sink(name, options(name))
            except ConfigurationError:  # It is meant for a run with other params or secrets.
                continue
            if feedback.would_return_rejects(name, sinks[name]):
                continue
            location = mask(sinks[name].location)
        if location not in taken:
            quarantines[name] = Quarantine(location, planned.step.appends)
    return Bound(replace(plan.graph, steps=tuple(steps), quarantines=quarantines), sources, sinks)


def _path(options: Mapping[str, Any]) -> str:
    path = options.get("path")
    return str(os.fspath(path)) if isinstance(path, str | os.PathLike) else ""


def _unbound(options: Mapping[str, Any]) -> list[str]:
    """The `:names` in a query to which its own 'parameters' give no value."""
    query, bound = options.get("query") or options.get("where"), options.get("parameters") or {}
    if options.get("plugin") != "sql" or not isinstance(query, str):
        return []
    from tailrace.assets.sql.source import names_in

    return sorted(names_in(query) - {*bound}) if isinstance(bound, Mapping) else []


def _with_parameters(options: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return (
        options | {"parameters": {**(options.get("parameters") or {}), **more}} if more else options
    )


def how_to_pass(param: str) -> str:
    return f"Pass it in `params`, or with --param {param}=VALUE."


def _param(params: Mapping[str, Any], name: str, where: str) -> Any:
    if name not in params:
        raise ConfigurationError(f"{where} needs the param {name!r}. {how_to_pass(name)}")
    return params[name]


def _formatted(param: object, spec: str) -> str:
    """A param from the command line is text, and a format is meant for the value that it spells."""
    if "%" in spec and isinstance(param, str | int):
        from tailrace.incremental.ranges import moment_in

        param = moment_in(str(param)) or param
    elif isinstance(param, str) and param.isdecimal() and re.fullmatch(r"0\d+|.*d", spec):
        param = int(param)
    return format(param, spec)


def _fill(asset: str, template: str, params: Mapping[str, Any]) -> str:
    def text(found: re.Match[str]) -> str:
        name, where = found[1], f"The path of asset {asset!r}"
        param = _param(params, name, where)
        try:
            value = _formatted(param, found[2] or "")
        except (TypeError, ValueError):
            raise ConfigurationError(
                f"{where} cannot format the param {name!r}, {with_article(type(param))}, as "
                f"{found[0]}. Pass another type, or declare one with Param[...] on a step."
            ) from None
        escapes = not value or ".." in re.split(r"[/\\]", value) or re.search(r"[*?\[]", value)
        if escapes and found.start() > 0:
            raise ConfigurationError(
                f"{where} cannot take {value!r} as the param {name!r}, since it would then point "
                "somewhere else. Give a value that is not empty and has no '..' or wildcard."
            )
        return value

    return re.sub(_PLACEHOLDER, text, template)
