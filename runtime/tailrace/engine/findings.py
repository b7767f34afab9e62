"""A run's diagnostics. They derive from its log, so a replay finds the same."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from shlex import quote
from typing import Any

from tailrace.core import events as e
from tailrace.core.graph import Given
from tailrace.core.phases import BODY_FAILED
from tailrace.core.policy import tally
from tailrace.core.records import ErrorInfo, Reuse
from tailrace.core.state import State, Task
from tailrace.diagnostics import Code, Diagnostic, Severity
from tailrace.engine.arguments import NO_INPUT_GIVEN
from tailrace.engine.assumptions import assumed_input, caveat_on_assuming

_CODE_OF_TYPE = {
    "InvalidData": Code.INVALID_DATA,
    "QualityGateFailed": Code.GATE_FAILED,
    "CallbackFailed": Code.CALLBACK_FAILED,
}
_CODE_OF_CATEGORY = {
    "timeout": Code.STEP_TIMED_OUT,
    "crashed": Code.STEP_CRASHED,
    "contract": Code.BROKEN_CONTRACT,
}
_REMEDIES = {
    Code.INVALID_DATA: "Correct the rows, load `.invalid` into a quarantine, or return an "
    "InvalidDataAction from on_invalid_data.",
    Code.GATE_FAILED: "Correct the data or how it is read, or change the gate.",
    Code.STEP_TIMED_OUT: "Find what it waits for, or allow it longer.",
    Code.STEP_CRASHED: "It may be what ends the process, for example by using up its memory.",
    Code.RESOURCE_FAILED: "Check its options in the profile, and that its service is up.",
    Code.NO_EFFECT: "To do the work again, use another run id.",
}
_OBSTACLES: dict[e.ActionObstacle, str] = {
    "unsafe": "the step is not idempotent",
    "exhausted": "no attempts remain",
    "not_retryable": "the failure is not retryable",
    "vetoed": "another callback asked to fail",
    "callback_failed": "another callback failed",
    "run_stopped": "the run is stopping",
    "crashes": "the step has crashed too often",
    "crashed": "a callback has no say after a crash",
    "no_attempt": "it was not an attempt that failed",
    "unusable_asset": "that is not an asset of the profile's that is free to take rejects. It must "
    "be one that no step writes, and that no extract would read them back from",
    "asset_taken": "other rejects have been written there. Give it write_mode 'append'",
}
_POLICIES: dict[str, tuple[Severity, str]] = {
    "fail-open": ("info", "so the run went on"),
    "warn": ("warning", "so the run went on"),
    "fail-closed": ("error", "so this counts as a failure"),
    "retry-callback": ("error", "and its attempts are used up, so this counts as a failure"),
}


def code_of(error: ErrorInfo) -> Code:
    if error.resource:
        return Code.RESOURCE_FAILED
    return _CODE_OF_TYPE.get(error.type) or _CODE_OF_CATEGORY.get(error.category, Code.STEP_FAILED)


def failed_tasks(state: State) -> list[Task]:
    """Those that failed of themselves, rather than by a step within them."""
    return [
        task
        for task in state.tasks.values()
        if task is not state.root
        and (
            (task.status == "failed" and task.error != BODY_FAILED)
            or task.skip == ("needs_decision", None)
        )
    ]


def too_late_to_rerun(pipeline_id: str, step_id: str) -> Diagnostic:
    return Diagnostic(
        code=Code.NO_EFFECT,
        message="--rerun had no effect, since the run has succeeded.",
        remedy=_REMEDIES[Code.NO_EFFECT],
        severity="warning",
        pipeline_id=pipeline_id,
        step_id=step_id,
    )


def diagnose(state: State, events: Sequence[e.Event]) -> tuple[Diagnostic, ...]:
    """What there is to say about the latest round. Earlier rounds' failures are history."""
    ends = (event.seq for event in events[:-1] if type(event) is e.RunFinished)
    finder = _Finder(state, events)
    found = [each for event in events[max(ends, default=0) :] for each in finder.about(event)]
    return (*finder.about_rows(), *found)


