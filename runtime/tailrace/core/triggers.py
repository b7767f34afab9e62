"""Airflow's trigger rules: whether a step runs, given how those before it ended."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from tailrace.core.events import SkipReason
from tailrace.core.graph import Trigger
from tailrace.core.state import Task


class _Ends(Struct, frozen=True):
    succeeded: int
    skipped: int
    failed: int  # Those that an upstream failure stopped count too.


class _Rule(Struct, frozen=True):
    is_met: Callable[[_Ends], object]
    passes_failure_on: bool = False  # Otherwise, if it is not met, the step is merely skipped.


_RULES: dict[Trigger, _Rule] = {
    "all_success": _Rule(lambda ends: not ends.failed and not ends.skipped, True),
    "all_failed": _Rule(lambda ends: not ends.succeeded and not ends.skipped),
    "all_skipped": _Rule(lambda ends: not ends.succeeded and not ends.failed),
    "all_done": _Rule(lambda ends: True),
    "one_success": _Rule(lambda ends: ends.succeeded, True),
    "one_failed": _Rule(lambda ends: ends.failed),
    "none_failed": _Rule(lambda ends: not ends.failed, True),
    "none_failed_min_one_success": _Rule(lambda ends: ends.succeeded and not ends.failed, True),
    "none_skipped": _Rule(lambda ends: not ends.skipped),
}


def reason_to_skip(
    step_id: str, trigger: Trigger, upstream: Sequence[Task]
) -> tuple[SkipReason, str | None] | None:
    if not upstream:
        return None
    for task in upstream:
        if step_id in task.passed_over:
            return "branch_not_taken", task.step_id
    failed = [task for task in upstream if not task.fine]
    skipped = [task for task in upstream if task.fine and task.status == "skipped"]
    rule = _RULES[trigger]
    if rule.is_met(_Ends(len(upstream) - len(failed) - len(skipped), len(skipped), len(failed))):
        return None
    if failed and rule.passes_failure_on:
        return "upstream_failed", _cause(failed[0])
    return "branch_not_taken", _cause((skipped or upstream)[0])


def _cause(task: Task) -> str | None:
    return (task.skip and task.skip[1]) or task.step_id
