"""Checks a blueprint against a profile, and freezes it into a plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from tailrace.core.graph import Graph, Retry, Step, StepKind
from tailrace.core.hooks import HOOKS
from tailrace.core.records import Origin
from tailrace.diagnostics import Code, Diagnostic, ValidationReport
from tailrace.errors import ConfigurationError, suggest
from tailrace.garbage import collected_afterwards
from tailrace.plan import calls
from tailrace.plan.assets import placeholders
from tailrace.plan.blueprint import Blueprint, Draft, Target
from tailrace.plan.code import digest
from tailrace.plan.model import Call, Plan, PlannedCallback, PlannedStep, Work
from tailrace.plan.orchestrators import shortfalls
from tailrace.plan.origin import origin_of
from tailrace.plan.problems import Problem, Problems
from tailrace.plan.resources import Catalogue
from tailrace.plan.signatures import Parameter, describe
from tailrace.plan.step_options import ALL_HOOKS, StepOptions, listed, parse_step_options
from tailrace.profile import AsyncLibrary, Execution, Profile

DEFAULT_CONCURRENCY = 64
_ASYNC_LIBRARY_OF: dict[str, AsyncLibrary] = {
    **dict.fromkeys(("asyncio", "aiohttp", "aiosqlite", "asyncpg", "aiokafka"), "asyncio"),
    "trio": "trio",
}

Callbacks = dict[str, tuple[PlannedCallback, ...]]


def validate(target: Target, profile: Profile | None, *, imports: bool = False) -> ValidationReport:
    """Without a profile, assets and resources go unchecked. `imports` concerns only specs."""
    blueprint = target.blueprint()
    if blueprint.validate:
        return blueprint.validate(profile, imports=imports)
    planner = _Planner(blueprint, profile)
    if profile is None or not planner.report.valid:
        return planner.report
    return ValidationReport(blueprint.id, planner.plan(profile, Origin()).diagnostics)


@collected_afterwards()
def make_plan(target: Target, profile: Profile) -> Plan:
    blueprint = target.blueprint()
    if blueprint.resolve:
        blueprint = blueprint.resolve(profile)
    origin = origin_of(target, blueprint, profile)
    limits = blueprint.execution.items()
    if unset := {key: value for key, value in limits if getattr(profile.execution, key) is None}:
        profile = profile.replace(execution=unset)
    planner = _Planner(blueprint, profile)
    planner.report.raise_for_errors()
    plan = planner.plan(profile, origin)
    ValidationReport(plan.id, plan.diagnostics).raise_for_errors()
    return plan


class _Planner:
    def __init__(self, blueprint: Blueprint, profile: Profile | None) -> None:
        self.blueprint = blueprint
        self.profile = profile
        self.execution = profile.execution if profile else Execution()
        self.problems = Problems(blueprint.id)
        self.catalogue = (
            Catalogue(profile.resources, profile.name) if profile else Catalogue(None, "")
        )
        self.calls: dict[Call, None] = {}
        self.works: dict[str, Work] = {}
        # A node can stand in a flow many times, and is looked at once.
        self._planned: dict[object, tuple[StepOptions, Work, Callbacks]] = {}

        for problem in blueprint.problems:
            self.problems.add(problem)
        for name in self.catalogue.names:
            with self.problems.noted(Code.BAD_RESOURCE, resource=name):
                self.catalogue.binding(name)
        self.defaults = self._step_defaults()
        self.steps = self._route_rejects([self._step(draft) for draft in blueprint.drafts])
        self._review_cursors()
        self._place_beside_spark()
        self.pipeline = self._pipeline()
        self.quarantines = self._spare_assets() if profile and profile.assets else {}
        self.params = self._params()
        self.library = self.execution.async_library or self._infer_async_library()
        self.report = ValidationReport(blueprint.id, list(self.problems))

    def plan(self, profile: Profile, origin: Origin) -> Plan:
        execution, bindings = self.execution, self.catalogue.bindings
        widest = max((planned.step.limit for planned in self.steps), default=1)
        graph = Graph(
            pipeline=self.pipeline.step,
            steps=tuple(planned.step for planned in self.steps),
            version=self.blueprint.version,
            max_concurrency=execution.max_concurrency or max(DEFAULT_CONCURRENCY, widest),
            fail_fast=execution.fail_fast,
            maximum_crashes=execution.maximum_crashes,
            callback_retry=Retry(
                maximum_attempts=execution.callback_maximum_attempts,
                delay_seconds=execution.callback_retry_delay_seconds,
                backoff=execution.retry_backoff,
                max_delay_seconds=execution.retry_max_delay_seconds,
                jitter=execution.retry_jitter,
            ),
        )
        plan = Plan(
            graph=graph,
            pipeline=self.pipeline,
            steps=tuple(self.steps),
            profile=profile,
            resources={name: bindings[name] for name in self._needed_resources()},
            available=bindings,
            params=self.params,
            quarantines=self.quarantines,
            async_library=self.library,
            diagnostics=self.report.diagnostics,
            origin=origin,
        )
        for shortfall in shortfalls(plan):
            self.problems.add(shortfall)
        return replace(plan, diagnostics=tuple(self.problems))

    def _step_defaults(self) -> dict[str, Any]:
        own = HOOKS["pipeline"].names
        for hook in self.blueprint.callbacks.keys() - ALL_HOOKS:
            message = f"`callbacks` names a hook {hook!r}, which there is not."
            self.problems.add(
                Problem(Code.BAD_CALLBACK, message, suggest(hook, ALL_HOOKS)).diagnostic
            )
        return {hook: given for hook, given in self.blueprint.callbacks.items() if hook not in own}

    def _pipeline(self) -> PlannedStep:
        blueprint = self.blueprint
        callbacks = self._callbacks(blueprint.callbacks, "pipeline", None)
        step = Step(
            id=blueprint.id,
            kind="pipeline",
            hooks=_settings(callbacks),
            results=(blueprint.result,) if blueprint.result else (),
            tears_down=any(binding.call for binding in self.catalogue.bindings.values()),
        )
        return PlannedStep(step=step, callbacks=callbacks, resources=self._uses(None, callbacks))

    def _step(self, draft: Draft) -> PlannedStep:
        key = (draft.kind, id(draft.function), id(draft.options)) if draft.function else draft.id
        if key not in self._planned:
            self._planned[key] = self._inspect(draft)
        options, work, callbacks = self._planned[key]
        self.works[draft.id] = work
        call, execution = work.call, self.execution
        uses = self._uses(call, callbacks)
        # A callback can ask its context for any resource.
        reachable = self.catalogue.bindings.keys() if callbacks else uses
        scopes = {self.catalogue.bindings[name].scope for name in reachable}
        # Any step may cause the last of a region to be skipped, and must then close it.
        has_regions = any(it.scope == "region" for it in self.catalogue.bindings.values())
        step = Step(
            id=draft.id,
            kind=draft.kind,
            name=draft.name,
            fingerprint=digest(
                work.fingerprint or draft.fingerprint,
                call and call.reach.fingerprint,
                (draft.inputs, draft.guard, draft.results),
            ),
            needs=draft.needs,
            inputs=draft.inputs,
            within=draft.within,
            guard=draft.guard,
            trigger=draft.trigger,
            steers=draft.steers,
            hooks=_settings(callbacks),
            retry=draft.retry or options.retry(execution),
            idempotent=work.idempotent if options.idempotent is None else options.idempotent,
            timeout_seconds=options.timeout(execution),
            tears_down=has_regions or "step" in scopes,
            results=draft.results,
            limit=draft.limit,
            asset=draft.asset,
            location=work.location,
            appends=work.appends,
        )
        return PlannedStep(
            step=step,
            source=draft.source,
            call=call,
            rows=work.rows,
            callbacks=callbacks,
            resources=uses,
            region=options.region,
            reuse=options.reuse,
        )

    def _inspect(self, draft: Draft) -> tuple[StepOptions, Work, Callbacks]:
        options, work = StepOptions(), Work()
        place = {"step_id": draft.id, "source": draft.source}
        with self.problems.noted(Code.BAD_OPTION, **place):
            options = parse_step_options(draft.options, draft.kind, f"Step {draft.id!r}")
        with self.problems.noted(Code.BAD_ASSET, **place):
            work = self._work(draft, options)
        if work.caveat:
            caveat = Problem(Code.WEAK_PUBLISH, work.caveat, severity="info")
            self.problems.add(caveat.diagnostic, **place)
        hooks = {**self.defaults, **draft.options}
        callbacks = self._callbacks(hooks, draft.kind, draft.id)
        if draft.tells_last_failure_only and "on_failure" in callbacks:
            callbacks["on_failure"] = _with_settings(callbacks["on_failure"], last_only=True)
        return options, work, callbacks

    def _work(self, draft: Draft, options: StepOptions) -> Work:
        if draft.function:
            work = Work(call=calls.plan_function(draft.function, self.catalogue, "one value"))
        elif draft.kind == "each":
            work = Work()
        else:
            from tailrace.plan import data_steps

            work = data_steps.plan_work(draft, options, self.profile, self.catalogue)
        if work.call:
            self.calls[work.call] = None
        return work

    def _callbacks(self, hooks: Mapping[str, Any], kind: StepKind, step: str | None) -> Callbacks:
        planned: Callbacks = {}
        for hook in HOOKS[kind].names:
            for given in listed(hooks.get(hook)):
                from tailrace.plan.callbacks import plan_callback

                with self.problems.noted(Code.BAD_CALLBACK, step_id=step, hook=hook):
                    one = plan_callback(given, kind, hook, self.catalogue, self.execution)
                    planned[hook] = (*planned.get(hook, ()), one)
                    self.calls[one.call] = None
        return planned

    def _uses(self, call: Call | None, callbacks: Callbacks) -> tuple[str, ...]:
        names = [*call.resources.values()] if call else []
        for planned in (one for each in callbacks.values() for one in each):
            names += (*planned.call.resources.values(), *planned.mentioned)
        return self.catalogue.closure(names) if names else ()

    def _needed_resources(self) -> Iterable[str]:
        users = (*self.steps, self.pipeline)
        return dict.fromkeys(name for planned in users for name in planned.resources)

    def _route_rejects(self, steps: list[PlannedStep]) -> list[PlannedStep]:
        """Tell each step which loads take its rejects, and give them its `on_quarantine`."""
        loads = [draft for draft in self.blueprint.drafts if draft.kind == "load"]
        if not any(draft.intakes for draft in self.blueprint.drafts):
            return steps
        by_id = {planned.id: planned for planned in steps}
        for draft in self.blueprint.drafts:
            for port in (feed.port for intake in draft.intakes for feed in intake.feeds):
                if not port.invalid or port.name is None:
                    continue
                producer, taker = by_id[port.step], by_id[draft.id]
                assets = producer.step.rejects_to.get(port.name, ())
                assets += (draft.asset,) if draft.asset else ()
                routes = {**producer.step.rejects_to, port.name: assets}
                by_id[port.step] = replace(producer, step=replace(producer.step, rejects_to=routes))
                if draft.kind == "load":
                    by_id[draft.id] = self._carry_quarantine_hook(producer, port.name, taker)
        if loads and self.profile:
            from tailrace.plan import data_steps

            written = ((draft.id, self.works[draft.id]) for draft in loads)
            for clash in data_steps.clashing_loads(each for each in written if each[1].location):
                self.problems.add(clash)
        return list(by_id.values())

    def _carry_quarantine_hook(
        self, producer: PlannedStep, output: str, load: PlannedStep
    ) -> PlannedStep:
        theirs = producer.callbacks.get("on_quarantine", ())
        if not theirs:
            return load
        carried = _with_settings(theirs, rejects=(producer.id, output))
        ours = load.callbacks.get("on_quarantine", ())
        callbacks = {**load.callbacks, "on_quarantine": ours + carried}
        tears_down = load.step.tears_down or producer.step.tears_down
        step = replace(load.step, hooks=_settings(callbacks), tears_down=tears_down)
        return replace(
            load, step=step, callbacks=callbacks, resources=self._uses(load.call, callbacks)
        )

    def _review_cursors(self) -> None:
        if any(planned.rows and planned.rows.cursor for planned in self.steps):
            from tailrace.incremental.planning import review

            for finding in review(self.steps, self.works):
                self.problems.add(finding)

    def _place_beside_spark(self) -> None:
        if self.profile and any(it.rows and it.rows.engine == "pyspark" for it in self.steps):
            from tailrace.spark.planning import place

            self.steps = place(self.steps, self.profile)

    def _spare_assets(self) -> dict[str, PlannedStep]:
        """Check the assets that no step uses, and plan a write to each that could take rejects."""
        from tailrace.plan import data_steps

        assert self.profile is not None
        used = {draft.asset for draft in self.blueprint.drafts}
        may_redirect = any("on_invalid_data" in planned.callbacks for planned in self.steps)
        spare = {}
        for name, options in self.profile.assets.items():
            if name in used:
                continue
            with self.problems.noted(Code.BAD_ASSET):
                data_steps.check_unused_asset(name, options)
            if may_redirect:
                try:
                    work = self._work(Draft(id=name, kind="load", asset=name), StepOptions())
                except (Problem, ConfigurationError):  # It can only be read.
                    continue
                if work.idempotent:
                    step = Step(
                        id=name,
                        kind="load",
                        asset=name,
                        location=work.location,
                        appends=work.appends,
                    )
                    spare[name] = PlannedStep(step=step, call=work.call, rows=work.rows)
        return spare

    def _params(self) -> dict[str, Parameter]:
        params = {param.name: param for param in self.blueprint.params}
        for call in self.calls:
            for param in call.params:
                first = params.setdefault(param.name, param)
                if first.type != param.type:
                    message = (
                        f"The param {param.name!r} is declared both as {describe(first.type)} and, "
                        f"in {call.name}(), as {describe(param.type)}."
                    )
                    problem = Problem(Code.MISMATCH, message, "Give it one type.")
                    self.problems.add(problem.diagnostic, source=call.source)
                elif param.required:
                    params[param.name] = param
        assets = self.profile.assets if self.profile else {}
        for name in (*(planned.step.asset for planned in self.steps), *self.quarantines):
            for param_name in placeholders(assets.get(name, {})) if name else ():
                params.setdefault(param_name, Parameter(name=param_name, default=None))
        return params

    def _infer_async_library(self) -> AsyncLibrary | None:
        providers = (self.catalogue.bindings[name].call for name in self._needed_resources())
        evidence: dict[AsyncLibrary, Call] = {}
        for call in (*self.calls, *providers):
            if call and call.is_async:
                for package in call.reach.packages & _ASYNC_LIBRARY_OF.keys():
                    evidence.setdefault(_ASYNC_LIBRARY_OF[package], call)
        if len(evidence) < 2:
            return next(iter(evidence), None)
        self.problems.add(
            Diagnostic(
                code=Code.MIXED_ASYNC,
                message=f"{evidence['asyncio'].name}() refers to asyncio and "
                f"{evidence['trio'].name}() to trio, but a run's coroutines share one event loop.",
                remedy="Write them for one library or for anyio. If one of them only mentions "
                'the other library, set execution={"async_library": ...} in the profile.',
                source=evidence["trio"].source,
            )
        )
        return None


def _with_settings(
    callbacks: Iterable[PlannedCallback], **changes: Any
) -> tuple[PlannedCallback, ...]:
    return tuple(replace(one, settings=replace(one.settings, **changes)) for one in callbacks)


def _settings(callbacks: Callbacks) -> dict[str, Any]:
    return {hook: tuple(one.settings for one in each) for hook, each in callbacks.items()}