class _Finder:
    def __init__(self, state: State, events: Sequence[e.Event]) -> None:
        self._state, self._events = state, events
        self._last_started: dict[str, e.CallbackStarted] = {}
        self._failures: dict[str, int] = {}
        self._told_unsafe: set[tuple[object, ...]] = set()
        self._errors: dict[tuple[object, ...], ErrorInfo] = {}

    @cached_property
    def _assumed(self) -> list[Task]:
        return [it for it in self._state.tasks.values() if type(it.result) is e.StepAssumedDone]

    def about_rows(self) -> Iterator[Diagnostic]:
        for task in self._state.tasks.values():
            if task.result and task.status == "succeeded":
                for port, rows in task.result.outputs.items():
                    if rows.invalid_count:
                        yield self._at(task.result, Code.INVALID_DATA, tally(rows), "", "info")
                    for gate, finding in rows.failed_gates.items():
                        message = f"Output {port!r} was let past its gate {gate!r}: {finding}"
                        yield self._at(task.result, Code.GATE_FAILED, message, "", "warning")

    def about(self, event: e.Event) -> Iterator[Diagnostic]:
        attempt = (event.step_id, event.item, event.attempt)
        match event:
            case e.AttemptSucceeded(reuse=Reuse() as reuse):
                code = Code.REUSED if reuse.run_id else Code.NOT_REUSED
                yield self._at(event, code, f"It {reuse}.", "", "info")
            case e.AttemptFailed(error=error):
                self._errors[attempt] = error
            case e.RetryValidated() if crash := self._errors.get(attempt):
                if crash.category == "crashed":
                    message = f"{crash.message} The step was run again."
                    yield self._at(event, Code.STEP_CRASHED, message, "", "warning")
            case e.RetryRefused() if attempt in self._errors:
                yield self._failure(event, self._errors.pop(attempt))
                if event.reason == "unsafe" and attempt not in self._told_unsafe:
                    yield self._unsafe(event)
            case e.StepFinished(status="failed") if attempt in self._errors:
                yield self._failure(event, self._errors[attempt])  # Its retry never began.
            case e.StepSkipped(reason="needs_decision"):
                message = "It is not idempotent, and an earlier attempt began but did not succeed."
                yield self._at(event, Code.NEEDS_DECISION, message, self._how_to_decide(event))
            case e.CallbackStarted():
                self._last_started[event.delivery_id] = event
            case e.CallbackFailed():
                yield self._callback_failure(event)
            case e.ActionRejected(reason="unsafe"):
                self._told_unsafe.add(attempt)
                yield self._unsafe(event, callback=event.callback, action=event.action)
            case e.ActionRejected():
                yield self._rejection(event)
            case e.QuarantineFailed(error=error):
                message = f"The rejects could not be written to {event.binding!r}. {error}"
                yield self._at(event, Code.QUARANTINE_FAILED, message, error=error)
            case e.TeardownFinished():
                for error in event.errors:
                    message = f"Closing {error.resource or 'resources'} failed. {_explain(error)}"
                    remedy = "Check that the work done through it was kept."
                    yield self._at(event, Code.TEARDOWN_FAILED, message, remedy, error=error)
            case e.RunResumed():
                for step_id, reason in event.stale.items():
                    message = f"What it had done was not reused, because {reason}."
                    yield self._at(event, Code.STEP_STALE, message, "", "warning", step_id=step_id)
                yield from self._idle_decisions(event)
            case e.RunStopping() if (
                event.reason != "fail_fast" and self._state.status != "succeeded"
            ):
                code = Code.RUN_CANCELLED if event.reason == "cancelled" else Code.RUN_TIMED_OUT
                message = f"The run was stopped, because {event.cause}."
                yield self._at(event, code, message, "Run the same id again to resume it.")

    def _failure(self, event: e.Event, error: ErrorInfo) -> Diagnostic:
        code = code_of(error)
        opening = f"The resource {error.resource!r} failed. " if error.resource else ""
        remedy = _REMEDIES.get(code, "")
        if code is Code.STEP_FAILED:
            remedy = self._source_of_none(self._state.tasks[event.step_id, event.item], error)
        return self._at(event, code, opening + _explain(error), remedy, error=error)

    def _source_of_none(self, task: Task, error: ErrorInfo) -> str:
        if giver := assumed_input(self._state.graph, task, self._assumed):
            return (
                f"It was given None for step {giver!r}, which was assumed done and so has no "
                "value. If that is the cause, have it accept None."
            )
        takes_input = task.step.inputs == (Given(),) and not task.item
        if takes_input and self._state.started.value == "null" and "NoneType" in error.message:
            return NO_INPUT_GIVEN
        return ""

    def _idle_decisions(self, event: e.RunResumed) -> Iterator[Diagnostic]:
        for step_id in dict.fromkeys([*event.rerun, *event.assume_done]):
            starts = (it for it in self._events[: event.seq] if type(it) is e.AttemptStarted)
            begun = [self._state.tasks[step_id, it.item] for it in starts if it.step_id == step_id]
            stands = all(task.result and task.result.seq < event.seq for task in begun)
            remedy = _REMEDIES[Code.NO_EFFECT]
            if begun and stands and step_id in event.rerun:
                message = "--rerun had no effect, since a recorded success is never repeated."
                if any(type(task.result) is e.StepAssumedDone for task in begun):
                    message += " An item that was assumed done cannot be run without the others."
            elif not begun and step_id in event.assume_done:
                message = "--assume-done had no effect, since the step had not begun."
                remedy = "To leave a step out, remove it from the pipeline."
            else:
                continue
            yield self._at(event, Code.NO_EFFECT, message, remedy, "warning", step_id=step_id)

    def _unsafe(self, event: e.Event, **fields: Any) -> Diagnostic:
        message = "It was not tried again: it is not idempotent, so that could repeat its effects."
        remedy = f"If repeating it is safe, declare idempotent=True.\n{self._how_to_decide(event)}"
        return self._at(event, Code.RETRY_UNSAFE, message, remedy, **fields)

    def _how_to_decide(self, event: e.Event) -> str:
        resume, step = f"tailrace resume {quote(event.run_id)}", quote(event.step_id or "")
        return (
            f"Check whether it took effect. If it did, run `{resume} --assume-done {step}`."
            f"{caveat_on_assuming(self._state.graph, event.step_id or '')} "
            f"If it did not, run `{resume} --rerun {step}`."
        )

    def _rejection(self, event: e.ActionRejected) -> Diagnostic:
        asked = f"{event.action} to {event.binding!r}" if event.binding else event.action
        message = f"{event.callback}() asked to {asked}, but {_OBSTACLES[event.reason]}."
        routine = event.reason in ("exhausted", "crashed", "run_stopped")
        return self._at(
            event,
            Code.ACTION_REJECTED,
            message,
            severity="info" if routine else "warning",
            callback=event.callback,
            action=event.action,
        )

    def _callback_failure(self, event: e.CallbackFailed) -> Diagnostic:
        policy = self._last_started[event.delivery_id].policy
        failures = self._failures[event.delivery_id] = self._failures.get(event.delivery_id, 0) + 1
        severity, consequence = _POLICIES[policy]
        if (
            policy == "retry-callback"
            and failures < self._state.graph.callback_retry.maximum_attempts
        ):
            severity, consequence = "warning", "so it was called again"
        timed_out = type(event) is e.CallbackTimedOut
        return self._at(
            event,
            Code.CALLBACK_FAILED,
            f"{event.callback}() failed. {_explain(event.error)}\n"
            f"Its policy is {policy!r}, {consequence}.",
            f"{'Allow it longer' if timed_out else 'Fix it'}, or give it another policy.",
            severity,
            callback=event.callback,
            timed_out=timed_out,
            error=event.error,
        )

    def _at(
        self,
        event: e.Event,
        code: Code,
        message: str,
        remedy: str = "",
        severity: Severity = "error",
        **fields: Any,
    ) -> Diagnostic:
        fields = {"step_id": event.step_id, "item": event.item, "attempt": event.attempt} | fields
        if error := fields.get("error"):
            fields.setdefault("timed_out", error.category == "timeout")
            fields.update(
                failure_category=error.category, resource=error.resource, provider=error.provider
            )
        return Diagnostic(
            code=code,
            message=message,
            remedy=remedy,
            severity=severity,
            pipeline_id=self._state.graph.pipeline.id,
            hook=event.hook,
            backend="airflow" if self._state.started.part else "local-python",
            **fields,
        )


def _explain(error: ErrorInfo) -> str:
    causes = (f"Caused by {cause.type}: {cause.message}" for cause in error.causes)
    return "\n".join(filter(None, (str(error), *causes, error.traceback)))
