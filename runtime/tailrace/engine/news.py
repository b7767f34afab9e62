"""Which events are worth a person's attention, and what to tell of them. Never a value."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tailrace.core import events as e
from tailrace.core.records import ErrorInfo
from tailrace.core.state import State, Task
from tailrace.wording import counted

Level = Literal["info", "warning", "error"]


class News(NamedTuple):
    level: Level
    words: str  # For a person, after the name of the step.
    fields: dict[str, object]  # The same, for a program.


_LEVEL_OF_STATUS: dict[str, Level] = {
    "succeeded": "info",
    "cancelled": "warning",
    "failed": "error",
}


def news_of(state: State, event: e.Event) -> News | None:
    """An item of an `each` makes news only if something goes wrong with it."""
    is_skip = type(event) is e.StepSkipped and not event.item
    if is_skip and (why := spec_skip(state, state.tasks[event.step_id, ()])):
        return News("info", f"skipped: {why}", {"reason": why})
    tell = _TELLERS.get(type(event))
    news = tell(event) if tell else None
    return None if news and event.item and news.level == "info" else news


def spec_skip(state: State, task: Task) -> str | None:
    """Why a spec's task was skipped, where the log says "branch not taken" but no branch chose."""
    if not (task.step.steers and task.status == "skipped" and task.fine and task.skip):
        return None
    if (cause_id := task.skip[1]) is None:
        return "it skipped itself"
    cause = state.tasks.get((cause_id, ()))
    passed_over = cause.passed_over if cause else ()
    if task.step_id in passed_over:
        return None
    if task.step.trigger != "all_success":
        return f"{task.step.trigger} is not met"
    if passed_over:
        return f"{cause_id} skipped itself" if cause_id in passed_over else None
    skipped = (need for need in task.step.needs if state.tasks[need, ()].status == "skipped")
    return f"{next(skipped, cause_id)} was skipped"


def _failure(level: Level, words: str, error: ErrorInfo, **fields: object) -> News:
    fields |= {"error_type": error.type, "error": error.message, "category": error.category}
    first_line = str(error).partition("\n")[0]
    return News(level, f"{words}: {first_line}", fields)


def _rows(event: e.AttemptSucceeded) -> News | None:
    if event.reuse and (event.reuse.run_id or not event.outputs):
        return News("info", str(event.reuse), {"reused": event.reuse.run_id})
    if event.written is not None:
        return News("info", f"wrote {counted(event.written, 'row')}", {"written": event.written})
    if not event.outputs:
        return None
    valid = sum(rows.valid_count for rows in event.outputs.values())
    rejected = sum(rows.invalid_count for rows in event.outputs.values())
    words = f"{valid:,} valid, {rejected:,} rejected"
    return News("warning" if rejected else "info", words, {"valid": valid, "rejected": rejected})


def _skipped(event: e.StepSkipped) -> News:
    cause = f" ({event.cause})" if event.cause else ""
    return News(
        "info" if event.item or event.reason == "branch_not_taken" else "warning",
        f"skipped: {event.reason.replace('_', ' ')}{cause}",
        {"reason": event.reason, "cause": event.cause},
    )


def _finished(event: e.StepFinished | e.RunFinished) -> News:
    return News(_LEVEL_OF_STATUS[event.status], event.status, {"status": event.status})


def _callback_failed(event: e.CallbackFailed) -> News:
    words = f"{event.hook} callback {event.callback}() failed"
    return _failure("warning", words, event.error, callback=event.callback)


def _refused(event: e.ActionRejected) -> News:
    return News(
        "warning",
        f"{event.callback}() asked to {event.action}, which was refused: {event.reason}",
        {"callback": event.callback, "action": event.action, "reason": event.reason},
    )


_TELLERS: dict[type[e.Event], Callable[[Any], News | None]] = {
    e.RunStarted: lambda _: News("info", "started", {}),
    e.RunResumed: lambda it: News("info", "resumed", {"stale": list(it.stale)}),
    e.RunStopping: lambda it: News(
        "warning", f"stopping, because {it.cause}", {"reason": it.reason, "cause": it.cause}
    ),
    e.RunFinished: _finished,
    e.AttemptSucceeded: _rows,
    e.AttemptFailed: lambda it: _failure("warning", f"attempt {it.attempt} failed", it.error),
    e.OutputRefused: lambda it: _failure("warning", "its output was refused", it.error),
    e.RetryValidated: lambda it: News(
        "info", f"next attempt in {it.delay_seconds:.4g} s", {"delay_seconds": it.delay_seconds}
    ),
    e.StepAssumedDone: lambda _: News("warning", "assumed done", {}),
    e.StepSkipped: _skipped,
    e.StepFinished: _finished,
    e.QuarantinePublished: lambda it: News(
        "info", f"rejects written to {it.binding}", {"binding": it.binding}
    ),
    e.QuarantineFailed: lambda it: _failure(
        "error", f"rejects not written to {it.binding}", it.error, binding=it.binding
    ),
    e.TeardownFinished: lambda it: (
        _failure("error", "a resource failed to close", it.errors[0]) if it.errors else None
    ),
    e.CallbackFailed: _callback_failed,
    e.CallbackTimedOut: _callback_failed,
    e.ActionRejected: _refused,
}
