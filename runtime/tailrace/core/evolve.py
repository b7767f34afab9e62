"""`evolve`: folds one event into the state, in place."""

from collections.abc import Callable
from typing import Any

from tailrace.core import events as e
from tailrace.core import schedule
from tailrace.core.hooks import HOOKS
from tailrace.core.parts import inherit
from tailrace.core.phases import advance, end, fill_slots, owe, spoil
from tailrace.core.records import ErrorInfo
from tailrace.core.resume import resume
from tailrace.core.state import State, Task


def evolve(state: State, event: e.Event) -> None:
    state.seq = event.seq
    kind = type(event)
    if on_task := _OF_TASK.get(kind):
        task = state.tasks[event.step_id, event.item]
        agenda = state.agenda
        if agenda:
            agenda.popleft()  # Facts arrive only when it is empty, so this was the task's decision.
        task.command = None
        on_task(state, task, event)
        if kind in e.ANSWERS:
            task.command = event
            return  # It keeps its slot, so nothing else has changed.
        if task in state.active and advance(state, task):
            agenda.appendleft(task)
    else:
        _OF_RUN[kind](state, event)
    if state.ready:
        fill_slots(state)


def _run_started(state: State, event: e.RunStarted) -> None:
    state.root.started_at = event.at
    inherit(state, event.inherited)
    schedule.enqueue(state, state.root)


def _run_resumed(state: State, event: e.RunResumed) -> None:
    resume(state, event)
    inherit(state, event.inherited)


def _run_stopping(state: State, event: e.RunStopping) -> None:
    state.stop, state.stop_recorded = (event.reason, event.cause), True
    state.agenda.clear()
    state.agenda.extend([task for task in list(state.active) if advance(state, task)])


def _run_finished(state: State, event: e.RunFinished) -> None:
    state.status, state.root.phase = event.status, "done"
    state.agenda.clear()
    state.active.clear()


def _attempt_started(state: State, task: Task, event: e.AttemptStarted) -> None:
    task.phase, task.started_at = "running", event.at
    task.attempt += 1
    task.ran_as = task.step
    task.error, task.permitted = None, False
    task.granted = task.quarantined = ()


def _attempt_succeeded(state: State, task: Task, event: e.AttemptSucceeded) -> None:
    task.phase, task.result = "review", event


def _attempt_failed(state: State, task: Task, event: e.AttemptFailed) -> None:
    task.phase, task.result, task.error, task.granted = "classify", None, event.error, ()
    if event.error.category == "crashed":
        task.crashes += 1
    else:
        task.failures += 1


def _attempt_cancelled(state: State, task: Task, event: e.AttemptCancelled) -> None:
    end(state, task, "cancelled")


def _failure_classified(state: State, task: Task, event: e.FailureClassified) -> None:
    task.phase = "judge"
    broke_contract = event.category == "contract"
    specific = ("on_validation_failure",) if broke_contract else HOOKS[task.step.kind].failure
    owe(state, task, (*specific, "on_failure"), last_only=False)


def _retry_validated(state: State, task: Task, event: e.RetryValidated) -> None:
    task.phase, task.delay = "delay", event.delay_seconds
    owe(state, task, ("on_retry",))


def _retry_refused(state: State, task: Task, event: e.RetryRefused) -> None:
    end(state, task, "failed")


def _wait_started(state: State, task: Task, event: e.WaitStarted) -> None:
    task.pause = 0.0


def _branch_taken(state: State, task: Task, event: e.BranchTaken) -> None:
    task.phase = "praise"


def _items_listed(state: State, task: Task, event: e.ItemsListed) -> None:
    task.phase = "open"


def _quarantine_published(state: State, task: Task, event: e.QuarantinePublished) -> None:
    task.quarantined += ((event.port, event.binding),)


def _quarantine_failed(state: State, task: Task, event: e.QuarantineFailed) -> None:
    spoil(state, task, event.error)


