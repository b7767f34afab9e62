"""Plans where rows end up: which loads take rejects, and which other assets could."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from tailrace.assets import bind_sink, bind_source
from tailrace.core.graph import Step
from tailrace.diagnostics import Code, Diagnostic
from tailrace.errors import ConfigurationError
from tailrace.plan.assets import function_asset, unrevealed
from tailrace.plan.blueprint import Draft
from tailrace.plan.data_steps import plan_work
from tailrace.plan.feedback import Feedback
from tailrace.plan.model import PlannedStep, Work, settings_of
from tailrace.plan.problems import Problem
from tailrace.plan.resources import Catalogue
from tailrace.plan.step_options import StepOptions
from tailrace.profile import Profile


def route_rejects(
    drafts: Sequence[Draft], steps: Sequence[PlannedStep], catalogue: Catalogue
) -> list[PlannedStep]:
    """Tell each step which loads take its rejects, and give them its `on_quarantine`."""
    by_id = {planned.id: planned for planned in steps}
    for draft in drafts:
        for port in (feed.port for intake in draft.intakes for feed in intake.feeds):
            if not port.invalid or port.name is None:
                continue
            producer = by_id[port.step]
            assets = producer.step.rejects_to.get(port.name, ())
            assets += (draft.asset,) if draft.asset else ()
            routes = {**producer.step.rejects_to, port.name: assets}
            by_id[port.step] = replace(producer, step=replace(producer.step, rejects_to=routes))
            if draft.kind == "load" and "on_quarantine" in producer.callbacks:
                by_id[draft.id] = _carrying_hook(by_id[draft.id], producer, port.name, catalogue)
    return list(by_id.values())


def _carrying_hook(
    load: PlannedStep, producer: PlannedStep, output: str, catalogue: Catalogue
) -> PlannedStep:
    theirs = producer.callbacks["on_quarantine"]
    carried = tuple(one.with_settings(rejects=(producer.id, output)) for one in theirs)
    callbacks = {
        **load.callbacks,
        "on_quarantine": load.callbacks.get("on_quarantine", ()) + carried,
    }
    tears_down = load.step.tears_down or producer.step.tears_down
    step = replace(load.step, hooks=settings_of(callbacks), tears_down=tears_down)
    resources = catalogue.used_by(load.call, callbacks)
    return replace(load, step=step, callbacks=callbacks, resources=resources)


def clashing_loads(drafts: Sequence[Draft], works: Mapping[str, Work]) -> Iterator[Diagnostic]:
    first_at: dict[str | None, tuple[str, Work]] = {}
    loads = ((it.id, works[it.id]) for it in drafts if it.kind == "load" and works[it.id].location)
    for step_id, work in loads:
        other_id, other = first_at.setdefault(work.location, (step_id, work))
        if other_id != step_id and work.call is None and not (work.shares and other.shares):
            yield Diagnostic(
                code=Code.BAD_ASSET,
                step_id=step_id,
                message=f"Loads {other_id!r} and {step_id!r} both write {work.location}, so one "
                "would undo the other.",
                remedy="Give each its own asset, use write_mode 'append', or pass both outputs to "
                "one load as a list.",
            )


def loads_that_feed_back(steps: Sequence[PlannedStep], profile: Profile) -> Iterator[Diagnostic]:
    return Feedback(
        steps,
        cache(lambda name: bind_source(name, unrevealed(profile.assets[name]))),
        cache(lambda name: bind_sink(name, unrevealed(profile.assets[name]))),
    ).of_loads()


def check_unused_asset(name: str, options: Mapping[str, Any]) -> None:
    """Its options must suit a source or a sink, although this pipeline needs neither."""
    if options.get("plugin") == "function":
        function_asset(name, options, "read" if "read" in options else "write")
        return
    first, second = (
        (bind_sink, bind_source) if "write_mode" in options else (bind_source, bind_sink)
    )
    try:
        second(name, unrevealed(options))
    except ConfigurationError:
        first(name, unrevealed(options))


def plan_quarantine(name: str, profile: Profile, catalogue: Catalogue) -> PlannedStep | None:
    """A write to an asset that no step uses, if a callback could safely send rejects there."""
    try:
        work = plan_work(Draft(id=name, kind="load", asset=name), StepOptions(), profile, catalogue)
    except (Problem, ConfigurationError):  # It can only be read.
        return None
    step = Step(id=name, kind="load", asset=name, location=work.location, appends=work.appends)
    return PlannedStep(step=step, call=work.call, rows=work.rows) if work.idempotent else None
