"""Checks that a plan can be streamed, and derives the plan of its query."""

import logging
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from tailrace.core.graph import Port, Step
from tailrace.core.hooks import QUERY_HOOKS
from tailrace.diagnostics import Code, Diagnostic, ValidationReport
from tailrace.plan.model import Call, Plan, PlannedStep
from tailrace.plan.reach import Reach

STEP = "batches"


def check(plan: Plan) -> None:
    ValidationReport(plan.id, [*_obstacles(plan)]).raise_for_errors()
    for risk in _risks(plan):
        logging.getLogger("tailrace").warning("%s", risk)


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


def _are_rejects_taken(planned: PlannedStep, output: str) -> bool:
    return output in planned.step.rejects_to or "on_invalid_data" in planned.callbacks


def _risks(plan: Plan) -> Iterator[Diagnostic]:
    fed = plan.graph.downstream({planned.id for planned in plan.cursors})
    for planned in plan.steps:
        is_checked = planned.id in fed and planned.kind != "load"
        for output in planned.rows.outputs if planned.rows and is_checked else ():
            if not _are_rejects_taken(planned, output):
                yield Diagnostic(
                    code=Code.NOT_STREAMABLE,
                    severity="warning",
                    message=f"Nothing takes the rejects of {output!r}, so one would stop the "
                    "stream.",
                    remedy=f"Add a Load of {planned.id}.{output}.invalid, or an on_invalid_data "
                    "callback. That also lets a stream that has stopped go on.",
                    step_id=planned.id,
                    source=planned.source,
                )


def _obstacles(plan: Plan) -> Iterator[Diagnostic]:
    if not plan.cursors:
        yield Diagnostic(
            code=Code.NOT_STREAMABLE,
            message="No extract knows which rows are new, so there is nothing to stream.",
            remedy="Give one a `cursor`, or bind it to a kafka or an iterator asset.",
        )
    for planned in plan.cursors:
        if not _are_rejects_taken(planned, "result"):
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
