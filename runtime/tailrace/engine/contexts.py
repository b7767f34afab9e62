"""Builds a callback's context from the state, so that every delivery of it is told the same."""

from datetime import datetime
from types import MappingProxyType
from typing import Any

from msgspec import json

from tailrace.callbacks import contexts as c
from tailrace.core.graph import Retry
from tailrace.core.policy import is_retryable
from tailrace.core.records import ErrorInfo
from tailrace.core.state import Delivery, State, Task
from tailrace.diagnostics import Code
from tailrace.engine.findings import code_of, failed_tasks
from tailrace.engine.run import Run

Facts = dict[str, Any]
_BY_CATEGORY = Retry()


def context_for(
    run: Run, task: Task, delivery: Delivery, kind: type[c.CallbackContext], at: datetime
) -> c.CallbackContext:
    """Gathers all that could be said, of which each kind of context takes its own fields."""
    state = run.state
    facts: Facts = {
        "event_id": delivery.id,
        "hook": delivery.hook,
        "run_id": state.whole_id,
        "pipeline_id": state.graph.pipeline.id,
        "pipeline_version": state.graph.version,
        "profile_name": run.plan.profile.name,
        "timestamp": at,
        "attempt": delivery.attempt,
        "params": MappingProxyType(run.params()),
        "metadata": run.plan.profile.metadata,
        "backend": run.plan.profile.orchestrator,
        "status": task.status,
        "duration_seconds": (at - (task.started_at or at)).total_seconds(),
    }
    facts |= _of_pipeline(state) if task is state.root else _of_step(task)
    if issubclass(kind, c.StreamContext):
        facts |= _of_stream(run)
    if issubclass(kind, c.InvalidDataContext):
        facts |= _of_rejects(run, task, delivery)
    return kind(**{name: facts[name] for name in kind.__struct_fields__ if name in facts})


def _of_pipeline(state: State) -> Facts:
    if state.root.status == "cancelled" and state.stop:
        return {"cause": state.stop[1], "diagnostic_code": Code.RUN_CANCELLED}
    if state.root.status != "failed":
        return {}
    failed = failed_tasks(state)
    error = next((task.error for task in failed if task.error), state.root.error)
    facts = {"failed_steps": tuple(dict.fromkeys(task.step_id for task in failed))}
    if not failed and state.stop and state.stop[0] == "deadline":
        error = ErrorInfo(type="TimeoutError", message=f"{state.stop[1]}.", category="timeout")
        return facts | _of_error(error) | {"diagnostic_code": Code.RUN_TIMED_OUT}
    return facts | _of_error(error)


def _of_stream(run: Run) -> Facts:
    state, stream = run.state, run.state.started.stream
    assert stream is not None
    facts: Facts = {"pipeline_id": stream.pipeline_id, "stream_name": stream.name}
    if stream.batch is None:
        has_ended = state.root.status == "succeeded"
        return facts | ({"cause": json.decode(run.passing.result())} if has_ended else {})
    previous, watermark = state.watermarks
    facts |= batch_counts(state)
    return facts | {
        "batch_id": stream.batch,
        "written": MappingProxyType(facts["written"]),
        "watermark": watermark,
        "previous_watermark": previous,
    }


def batch_counts(state: State) -> Facts:
    results = {task.step_id: task.result for task in state.tasks.values() if task.result}
    read = [result.outputs for result in results.values() if result.progress]
    return {
        "valid_count": sum(outputs["result"].valid_count for outputs in read),
        "invalid_count": sum(outputs["result"].invalid_count for outputs in read),
        "late_count": sum(outputs["late"].valid_count for outputs in read if "late" in outputs),
        "written": {step: it.written for step, it in results.items() if it.written is not None},
    }


def _of_step(task: Task) -> Facts:
    step, result = task.step, task.result
    remaining = max(step.retry.maximum_attempts - task.failures, 0)
    facts: Facts = {
        "step_id": task.step_id,
        "item": task.item,
        "name": step.name,
        "asset": step.asset,
        "location": step.location,
        "source_id": step.id,
        "sink_id": step.id,
        "transformation_id": step.id,
        "maximum_attempts": step.retry.maximum_attempts,
        "attempts_remaining": remaining,
        "next_attempt": task.attempt + 1,
        "delay_seconds": task.delay,
    }
    if result and result.outputs:
        facts["valid_count"] = sum(rows.valid_count for rows in result.outputs.values())
        facts["invalid_count"] = sum(rows.invalid_count for rows in result.outputs.values())
    elif result:
        facts["valid_count"] = result.written
    return facts | _of_error(task.error, step.retry)


def _of_error(error: ErrorInfo | None, retry: Retry = _BY_CATEGORY) -> Facts:
    if error is None:
        return {}
    return {
        "error": error,
        "failure_category": error.category,
        "retryable": is_retryable(error, retry),
        "diagnostic_code": code_of(error),
    }


def _of_rejects(run: Run, task: Task, delivery: Delivery) -> Facts:
    port, binding, facts = delivery.port, delivery.detail, {}
    if delivery.callback.rejects:  # A load calls this on behalf of the step whose rejects it took.
        producer, port = delivery.callback.rejects
        binding, task = task.step.asset, run.state.tasks[producer, ()]
        facts = _of_step(task)
    assert task.result is not None and port is not None
    rows = task.result.outputs[port]
    path = run.checkpoints.state_folder / rows.invalid.path
    failed_gate = delivery.hook == "on_quality_gate_failure"
    return facts | {
        "output": port,
        "valid_count": rows.valid_count,
        "invalid_count": rows.invalid_count,
        "reasons": MappingProxyType(rows.reasons),
        "invalid_data_reference": c.RowsReference(str(path), rows.invalid_count),
        "binding": binding,
        "gate": delivery.detail,
        "message": rows.failed_gates.get(delivery.detail or ""),
        "diagnostic_code": Code.GATE_FAILED if failed_gate else Code.INVALID_DATA,
    }
