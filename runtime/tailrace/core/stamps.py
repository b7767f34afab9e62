"""Gives an event its identity and its place in the log.

An id is built from what the event is about, never from when it happened:

    TASK-ATTEMPT.ROUND-TYPE                            a step's or the run's own event
    TASK-ATTEMPT.OCCASION-HOOK.POSITION                a `callback_scheduled`
    TASK-ATTEMPT.OCCASION-HOOK.POSITION-TYPE.N.ROUND   the other events of that callback
    COMMAND-TYPE                                       the answer to a command, but for an attempt
"""

from datetime import datetime
from typing import Any, TypeVar

from tailrace.core.events import (
    RULES_VERSION,
    AttemptStarted,
    CallbackEvent,
    CallbackScheduled,
    CallbackStarted,
    Event,
    QuarantineStarted,
    RunResumed,
    RunStarted,
    StepFinished,
)
from tailrace.core.graph import Graph
from tailrace.core.records import Status
from tailrace.core.state import Delivery, State, Task, key_of

E = TypeVar("E", bound=Event)


def run_started(run_id: str, at: datetime, graph: Graph, **fields: Any) -> RunStarted:
    event_id = f"{key_of(graph.pipeline.id, run_id)}-{RunStarted.type}"
    return RunStarted(event_id, run_id, 1, at, graph=graph, rules=RULES_VERSION, **fields)


def run_resumed(state: State, at: datetime, **fields: Any) -> RunResumed:
    event_id = f"{state.root.key}-{RunResumed.type}.{state.resumes + 1}"
    return RunResumed(event_id, state.run_id, state.seq + 1, at, **fields)


def of_run(state: State, kind: type[E], at: datetime, suffix: str = "", **fields: Any) -> E:
    event_id = f"{state.root.key}-{state.root.round}-{kind.type}{suffix}"
    return kind(event_id, state.run_id, state.seq + 1, at, **fields)


def of_task(
    state: State, task: Task, kind: type[E], at: datetime, suffix: str = "", **fields: Any
) -> E:
    event_id = f"{task.key}-{task.attempt}.{task.round}-{kind.type}{suffix}"
    place = (state.run_id, state.seq + 1, at, task.step_id, task.item)
    return kind(event_id, *place, task.attempt or None, **fields)


# Every step has these two, and passing fields through `of_task` takes as long as making them.


def attempt_started(state: State, task: Task, at: datetime) -> AttemptStarted:
    attempt, seq = task.attempt + 1, state.seq + 1
    event_id = f"{task.key}-{attempt}.{task.round}-attempt_started"
    return AttemptStarted(event_id, state.run_id, seq, at, task.step_id, task.item, attempt)


def step_finished(state: State, task: Task, at: datetime, status: Status) -> StepFinished:
    attempt, seq = task.attempt or None, state.seq + 1
    event_id = f"{task.key}-{task.attempt}.{task.round}-step_finished"
    return StepFinished(
        event_id, state.run_id, seq, at, task.step_id, task.item, attempt, status=status
    )


def of_delivery(
    state: State, task: Task, delivery: Delivery, kind: type[E], at: datetime, **fields: Any
) -> E:
    event_id = delivery.id
    if kind is not CallbackScheduled:
        event_id += f"-{kind.type}.{delivery.starts}.{task.round}"
    if issubclass(kind, CallbackEvent):
        fields.update(callback=delivery.callback.name, delivery_id=delivery.id)
    place = (state.run_id, state.seq + 1, at, task.step_id, task.item)
    return kind(event_id, *place, delivery.attempt or None, delivery.hook, **fields)


def answer_id(command: Event, kind: type[Event]) -> str:
    if type(command) is AttemptStarted:
        return command.event_id.removesuffix("attempt_started") + kind.type
    return f"{command.event_id}-{kind.type}"


def answer(state: State, command: Event, kind: type[E], at: datetime, **fields: Any) -> E:
    """The fact that reports how a command went."""
    if type(command) is CallbackStarted:
        fields.update(callback=command.callback, delivery_id=command.delivery_id)
    elif type(command) is QuarantineStarted:
        fields.update(port=command.port, binding=command.binding)
    return kind(
        answer_id(command, kind),
        state.run_id,
        state.seq + 1,
        at,
        command.step_id,
        command.item,
        command.attempt,
        command.hook,
        **fields,
    )
