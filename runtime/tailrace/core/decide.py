"""`decide`: the one event that must come next. It changes nothing."""

from collections.abc import Callable
from datetime import datetime, timedelta

from tailrace.core import events as e
from tailrace.core import policy
from tailrace.core.records import ErrorInfo
from tailrace.core.stamps import attempt_started, of_delivery, of_run, of_task, step_finished
from tailrace.core.state import Phase, State, Task, key_of

CRASH = ErrorInfo(
    type="Crashed",
    message="The process ended while this attempt was running.",
    category="crashed",
)


def decide(state: State, event: e.Event) -> e.Event | None:
    """What follows from the state that `event` left, or None if the run must wait for a fact.

    A decision takes no time, so it bears the time of the event before it.
    """
    if state.stop and not state.stop_recorded:
        return of_run(state, e.RunStopping, event.at, reason=state.stop[0], cause=state.stop[1])
    if not state.agenda:
        return None
    task = state.agenda[0]
    if task.pause:
        return _wait(state, task, event.at)
    if task.owed:
        return _deliver(state, task, event.at)
    if task.requests:
        return _rule_on_request(state, task, event.at)
    return _MOVES[task.phase](state, task, event.at)


def _wait(state: State, task: Task, at: datetime) -> e.Event:
    until = at + timedelta(seconds=task.pause)
    if task.owed:
        return of_delivery(state, task, task.owed[0], e.WaitStarted, at, until=until)
    return of_task(state, task, e.WaitStarted, at, until=until)


def _deliver(state: State, task: Task, at: datetime) -> e.Event:
    delivery = task.owed[0]
    if delivery.next == "schedule":
        return of_delivery(state, task, delivery, e.CallbackScheduled, at)
    if delivery.next == "retry":
        seed = f"{delivery.id}.{delivery.starts}"
        delay = policy.delay_after(delivery.failures, state.graph.callback_retry, seed=seed)
        return of_delivery(state, task, delivery, e.CallbackRetried, at, delay_seconds=delay)
    return of_delivery(
        state,
        task,
        delivery,
        e.CallbackStarted,
        at,
        policy=delivery.callback.policy,
        timeout_seconds=delivery.callback.timeout_seconds,
    )


def _rule_on_request(state: State, task: Task, at: datetime) -> e.Event:
    request = task.requests[0]
    asked = {"action": request.action, "binding": request.binding}
    if obstacle := policy.action_obstacle(state, task, request):
        return of_delivery(state, task, request, e.ActionRejected, at, reason=obstacle, **asked)
    return of_delivery(state, task, request, e.ActionAccepted, at, **asked)


def _crashed(state: State, task: Task, at: datetime) -> e.Event:
    return of_task(state, task, e.AttemptFailed, at, error=CRASH)


def _refuse(state: State, task: Task, at: datetime) -> e.Event:
    return of_task(state, task, e.OutputRefused, at, error=policy.refusal(task))


def _classify(state: State, task: Task, at: datetime) -> e.Event:
    assert task.error is not None
    category = task.error.category
    retryable = policy.is_retryable(task.error, task.step.retry)
    return of_task(state, task, e.FailureClassified, at, category=category, retryable=retryable)


def _judge(state: State, task: Task, at: datetime) -> e.Event:
    assert task.error is not None
    requested = any(request.action == "retry" for request in task.granted)
    if obstacle := policy.retry_obstacle(state, task, requested=requested):
        return of_task(state, task, e.RetryRefused, at, reason=obstacle)
    delay = 0.0
    if task.error.category != "crashed":
        seed = f"{task.key}.{task.attempt}"
        delay = policy.delay_after(task.failures, task.step.retry, seed=seed)
    return of_task(state, task, e.RetryValidated, at, delay_seconds=delay)


def _quarantine(state: State, task: Task, at: datetime) -> e.Event:
    write = policy.unwritten_quarantine(task)
    assert write is not None
    port, binding = write
    suffix = f".{key_of(port, binding)[:8]}"
    return of_task(state, task, e.QuarantineStarted, at, suffix, port=port, binding=binding)


def _branch(state: State, task: Task, at: datetime) -> e.Event:
    return of_task(state, task, e.BranchTaken, at, branch="then" if task.answer else "otherwise")


def _list(state: State, task: Task, at: datetime) -> e.Event:
    assert task.result is not None
    return of_task(state, task, e.ItemsListed, at, count=int(task.result.value))


def _skip(state: State, task: Task, at: datetime) -> e.Event:
    assert task.skip is not None
    return of_task(state, task, e.StepSkipped, at, reason=task.skip[0], cause=task.skip[1])


def _assume(state: State, task: Task, at: datetime) -> e.Event:
    return of_task(state, task, e.StepAssumedDone, at)


def _teardown(state: State, task: Task, at: datetime) -> e.Event:
    # A teardown that spoils a success is followed by `on_failure`, and so by a second one.
    if task is state.root:
        return of_run(state, e.TeardownStarted, at, f".{task.attempt}.{task.status}")
    return of_task(state, task, e.TeardownStarted, at, f".{task.status}")


def _finish(state: State, task: Task, at: datetime) -> e.Event:
    status = task.status
    assert status is not None and status != "skipped"
    if task is state.root:
        return of_run(state, e.RunFinished, at, status=status)
    return step_finished(state, task, at, status)


_MOVES: dict[Phase, Callable[[State, Task, datetime], e.Event]] = {
    "start": attempt_started,
    "crashed": _crashed,
    "refuse": _refuse,
    "classify": _classify,
    "judge": _judge,
    "quarantine": _quarantine,
    "branch": _branch,
    "list": _list,
    "skip": _skip,
    "assume": _assume,
    "teardown": _teardown,
    "finish": _finish,
}
