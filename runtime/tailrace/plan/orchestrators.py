"""What each orchestrator can promise, and the parts of a plan that ask for more."""

from collections.abc import Iterator

from msgspec import Struct

from tailrace.diagnostics import Code, Diagnostic
from tailrace.plan.model import Plan
from tailrace.plan.step_options import ALL_HOOKS


class Capabilities(Struct, frozen=True, kw_only=True):
    hooks: frozenset[str]  # Those that it calls whenever a run in one process would.
    stops_runs: bool  # Whether a deadline or a failure can cut the other steps short.
    shares_memory: bool  # Whether all steps run in one process.


ORCHESTRATORS = {
    "local-python": Capabilities(hooks=ALL_HOOKS, stops_runs=True, shares_memory=True),
    # When a run is stopped there, no task is left to call `on_cancel`.
    "airflow": Capabilities(hooks=ALL_HOOKS - {"on_cancel"}, stops_runs=False, shares_memory=False),
}


def shortfalls(plan: Plan) -> Iterator[Diagnostic]:
    """Where a plan asks for more than its orchestrator can do."""
    name = plan.profile.orchestrator
    able = ORCHESTRATORS[name]
    if able.hooks != ALL_HOOKS:
        yield from _lost_callbacks(plan, able, name)
    if not able.stops_runs:
        for option in ("fail_fast", "run_timeout_seconds"):
            if getattr(plan.profile.execution, option):
                remedy = "Remove it from the profile's `execution`. Steps can have timeouts."
                yield _unsupported(name, f"cannot keep to `{option}`", remedy)
    if not able.shares_memory:
        yield from _shared_memory(plan, name)


def _lost_callbacks(plan: Plan, able: Capabilities, name: str) -> Iterator[Diagnostic]:
    for step_id, planned in plan.by_id.items():
        lost = (each for hook, each in planned.callbacks.items() if hook not in able.hooks)
        for one in (one for each in lost for one in each):
            mandatory = one.settings.policy in ("fail-closed", "retry-callback")
            remedy = "Remove it, or make it optional with callback(..., policy='warn')."
            yield Diagnostic(
                code=Code.NOT_PORTABLE,
                message=f"The orchestrator {name!r} cannot call {one.hook}, so "
                f"{one.call.name}() would never run.",
                remedy=remedy if mandatory else "",
                severity="error" if mandatory else "warning",
                step_id=step_id,
                hook=one.hook,
                callback=one.call.name,
                source=one.call.source,
                backend=name,
            )


def _shared_memory(plan: Plan, name: str) -> Iterator[Diagnostic]:
    apart = "runs each step in a process of its own"
    regions: dict[str, str] = {}
    for planned in plan.steps:
        step = planned.step
        if step.kind == "load" and plan.profile.assets[step.asset or ""].get("plugin") == "memory":
            fault = f"{apart}, so the rows that {step.id!r} loads into memory would be lost"
            yield _unsupported(name, fault, "Bind its asset to a file or a table.")
        if planned.rows and planned.rows.cursor:
            fault = f"{apart}, so the cursor of {step.id!r} cannot move with the whole run"
            yield _unsupported(name, fault, "Choose each run's rows with a param, such as a date.")
        if planned.region and not step.within:
            first = regions.setdefault(planned.region, step.id)
            if first != step.id:
                fault = f"{apart}, so {first!r} and {step.id!r} cannot share a region"
                yield _unsupported(name, fault, "Make them one step, or remove `region`.")
    routers = [planned.id for planned in plan.steps if "on_invalid_data" in planned.callbacks]
    for asset, spare in plan.quarantines.items() if len(routers) > 1 else ():
        if not spare.step.appends:
            yield Diagnostic(
                code=Code.NOT_PORTABLE,
                message=f"The orchestrator {name!r} {apart}, so it cannot stop the on_invalid_data "
                f"of {routers[0]!r} and {routers[1]!r} from both writing to the asset {asset!r}.",
                remedy="Give that asset write_mode 'append', or take it out of the profile.",
                hook="on_invalid_data",
                backend=name,
            )


def _unsupported(name: str, fault: str, remedy: str) -> Diagnostic:
    message = f"The orchestrator {name!r} {fault}."
    return Diagnostic(code=Code.UNSUPPORTED, message=message, remedy=remedy, backend=name)
