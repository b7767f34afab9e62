"""Checks a blueprint against a profile, and freezes it into a plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from tailrace.core.graph import Graph, Retry, Step, StepKind
from tailrace.core.hooks import HOOKS
from tailrace.core.records import Origin
from tailrace.diagnostics import Code, ValidationReport
from tailrace.errors import suggest
from tailrace.garbage import collected_afterwards
from tailrace.plan import calls
from tailrace.plan.agreement import agreed_async_library, agreed_params
from tailrace.plan.assets import placeholders
from tailrace.plan.blueprint import Blueprint, Draft, Target
from tailrace.plan.code import digest, is_generator
from tailrace.plan.model import (
    Call,
    Callbacks,
    Plan,
    PlannedCallback,
    PlannedStep,
    Work,
    settings_of,
)
from tailrace.plan.orchestrators import shortfalls
from tailrace.plan.origin import origin_of
from tailrace.plan.problems import Problem, Problems
from tailrace.plan.resources import Catalogue
from tailrace.plan.signatures import Parameter
from tailrace.plan.step_options import ALL_HOOKS, StepOptions, listed, parse_step_options
from tailrace.profile import AsyncLibrary, Execution, Profile

DEFAULT_CONCURRENCY = 64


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

        self.problems.extend(blueprint.problems)
        for name in self.catalogue.names:
            with self.problems.noted(Code.BAD_RESOURCE, resource=name):
                self.catalogue.binding(name)
        self.defaults = self._step_defaults()
        self.steps = [self._step(draft) for draft in blueprint.drafts]
        if any(draft.outputs or draft.intakes for draft in blueprint.drafts):
            self._follow_rows()
        self.pipeline = self._pipeline()
        self.quarantines = self._spare_assets(profile) if profile and profile.assets else {}
        self.params = self._params()
        self.library = self.execution.async_library or self._async_library()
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
        if any(planned.callbacks for planned in (*self.steps, self.pipeline)):
            from tailrace.plan.context_uses import unresolved_uses

            self.problems.extend(unresolved_uses(plan))
        self.problems.extend(shortfalls(plan))
        return replace(plan, diagnostics=tuple(self.problems))

    def _step_defaults(self) -> dict[str, Any]:
        own = HOOKS["pipeline"].names
        for hook in self.blueprint.callbacks.keys() - ALL_HOOKS:
            message = f"`callbacks` names a hook {hook!r}, which there is not."
            problem = Problem(Code.BAD_CALLBACK, message, suggest(hook, ALL_HOOKS))
            self.problems.add(problem.diagnostic)
        return {hook: given for hook, given in self.blueprint.callbacks.items() if hook not in own}

    def _pipeline(self) -> PlannedStep:
        blueprint = self.blueprint
        callbacks = self._callbacks(blueprint.callbacks, "pipeline", None)
        step = Step(
            id=blueprint.id,
            kind="pipeline",
            hooks=settings_of(callbacks),
            results=(blueprint.result,) if blueprint.result else (),
            tears_down=any(binding.call for binding in self.catalogue.bindings.values()),
        )
        return PlannedStep(
            step=step, callbacks=callbacks, resources=self.catalogue.used_by(None, callbacks)
        )

    def _step(self, draft: Draft) -> PlannedStep:
        key = (draft.kind, id(draft.function), id(draft.options)) if draft.function else draft.id
        if key not in self._planned:
            self._planned[key] = self._inspect(draft)
        options, work, callbacks = self._planned[key]
        self.works[draft.id] = work
        call, execution = work.call, self.execution
        uses = self.catalogue.used_by(call, callbacks)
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
            hooks=settings_of(callbacks),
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
            patient = tuple(one.with_settings(last_only=True) for one in callbacks["on_failure"])
            callbacks = {**callbacks, "on_failure": patient}
        return options, work, callbacks

    def _work(self, draft: Draft, options: StepOptions) -> Work:
        if draft.kind == "branch" and is_generator(draft.function):
            message = "The test of a branch is a generator, which would always count as true."
            raise Problem(Code.BAD_SIGNATURE, message, "Return its answer.")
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
        planned: dict[str, tuple[PlannedCallback, ...]] = {}
        for hook in HOOKS[kind].names:
            for given in listed(hooks.get(hook)):
                from tailrace.plan.callbacks import plan_callback

                with self.problems.noted(Code.BAD_CALLBACK, step_id=step, hook=hook):
                    one = plan_callback(given, kind, hook, self.catalogue, self.execution)
                    planned[hook] = (*planned.get(hook, ()), one)
                    self.calls[one.call] = None
        return planned

    def _needed_resources(self) -> Iterable[str]:
        users = (*self.steps, self.pipeline)
        return dict.fromkeys(name for planned in users for name in planned.resources)

    def _follow_rows(self) -> None:
        """What can be settled only once every step that handles rows is known."""
        from tailrace.plan import destinations

        drafts = self.blueprint.drafts
        self.steps = destinations.route_rejects(drafts, self.steps, self.catalogue)
        self.problems.extend(destinations.clashing_loads(drafts, self.works))
        if self.profile:
            self.problems.extend(destinations.loads_that_feed_back(self.steps, self.profile))
        rows = [planned.rows for planned in self.steps if planned.rows]
        if self.profile and any(work.cursor for work in rows):
            from tailrace.incremental.planning import review

            self.problems.extend(review(self.steps, self.works, self.profile.assets))
        if self.profile and any(work.engine == "pyspark" for work in rows):
            from tailrace.spark.planning import place

            self.steps = place(self.steps, self.profile)

    def _spare_assets(self, profile: Profile) -> dict[str, PlannedStep]:
        """Check the assets that no step uses, and plan a write to each that could take rejects."""
        from tailrace.plan.destinations import check_unused_asset, plan_quarantine

        used = {draft.asset for draft in self.blueprint.drafts}
        may_redirect = any("on_invalid_data" in planned.callbacks for planned in self.steps)
        spare = {}
        for name in (name for name in profile.assets if name not in used):
            with self.problems.noted(Code.BAD_ASSET):
                check_unused_asset(name, profile.assets[name])
            if may_redirect and (write := plan_quarantine(name, profile, self.catalogue)):
                spare[name] = write
                if write.call:
                    self.calls[write.call] = None
        return spare

    def _params(self) -> dict[str, Parameter]:
        params = agreed_params(self.blueprint.params, self.calls, self.problems)
        assets = self.profile.assets if self.profile else {}
        for name in (*(planned.step.asset for planned in self.steps), *self.quarantines):
            for param_name in placeholders(assets.get(name, {})) if name else ():
                params.setdefault(param_name, Parameter(name=param_name, default=None))
        return params

    def _async_library(self) -> AsyncLibrary | None:
        providers = (self.catalogue.bindings[name].call for name in self._needed_resources())
        return agreed_async_library([*self.calls, *filter(None, providers)], self.problems)
