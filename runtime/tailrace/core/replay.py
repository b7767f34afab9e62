"""Folds a log, and checks on the way that the rules would have written it."""

from collections.abc import Iterable

from msgspec import json

from tailrace.core import events as e
from tailrace.core import stamps
from tailrace.core.decide import decide
from tailrace.core.evolve import evolve
from tailrace.core.state import State
from tailrace.errors import LogError


class ReplayError(LogError):
    """A log is not one that Tailrace could have written. `seq` is the first place that shows it."""

    def __init__(self, run_id: str, seq: int, fault: str) -> None:
        super().__init__(
            f"The log of run {run_id!r} is not intact at event {seq}: {fault}\n"
            "Restore it from a backup, or start a run with a new id."
        )
        self.run_id, self.seq, self.fault = run_id, seq, fault

    def __reduce__(self) -> tuple[type, tuple[str, int, str]]:
        return type(self), (self.run_id, self.seq, self.fault)


def replay(events: Iterable[e.Event]) -> State:
    remaining = iter(events)
    last = next(remaining)
    if type(last) is not e.RunStarted or last.seq != 1:
        raise ReplayError(last.run_id, 1, f"it begins with event {last.seq}, {last.type}.")
    if last.rules > e.RULES_VERSION:
        raise LogError(
            f"Run {last.run_id!r} follows version {last.rules} of the lifecycle rules, and this "
            f"Tailrace knows version {e.RULES_VERSION}. Upgrade Tailrace to open it."
        )
    state = State.of(last)
    evolve(state, last)
    for event in remaining:
        decided = decide(state, last)
        fits = _is_awaited(state, event) if decided is None else event == decided
        if not fits and (fault := _fault(state, event, decided)):
            raise ReplayError(state.run_id, state.seq + 1, fault)
        evolve(state, event)
        last = event
    return state


def _is_awaited(state: State, fact: e.Event) -> bool:
    """Whether it comes next, and answers a command."""
    task, kind = state.tasks.get((fact.step_id, fact.item)), type(fact)
    command = task.command if task else None
    return (
        command is not None
        and kind in e.ANSWERS[type(command)]
        and fact.seq == state.seq + 1
        and fact.run_id == state.run_id
        and fact.attempt == command.attempt
        and fact.event_id == stamps.answer_id(command, kind)
    )


def _fault(state: State, event: e.Event, decided: e.Event | None) -> str | None:
    """What is wrong with an event that was not expected. A stop or a resume may still fit."""
    if event.seq != state.seq + 1 or event.run_id != state.run_id:
        return f"event {event.seq} stands in its place, so events are missing or out of order."
    kind = type(event)
    if kind is e.RunResumed:  # A process can end anywhere, even with decisions still due.
        fits = state.status != "succeeded"
        fits &= event.event_id == stamps.run_resumed(state, event.at).event_id
    elif decided is not None:
        return f"the rules give {_describe(decided, event)}, not {_describe(event, decided)}."
    else:
        fits = kind is e.RunStopping and state.stop is None and state.status is None
    return None if fits else f"nothing before it calls for {_describe(event, None)}."


def _describe(event: e.Event, other: e.Event | None) -> str:
    text = event.type if event.step_id is None else f"{event.type} of step {event.step_id!r}"
    if type(other) is not type(event):
        return text
    differing = (
        name for name in event.__struct_fields__ if getattr(event, name) != getattr(other, name)
    )
    name = next(differing)
    return f"{text} with {name} {json.encode(getattr(event, name)).decode()}"
