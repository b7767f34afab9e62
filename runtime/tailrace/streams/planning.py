"""Checks that a plan can be streamed, and derives the plan of its query."""

from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from tailrace.core.graph import Port, Step
from tailrace.core.hooks import QUERY_HOOKS
from tailrace.diagnostics import Code, Diagnostic, ValidationReport
from tailrace.plan.code import Reach
from tailrace.plan.model import Call, Plan, PlannedStep

STEP = "batches"


def check(plan: Plan) -> None:
    ValidationReport(plan.id, [*_obstacles(plan)]).raise_for_errors()


def query_plan(plan: Plan, work: Callable[[], Awaitable[str]]) -> Plan:
    """The query's hooks, around one step. A crash ends a query, and the next start is another."""
    callbacks = {hook: it for hook, it in plan.pipeline.callbacks.items() if hook in QUERY_HOOKS}
    root = replace(
        plan.pipeline.step,
        id=f"{plan.id}.stream",
        hooks={hook: plan.pipeline.step.hooks[hook] for hook in callbacks},
        results=(Port(STEP),),
    )
    step = Step(id=STEP, name=STEP)
    call = Call(function=work, name=STEP, source=None, is_async=True, reach=Reach(None))
    return replace(
        plan,
        graph=replace(plan.graph, pipeline=root, steps=(step,), maximum_crashes=0),
        pipeline=replace(plan.pipeline, step=root, callbacks=callbacks),
        steps=(PlannedStep(step=step, call=call),),
        profile=plan.profile.replace(execution={"run_timeout_seconds": None}),
        quarantines={},
    )


def _obstacles(plan: Plan) -> Iterator[Diagnostic]:
    if not plan.cursors:
        yield Diagnostic(
            code=Code.NOT_STREAMABLE,
            message="No extract knows which rows are new, so there is nothing to stream.",
            remedy="Give one a `cursor`, or bind it to a kafka or an iterator asset.",
        )
    for planned in plan.cursors:
        if "result" not in planned.step.rejects_to and "on_invalid_data" not in planned.callbacks:
            yield Diagnostic(
                code=Code.NOT_STREAMABLE,
                message="Nothing takes its rejects, so one bad row would stop the stream.",
                remedy=f"Add a Load of {planned.id}.invalid, or an on_invalid_data callback.",
                step_id=planned.id,
                source=planned.source,
            )
    for planned in plan.steps:
        asset = plan.profile.assets.get(planned.step.asset or "", {})
        refuses = asset.get("write_mode", "error") == "error"
        if planned.kind == "load" and planned.call is None and refuses:
            yield Diagnostic(
                code=Code.NOT_STREAMABLE,
                message=f"The asset {planned.step.asset!r} would refuse the second batch, since "
                "its write_mode is 'error' (the default).",
                remedy="Set it to 'append' or 'merge'.",
                step_id=planned.id,
                source=planned.source,
            )
