"""The moves that a task makes between events, because nothing about them needs recording."""

from collections.abc import Callable
from heapq import heappop

from tailrace.core import policy, schedule
from tailrace.core.hooks import BATCH_HOOKS, HOOKS, QUERY_HOOKS
from tailrace.core.records import ErrorInfo, Status
from tailrace.core.state import Delivery, Phase, State, Task, key_of


def advance(state: State, task: Task) -> bool:
    """Move an active task on as far as it goes. Returns whether a decision is due for it."""
    if task.command is not None:
        return False
    if state.stop:
        task.pause = 0.0
    while (phase := task.phase) in _MOVES and not (task.owed or task.requests or task.pause):
        _MOVES[phase](state, task)
        if phase == "open":
            return False  # It gave up its slot.
        if task.phase == phase:
            break
    return True


def fill_slots(state: State) -> None:
    ready, active = state.ready, state.active
    while ready and len(active) < state.graph.max_concurrency:
        task = heappop(ready)[1]
        active[task] = None
        if task is not state.root:
            task.skip = policy.reason_to_skip(state, task)
        if advance(state, task):
            state.agenda.append(task)


def owe(
    state: State,
    task: Task,
    hooks: tuple[str, ...],
    port: str | None = None,
    detail: str | None = None,
    *,
    last_only: bool | None = None,
) -> None:
    """Add the callbacks of `hooks` to those a task owes, but for any that it has delivered.

    `last_only`, if given, picks the callbacks that have that setting.
    """
    if not task.step.hooks:
        return
    attempt = task.attempt + 1 if task.phase == "begin" else task.attempt
    # An attempt succeeds once, so those callbacks keep their ids. It can end badly in each round.
    occasion = task.round + 1 if task.error or task.status == "cancelled" else 0
    subject = f".{key_of(port, detail or '')[:8]}" if port else ""
    key = task.key if task.step_id else key_of(task.step.id, state.whole_id)
    for hook in hooks:
        for position, callback in enumerate(task.step.hooks.get(hook, ())):
            if callback.rejects and not _has_rejects(state, *callback.rejects):
                continue
            if last_only not in (None, callback.last_only) or not _applies(state, hook):
                continue
            delivery_id = f"{key}-{attempt}.{occasion}-{hook}.{position}{subject}"
            delivery = state.deliveries.get(delivery_id)
            if delivery is None:
                delivery = state.deliveries[delivery_id] = Delivery(
                    id=delivery_id,
                    hook=hook,
                    position=position,
                    callback=callback,
                    attempt=attempt,
                    port=port,
                    detail=detail,
                )
            if delivery.next != "done":
                delivery.callback, delivery.failures = callback, 0
                task.owed += (delivery,)
            elif delivery.action:
                task.requests += (delivery,)


def _applies(state: State, hook: str) -> bool:
    if hook not in BATCH_HOOKS and hook not in QUERY_HOOKS:
        return True
    stream = state.started.stream
    if stream is None or (stream.batch is None) != (hook in QUERY_HOOKS):
        return False
    previous, watermark = state.watermarks
    return hook != "on_watermark_advanced" or watermark != previous


def _has_rejects(state: State, step_id: str, output: str) -> bool:
    result = state.tasks[step_id, ()].result
    return result is not None and result.outputs[output].invalid_count > 0


def end(state: State, task: Task, status: Status) -> None:
    task.status, task.phase = status, "close"
    if status == "cancelled":
        owe(state, task, HOOKS[task.step.kind].cancel)
    elif status == "failed":
        owe(state, task, ("on_failure",), last_only=True)


def spoil(state: State, task: Task, error: ErrorInfo) -> None:
    """Fail a task for something other than an attempt: a callback, a teardown, its body."""
    if task.phase == "judge":
        task.doomed = True  # The other failure hooks are still called.
    elif task.status is None and state.stop and state.stop[0] == "cancelled":
        task.owed = task.requests = ()
        end(state, task, "cancelled")  # The cancel may be what made it fail.
    elif task.phase == "delay":
        task.owed = ()
        end(state, task, "failed")  # `on_failure` has been told already.
    elif task.status in (None, "succeeded"):
        closed = task.phase in ("teardown", "finish")
        task.error, task.requests = error, ()
        task.owed = task.owed if closed else ()
        task.status, task.phase = "failed", "teardown" if closed else "close"
        failure = HOOKS["pipeline"].failure if task is state.root else ()
        owe(state, task, (*failure, "on_failure"))


