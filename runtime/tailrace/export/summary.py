"""A run in plain text: what failed, why, which rows, and which callbacks ran."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tailrace.core import events as e
from tailrace.core.state import State, Task
from tailrace.diagnostics import Code, label
from tailrace.engine.news import news_of, spec_skip
from tailrace.engine.observers import trace_id_of
from tailrace.engine.result import RunResult
from tailrace.export.frame import timed
from tailrace.export.standing import homes_of_rejects, inherited, openings, status_of
from tailrace.wording import columns, counted, duration

MOST_STEPS = 40
MOST_HISTORY = 40
MOST_DIAGNOSTICS = 10


def summarize(result: RunResult[Any], status: str | None = None, *, in_full: bool = False) -> str:
    """`status` is the log's, which alone knows whether an unfinished run still has an owner."""
    status, state = status or result.status, result.state
    heading = f"{result.pipeline_id}: run {result.run_id} {status}"
    if state is None:
        return f"{heading}, and has been pruned."
    if status != "running":
        seconds = (result.events[-1].at - result.events[0].at).total_seconds()
        heading += f" after {duration(seconds)}"
    sections = [
        [heading, *(_circumstances(result, state) if in_full else ())],
        [*_steps(result, state, status, in_full)],
        [*_history(result, state)] if in_full else [],
        *([text] for text in _diagnostics(result)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def outline(result: RunResult[Any], status: str | None = None) -> dict[str, object]:
    """The same for a program."""
    status, state = status or result.status, result.state
    run = {"run_id": result.run_id, "pipeline_id": result.pipeline_id, "status": status}
    if state is None:
        return {**run, "pruned": True}
    steps = [
        {
            "step_id": task.step_id,
            "item": task.item,
            "status": status_of(task, status),
            "attempts": task.attempt,
            "written": task.result and task.result.written,
            "outputs": {
                port: {"valid": it.valid_count, "rejected": it.invalid_count, "reasons": it.reasons}
                for port, it in result.rows.get(task.step.id, {}).items()
            },
        }
        for task in _tasks(state)
    ]
    callbacks = [
        {
            **{name: getattr(event, name) for name in ("step_id", "item", "hook", "callback")},
            "event_id": event.delivery_id,
            "action": getattr(event, "action", None),
            "error": getattr(event, "error", None),
        }
        for event in result.events
        if isinstance(event, e.CallbackCompleted | e.CallbackFailed)
    ]
    return {
        **run,
        "pruned": False,
        "started_at": state.started.at,
        "finished_at": result.events[-1].at if state.status else None,
        "resumes": state.resumes,
        "trace_ids": _trace_ids(result),
        "steps": steps,
        "callbacks": callbacks,
        "diagnostics": result.diagnostics,
    }


def _circumstances(result: RunResult[Any], state: State) -> Iterator[str]:
    started = state.started
    resumes = f", resumed {counted(state.resumes, 'time')}" if state.resumes else ""
    facts = [
        ("started", f"{started.at:%Y-%m-%d %H:%M:%S} UTC{resumes}"),
        ("code", started.origin.target and f"{started.origin.target}, in {started.origin.folder}"),
        ("profile", started.profile),
        ("trace", ", ".join(_trace_ids(result))),
    ]
    return columns([(name, fact) for name, fact in facts if fact], indent="  ")


def _trace_ids(result: RunResult[Any]) -> list[str]:
    return [*dict.fromkeys(filter(None, map(trace_id_of, openings(result.events))))]


def _tasks(state: State) -> list[Task]:
    tasks = (task for task in state.tasks.values() if task is not state.root)
    return sorted(tasks, key=lambda task: task.rank)


def _steps(result: RunResult[Any], state: State, status: str, in_full: bool) -> Iterator[str]:
    shown = tasks = _tasks(state)
    if len(tasks) > MOST_STEPS:
        unremarkable = ("succeeded", "skipped", "pending")
        shown = [task for task in tasks if status_of(task, status) not in unremarkable]
        shown = sorted(shown, key=lambda task: task.status != "failed")[:MOST_STEPS]
    table, elsewhere = [], inherited(result.events)
    for task in shown:
        details = [*_details(result, state, task, in_full)]
        if (task.step_id, task.item) in elsewhere:
            details.append(f"in another part of run {state.whole_id}")
        first, *more = details or [""]
        table.append((label(task.step.id, task.item), status_of(task, status), first))
        table += (("", "", detail) for detail in more)
    yield from columns(table, indent="  ")
    if len(shown) < len(tasks):
        counts = Counter(status_of(task, status) for task in tasks)
        yield f"  {len(tasks):,} steps: " + ", ".join(f"{n:,} {it}" for it, n in counts.items())


def _details(result: RunResult[Any], state: State, task: Task, in_full: bool) -> Iterator[str]:
    outputs = result.rows.get(task.step.id, {})
    for name, rows in outputs.items():
        port = f"{name}: " if len(outputs) > 1 else ""
        yield f"{port}{rows.valid_count:,} valid, {rows.invalid_count:,} rejected"
        for code, count in rows.reasons.items():
            example = in_full and rows.examples.get(code)
            yield f"  {count:,} {code}" + (f", first in {example}" if example else "")
        if rows.invalid_count and in_full:
            homes = ", ".join(homes_of_rejects(state, task.step.id, name))
            yield f"  The rejects are in {homes or f'the checkpoint {rows.invalid.path}'}"
    if task.result and task.result.written is not None:
        yield f"{counted(task.result.written, 'row')} to {task.step.location}"
    if task.skip and task.status == "skipped":
        reason, cause = task.skip
        yield spec_skip(state, task) or reason.replace("_", " ") + (f" ({cause})" if cause else "")
    if task.attempt > 1:
        yield f"{task.attempt} attempts"
    if type(wait := task.command) is e.WaitStarted:
        yield f"goes on at {wait.until:%Y-%m-%d %H:%M:%S} UTC"


def _history(result: RunResult[Any], state: State) -> Iterator[str]:
    """Every callback, and all else that departs from "each step once, and it worked"."""
    table = [
        (
            f"{event.at:%H:%M:%S}",
            label(event.step_id, event.item) if event.step_id else "(run)",
            words + ("" if seconds is None else f" ({duration(seconds)})"),
        )
        for event, seconds in timed(result.events)
        if (words := _in_history(state, event))
    ]
    if table:
        yield "Retries and callbacks:"
    if len(table) > MOST_HISTORY:
        yield f"  {len(table) - MOST_HISTORY:,} earlier ones are left to `tailrace events`."
    yield from columns(table[-MOST_HISTORY:], indent="  ")


def _in_history(state: State, event: e.Event) -> str | None:
    match event:
        case e.CallbackCompleted():
            outcome = f"asked to {event.action}" if event.action else "ran"
            return f"{event.hook} callback {event.callback}() {outcome}"
        case e.AttemptSucceeded() if type(event) is e.AttemptSucceeded:
            return f"attempt {event.attempt} succeeded" if (event.attempt or 0) > 1 else None
        case e.RunStarted() | e.StepFinished() | e.StepSkipped():
            return None
        case e.RunFinished(status="succeeded"):
            return None
    news = news_of(state, event)
    return news.words if news else None


def _diagnostics(result: RunResult[Any]) -> Iterator[str]:
    # The rejects of a step that succeeded are in its own lines.
    notable = [
        each
        for each in result.diagnostics
        if (each.code, each.severity) != (Code.INVALID_DATA, "info")
    ]
    notable.sort(key=lambda each: each.severity != "error")
    yield from map(str, notable[:MOST_DIAGNOSTICS])
    if len(notable) > MOST_DIAGNOSTICS:
        yield f"And {len(notable) - MOST_DIAGNOSTICS:,} more."
