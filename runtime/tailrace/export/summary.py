"""A run in a few lines of plain text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tailrace.core.state import State, Task
from tailrace.diagnostics import Code, label
from tailrace.engine.result import RunResult

MOST_STEPS = 40
MOST_DIAGNOSTICS = 10


def summarize(result: RunResult[Any]) -> str:
    heading = f"{result.pipeline_id}: run {result.run_id} {result.status}"
    if result.state is None:
        return f"{heading}, and has been pruned."
    seconds = (result.events[-1].at - result.events[0].at).total_seconds()
    lines = [f"{heading} after {seconds:.2f} s", "", *_steps(result, result.state)]
    # The rejects of a step that succeeded are in its own lines.
    notable = [
        each
        for each in result.diagnostics
        if (each.code, each.severity) != (Code.INVALID_DATA, "info")
    ]
    notable.sort(key=lambda each: each.severity != "error")
    for diagnostic in notable[:MOST_DIAGNOSTICS]:
        lines += ("", str(diagnostic))
    if len(notable) > MOST_DIAGNOSTICS:
        lines += ("", f"And {len(notable) - MOST_DIAGNOSTICS:,} more.")
    return "\n".join(lines)


def _steps(result: RunResult[Any], state: State) -> Iterator[str]:
    tasks = [task for task in state.tasks.values() if task is not state.root]
    tasks.sort(key=lambda task: task.rank)
    shown = tasks if len(tasks) <= MOST_STEPS else [t for t in tasks if t.status == "failed"]
    shown = shown[:MOST_STEPS]
    width = max((len(label(task.step.id, task.item)) for task in shown), default=0)
    for task in shown:
        lead = f"  {label(task.step.id, task.item):<{width}}  {task.status or task.phase:<9}  "
        for detail in [*_details(result, task)] or [""]:
            yield (lead + detail).rstrip()
            lead = " " * len(lead)
    if len(shown) < len(tasks):
        counts = Counter(task.status or "unfinished" for task in tasks)
        yield f"  {len(tasks):,} steps: " + ", ".join(f"{n:,} {it}" for it, n in counts.items())


def _details(result: RunResult[Any], task: Task) -> Iterator[str]:
    outputs = result.rows.get(task.step.id, {})
    for name, rows in outputs.items():
        port = f"{name}: " if len(outputs) > 1 else ""
        yield f"{port}{rows.valid_count:,} valid, {rows.invalid_count:,} rejected"
        yield from (f"  {count:,} {code}" for code, count in rows.reasons.items())
    if task.result and task.result.written is not None:
        written = task.result.written
        yield f"{written:,} row{'s' * (written != 1)} to {task.step.location}"
    if task.skip and task.status == "skipped":
        reason, cause = task.skip
        yield reason.replace("_", " ") + (f" ({cause})" if cause else "")
    if task.attempt > 1:
        yield f"{task.attempt} attempts"