def _teardown_finished(state: State, task: Task, event: e.TeardownFinished) -> None:
    task.phase = "finish"
    if event.errors and task.status == "succeeded":
        task.result = None  # What did not close may not have committed.
        spoil(state, task, event.errors[0])


def _step_skipped(state: State, task: Task, event: e.StepSkipped) -> None:
    task.status = "skipped"
    schedule.settle(state, task)


def _step_finished(state: State, task: Task, event: e.StepFinished) -> None:
    task.skip = None
    if event.status == "failed" and state.graph.fail_fast and not state.stop:
        state.stop = ("fail_fast", f"step {task.step_id!r} failed")
    schedule.settle(state, task)


def _callback_scheduled(state: State, task: Task, event: e.CallbackScheduled) -> None:
    task.owed[0].next = "start"


def _callback_started(state: State, task: Task, event: e.CallbackStarted) -> None:
    task.owed[0].starts += 1


def _callback_completed(state: State, task: Task, event: e.CallbackCompleted) -> None:
    delivery, task.owed = task.owed[0], task.owed[1:]
    delivery.next, delivery.action, delivery.binding = "done", event.action, event.binding
    if event.action:
        task.requests += (delivery,)


def _callback_failed(state: State, task: Task, event: e.CallbackFailed) -> None:
    delivery = task.owed[0]
    delivery.failures += 1
    policy = delivery.callback.policy
    allowed = state.graph.callback_retry.maximum_attempts
    if policy == "retry-callback" and delivery.failures < allowed:
        delivery.next = "retry"
        return
    task.owed = task.owed[1:]
    if policy in ("fail-open", "warn"):
        delivery.next = "done"
    else:
        message = f"{event.hook} callback {event.callback} failed with {event.error}"
        spoil(state, task, ErrorInfo(type="CallbackFailed", message=message, category="permanent"))


def _callback_retried(state: State, task: Task, event: e.CallbackRetried) -> None:
    task.owed[0].next, task.pause = "start", event.delay_seconds


def _action_accepted(state: State, task: Task, event: e.ActionAccepted) -> None:
    request, task.requests = task.requests[0], task.requests[1:]
    task.granted += (request,)
    if event.binding:
        state.claims[event.binding] = (task.key, request.port)


def _action_rejected(state: State, task: Task, event: e.ActionRejected) -> None:
    task.requests = task.requests[1:]


def _nothing_more(state: State, task: Task, event: e.Event) -> None:
    pass


_OF_RUN: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.RunStarted: _run_started,
    e.RunResumed: _run_resumed,
    e.RunStopping: _run_stopping,
    e.RunFinished: _run_finished,
}
_OF_TASK: dict[type[e.Event], Callable[[State, Task, Any], None]] = {
    e.AttemptStarted: _attempt_started,
    e.AttemptSucceeded: _attempt_succeeded,
    e.StepAssumedDone: _attempt_succeeded,
    e.AttemptFailed: _attempt_failed,
    e.OutputRefused: _attempt_failed,
    e.AttemptCancelled: _attempt_cancelled,
    e.FailureClassified: _failure_classified,
    e.RetryValidated: _retry_validated,
    e.RetryRefused: _retry_refused,
    e.WaitStarted: _wait_started,
    e.WaitEnded: _nothing_more,
    e.BranchTaken: _branch_taken,
    e.ItemsListed: _items_listed,
    e.QuarantineStarted: _nothing_more,
    e.QuarantinePublished: _quarantine_published,
    e.QuarantineFailed: _quarantine_failed,
    e.TeardownStarted: _nothing_more,
    e.TeardownFinished: _teardown_finished,
    e.StepSkipped: _step_skipped,
    e.StepFinished: _step_finished,
    e.CallbackScheduled: _callback_scheduled,
    e.CallbackStarted: _callback_started,
    e.CallbackCompleted: _callback_completed,
    e.CallbackFailed: _callback_failed,
    e.CallbackTimedOut: _callback_failed,
    e.CallbackRetried: _callback_retried,
    e.ActionAccepted: _action_accepted,
    e.ActionRejected: _action_rejected,
}