def _begin(state: State, task: Task) -> None:
    if task.attempt and task.skip is None and not policy.is_safe_to_start(task):
        task.skip = ("needs_decision", None)
    if task.skip:
        task.phase = "skip"
        return
    if task.step.hooks:
        owe(state, task, HOOKS[task.step.kind].before)
    task.phase = "open" if task is state.root else "start"


def _start(state: State, task: Task) -> None:
    if state.stop:
        end(state, task, "failed" if state.stop[0] == "deadline" and task.error else "cancelled")
    elif task.skip:  # Its upstream was run again after a crash, and went another way.
        task.phase = "skip"


def _delay(state: State, task: Task) -> None:
    task.phase = "start"
    task.pause = 0.0 if state.stop else task.delay


def _review(state: State, task: Task) -> None:
    assert task.result is not None
    if task.skip and task.skip[1]:  # Its work was kept, but a step before it has not ended well.
        task.phase = "skip"
        return
    if task.step.steers and task.step_id in task.passed_over:
        task.phase, task.skip = "skip", ("branch_not_taken", None)
        return
    if not task.result.outputs:
        if task.step.kind in _AFTER_SUCCESS:
            task.phase = _AFTER_SUCCESS[task.step.kind]
        else:
            _praise(state, task)
        return
    task.phase = "verdict"
    for port, rows in task.result.outputs.items():
        if rows.invalid_count:
            owe(state, task, ("on_invalid_data",), port)
        for gate in rows.failed_gates:
            owe(state, task, ("on_quality_gate_failure",), port, gate)


def _verdict(state: State, task: Task) -> None:
    task.phase = "refuse" if policy.refusal(task) else "quarantine"


def _quarantine(state: State, task: Task) -> None:
    if policy.unwritten_quarantine(task) is None:
        task.phase = "praise"


def _praise(state: State, task: Task) -> None:
    task.status, task.phase = "succeeded", "close"
    if not task.step.hooks:
        _close(state, task)
        return
    for port, asset in task.quarantined:
        owe(state, task, ("on_quarantine",), port, asset)
    if task.step.kind == "load":
        owe(state, task, ("on_quarantine",))
    owe(state, task, HOOKS[task.step.kind].success)


def _close(state: State, task: Task) -> None:
    task.phase = "teardown" if task.step.tears_down else "finish"
    if task.step.hooks:
        owe(state, task, HOOKS[task.step.kind].after)


def _teardown(state: State, task: Task) -> None:
    if not task.step.tears_down:
        task.phase = "finish"


def _open(state: State, task: Task) -> None:
    if task is state.root:
        task.attempt += task.body is None  # A body is there only if a crash interrupted it.
    schedule.spread(state, task, int(task.result.value) if task.result else 1)


def _join(state: State, task: Task) -> None:
    assert task.body is not None
    cancelled = state.stop is not None and state.stop[0] == "cancelled"
    if task is state.root and state.outdated:
        end(state, task, "cancelled")
    elif not task.body.incomplete:
        task.phase = "praise"
    elif cancelled if task is state.root else not task.body.failed:
        end(state, task, "cancelled")
    else:
        spoil(state, task, BODY_FAILED)


BODY_FAILED = ErrorInfo(type="StepFailed", message="A step did not succeed.", category="permanent")

_AFTER_SUCCESS: dict[str, Phase] = {"branch": "branch", "each": "list"}
_MOVES: dict[Phase, Callable[[State, Task], None]] = {
    "begin": _begin,
    "start": _start,
    "delay": _delay,
    "review": _review,
    "verdict": _verdict,
    "quarantine": _quarantine,
    "praise": _praise,
    "close": _close,
    "teardown": _teardown,
    "open": _open,
    "join": _join,
}
