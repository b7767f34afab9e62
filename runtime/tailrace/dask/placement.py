"""Which steps a worker can take."""

from tailrace.plan.code import innermost
from tailrace.plan.model import Plan, PlannedStep, with_dependencies


def can_travel(plan: Plan, planned: PlannedStep) -> bool:
    call = planned.call
    if planned.rows and planned.rows.engine == "pyspark":  # This process is Spark's driver.
        return False
    if planned.kind == "extract" and call is None:
        return plan.profile.assets[planned.step.asset or ""].get("plugin") != "memory"
    if call is None or planned.kind not in ("node", "extract", "transformation"):
        return False
    if str(getattr(innermost(call.function), "__module__", "")).startswith("tailrace."):
        return False  # Our own steps may read the log.
    # A worker would get a copy of an object that the caller owns, and changes to it would be lost.
    return all(plan.available[name].call for name in resources_of(plan, planned))


def resources_of(plan: Plan, planned: PlannedStep) -> tuple[str, ...]:
    """Those that a step's own function needs, directly or not."""
    asked = planned.call.resources.values() if planned.call else ()
    return with_dependencies(asked, plan.available)
