"""The judgements: whether to retry and when, whether to grant an action or accept an output."""

from hashlib import blake2b

from tailrace.core import triggers
from tailrace.core.events import ActionObstacle, RetryObstacle, SkipReason
from tailrace.core.graph import Retry
from tailrace.core.records import RETRYABLE, Action, ErrorInfo, Rows
from tailrace.core.state import Delivery, State, Task

LONGEST_DELAY_SECONDS = 366 * 24 * 3600


def reason_to_skip(state: State, task: Task) -> tuple[SkipReason, str | None] | None:
    step = task.step
    if step.trigger is not None and not state.stop:
        upstreams = [state.tasks[need, task.item] for need in step.needs]
        return triggers.reason_to_skip(step.id, step.trigger, upstreams)
    if step.guard is not None:
        branch = state.tasks[step.guard[0], task.item]
        if branch.fine and (branch.status == "skipped" or branch.answer is not step.guard[1]):
            return "branch_not_taken", branch.step_id
    stopped = None
    for need in step.needs:
        upstream = state.tasks[need, task.item]
        if upstream.status == "succeeded" or upstream.fine:
            continue
        reason, cause = upstream.skip or (None, None)
        if upstream.status == "cancelled" or reason == "run_stopped":
            stopped = cause or need
        else:
            return "upstream_failed", cause or need
    if stopped or state.stop:
        return "run_stopped", stopped
    return None


def is_safe_to_start(task: Task) -> bool:
    return task.step.idempotent or task.attempt == 0 or task.permitted


def retry_obstacle(state: State, task: Task, *, requested: bool) -> RetryObstacle | None:
    """What stands in the way of another attempt. A request overrides only the category."""
    assert task.error is not None
    crashed = task.error.category == "crashed"
    safe = is_safe_to_start(task)
    if (requested or crashed) and not safe:
        return "unsafe"
    if task.doomed:
        return "callback_failed"
    if state.stop:
        return "run_stopped"
    if crashed:
        return "crashes" if task.crashes > state.graph.maximum_crashes else None
    if any(delivery.action == "fail" for delivery in (*task.granted, *task.requests)):
        return "vetoed"
    if not (requested or is_retryable(task.error, task.step.retry)):
        return "not_retryable"
    if task.failures >= task.step.retry.maximum_attempts:
        return "exhausted"
    return None if safe else "unsafe"


def is_retryable(error: ErrorInfo, retry: Retry) -> bool:
    return error.category in RETRYABLE if retry.unless is None else error.type not in retry.unless


def delay_after(failures: int, retry: Retry, *, seed: str) -> float:
    ceiling = max(retry.max_delay_seconds or LONGEST_DELAY_SECONDS, retry.delay_seconds)
    delay = min(retry.delay_seconds * retry.backoff ** min(failures - 1, 64), ceiling)
    if retry.jitter:
        # A hash spreads the waits of different runs as a random draw would, and replays the same.
        draw = int.from_bytes(blake2b(seed.encode(), digest_size=4).digest()) / 2**32
        delay *= 1 - retry.jitter * draw
    return round(delay, 6)


def action_obstacle(state: State, task: Task, request: Delivery) -> ActionObstacle | None:
    if task.phase == "judge" and task.error is not None:
        if task.error.category == "crashed":
            return (
                "unsafe" if request.action == "retry" and not is_safe_to_start(task) else "crashed"
            )
        return retry_obstacle(state, task, requested=True) if request.action == "retry" else None
    if request.action == "retry":
        return "no_attempt"
    rivals = _actions(task.requests + task.granted, request.hook, request.port, request.detail)
    if request.action != "fail" and "fail" in rivals:
        return "vetoed"
    if request.action == "quarantine" and not _a_load_writes(task, request):
        asset = state.graph.quarantines.get(request.binding or "")
        if asset is None:
            return "unusable_asset"
        mine = (task.key, request.port)
        if not asset.appends and state.claims.get(request.binding or "", mine) != mine:
            return "asset_taken"
    return None


def refusal(task: Task) -> ErrorInfo | None:
    """Why the rows of an attempt cannot stand, given the actions that were granted."""
    assert task.result is not None
    for port, rows in task.result.outputs.items():
        for gate, finding in rows.failed_gates.items():
            if _actions(task.granted, "on_quality_gate_failure", port, gate) != {"continue"}:
                message = f"Output {port!r} failed its quality gate {gate!r}: {finding}"
                if rows.invalid_count:
                    message += f"\n{tally(rows)}"
                return ErrorInfo(type="QualityGateFailed", message=message, category="contract")
        actions = _actions(task.granted, "on_invalid_data", port, None)
        if "fail" in actions:
            message = f"An on_invalid_data callback chose to fail.\n{tally(rows)}"
            return ErrorInfo(type="InvalidData", message=message, category="contract")
        if rows.invalid_count and not actions and port not in task.step.rejects_to:
            message = f"Nothing takes the rejects of output {port!r}.\n{tally(rows)}"
            return ErrorInfo(type="InvalidData", message=message, category="contract")
    return None


def unwritten_quarantine(task: Task) -> tuple[str, str] | None:
    wanted = (
        (request.port, request.binding)
        for request in task.granted
        if request.port and request.binding and not _a_load_writes(task, request)
    )
    return next((write for write in wanted if write not in task.quarantined), None)


def _a_load_writes(task: Task, request: Delivery) -> bool:
    return request.binding in task.step.rejects_to.get(request.port or "", ())


def _actions(deliveries: tuple[Delivery, ...], *subject: str | None) -> set[Action | None]:
    """What was asked for about one hook, port and detail."""
    return {each.action for each in deliveries if (each.hook, each.port, each.detail) == subject}


def tally(rows: Rows) -> str:
    total = rows.valid_count + rows.invalid_count
    lines = [f"{rows.invalid_count:,} of {total:,} rows break the contract {rows.contract}:"]
    for code, count in rows.reasons.items():
        example = f", first in {rows.examples[code]}" if code in rows.examples else ""
        lines.append(f"  {code} {count:,}{example}")
    return "\n".join(lines)
