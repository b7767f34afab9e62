"""Finds `context.name` in a callback where no field and no resource has that name.

An alert is seldom called, so without this its typo would show only on the day that it is needed.
"""

from collections.abc import Iterator

from tailrace.diagnostics import Code, Diagnostic
from tailrace.errors import suggest
from tailrace.plan.code import innermost
from tailrace.plan.model import Plan, PlannedCallback
from tailrace.plan.reach import attributes_taken


def unresolved_uses(plan: Plan) -> Iterator[Diagnostic]:
    # One function may serve several hooks, and take from each context only what that one has.
    uses: dict[int, dict[type, tuple[str | None, PlannedCallback]]] = {}
    for step_id, planned in plan.by_id.items():
        for one in (one for each in planned.callbacks.values() for one in each):
            uses.setdefault(id(one.call.function), {}).setdefault(one.context, (step_id, one))
    for by_context in uses.values():
        step_id, one = next(iter(by_context.values()))
        assert one.call.subject is not None
        taken = attributes_taken(innermost(one.call.function), one.call.subject.name)
        for name in sorted(taken - plan.available.keys()):
            if any(hasattr(context, name) for context in by_context):
                continue
            known = [*one.context.__struct_fields__, *plan.available]
            yield Diagnostic(
                code=Code.BAD_CALLBACK,
                severity="warning",
                message=f"{one.call.name}() uses {one.call.subject.name}.{name}, which is neither "
                f"a field of {one.context.__name__} nor a resource of profile "
                f"{plan.profile.name!r}.",
                remedy=f"If it is a resource, add it to the profile. {suggest(name, known)}",
                step_id=step_id,
                hook=one.hook,
                callback=one.call.name,
                source=one.call.source,
            )
