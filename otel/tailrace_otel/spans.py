"""Turns the events of one run into spans. A live run and a replay feed it alike.

Spans bear the times of events, and nothing but names, counts and masked errors. A task does one
thing at a time, so it has at most two open spans: its own, and that of its work in flight.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from tailrace.core import events as e
from tailrace.core.graph import Graph
from tailrace.core.records import ErrorInfo
from tailrace.core.state import Item
from tailrace.secrets import mask
from tailrace_otel.metrics import Instruments, Kind, Labels

Place = tuple[str | None, Item]
Attributes = Mapping[str, AttributeValue | None]

W3C = TraceContextTextMapPropagator()
_RUN: Place = (None, ())
_EPOCH = datetime.fromtimestamp(0, UTC)
_FINE = ("succeeded", "skipped")
# Decisions that become events of their step's span, with the fields that they take along.
_NOTED: dict[type[e.Event], tuple[str, ...]] = {
    e.RunStopping: ("reason", "cause"),
    e.RetryValidated: ("attempt", "delay_seconds"),
    e.RetryRefused: ("attempt", "reason"),
    e.ActionAccepted: ("hook", "callback", "action", "binding"),
    e.ActionRejected: ("hook", "callback", "action", "binding", "reason"),
    e.CallbackRetried: ("hook", "callback", "delay_seconds"),
    e.BranchTaken: ("branch",),
    e.ItemsListed: ("count",),
}


def nanoseconds(at: datetime) -> int:
    return (at - _EPOCH) // timedelta(microseconds=1) * 1000


def recorded_context(metadata: Mapping[str, str]) -> SpanContext:
    return trace.get_current_span(W3C.extract(metadata, Context())).get_span_context()


@dataclass(slots=True)
class _Open:
    kind: Kind
    span: Span
    began: int
    labels: Labels
    error: ErrorInfo | None = None  # The latest within it.


class RunTrace:
    """One sitting of a run: from `run_started` or `run_resumed` until the process lets go."""

    def __init__(
        self,
        tracer: Tracer,
        instruments: Instruments,
        started: e.RunStarted,
        graph: Graph,
        opening: e.RunStarted | e.RunResumed,
        span: Span,
        began: int,
    ) -> None:
        self._tracer, self._instruments, self._graph = tracer, instruments, graph
        self._now = began
        self._stop: str | None = None
        labels = {"tailrace.pipeline_id": graph.pipeline.id}
        self._tasks = {_RUN: _Open("run", span, began, labels)}
        self._work: dict[Place, _Open] = {}
        self.told_crashed: set[Place] = set()
        """Tasks whose crashed attempt has a span already, from an earlier sitting."""
        span.update_name(f"run {graph.pipeline.id}")
        span.set_attributes(labels)
        facts = {
            "run_id": started.run_id,
            "parent_run_id": started.part.parent if started.part else None,
            "profile": started.profile,
            "resumed": type(opening) is e.RunResumed,
        }
        span.set_attributes(_named(facts))

    def span_around(self, command: e.Event) -> Span:
        place = (command.step_id, command.item)
        return (self._work.get(place) or self._tasks.get(place) or self._tasks[_RUN]).span

    def add(self, event: e.Event) -> None:
        self._now = max(self._now, nanoseconds(event.at))
        place = (event.step_id, event.item)
        task = self._task(place, event.run_id)
        if fields := _NOTED.get(type(event)):
            noted = {name: getattr(event, name) for name in fields}
            task.span.add_event(event.type, _named(noted), self._now)
        match event:
            case e.StepAssumedDone():
                task.span.add_event(event.type, timestamp=self._now)
            case e.RunStopping():
                self._stop = event.cause
            case e.AttemptStarted():
                self._begin_attempt(task, event)
            case e.AttemptSucceeded():
                self._work[place].span.set_attributes(_named(_counts(event)))
                self._instruments.count_rows(event, task.labels)
                self._end_work(place, "succeeded")
                task.error = None
            case e.OutputRefused():
                self._record(task, event.error)
            case e.AttemptFailed():
                task.error = event.error
                self._fail_attempt(task, event)
            case e.AttemptCancelled():
                self._end_work(place, "cancelled")
            case e.CallbackStarted():
                self._begin_callback(task, event)
            case e.CallbackCompleted():
                asked = {"action": event.action, "binding": event.binding}
                self._work[place].span.set_attributes(_named(asked))
                self._end_work(place, "succeeded")
            case e.CallbackFailed():
                task.error = task.error or event.error
                timed_out = type(event) is e.CallbackTimedOut
                self._end_work(place, "timed_out" if timed_out else "failed", event.error)
            case e.QuarantineStarted():
                self._begin(task, event, "quarantine", event.binding, {"output": event.port})
            case e.QuarantinePublished():
                self._end_work(place, "succeeded")
            case e.QuarantineFailed():
                task.error = event.error
                self._end_work(place, "failed", event.error)
            case e.TeardownFinished():
                for error in event.errors:
                    self._record(task, error)
            case e.StepSkipped():
                why = {"skip_reason": event.reason, "skip_cause": event.cause}
                task.span.set_attributes(_named(why))
                self._end(self._tasks.pop(place), "skipped", timed=False)
            case e.StepFinished() | e.RunFinished():
                if event.status == "failed" and place != _RUN:
                    parent = self._task(self._parent_of(place), event.run_id)
                    parent.error = parent.error or task.error
                self._end(self._tasks.pop(place), event.status)

    def abandon(self, status: str) -> set[Place]:
        """End what is still open. Returns the tasks that were in the midst of an attempt."""
        attempting = {place for place, work in self._work.items() if work.kind == "attempt"}
        for opened in (*self._work.values(), *reversed(self._tasks.values())):
            opened.span.set_attribute("tailrace.status", status)
            if status == "interrupted":
                opened.span.set_status(StatusCode.ERROR, "The run was cut off.")
            opened.span.end(self._now)
        self._work.clear()
        self._tasks.clear()
        return attempting

    def _task(self, place: Place, run_id: str) -> _Open:
        """A step's span opens with its first event, and after a resume so do those around it."""
        if place not in self._tasks:
            step_id, item = place
            assert step_id is not None
            parent = self._task(self._parent_of(place), run_id)
            facts = {"run_id": run_id, "item": item or None}
            if step := self._graph.by_id.get(step_id):
                facts |= {"step_kind": step.kind, "asset": step.asset}
            self._tasks[place] = self._open(parent, "step", step_id, {"step_id": step_id}, facts)
        return self._tasks[place]

    def _parent_of(self, place: Place) -> Place:
        step = self._graph.by_id.get(place[0] or "")
        return (step.within, place[1][:-1]) if step and step.within else _RUN

    def _begin_attempt(self, task: _Open, event: e.Event) -> None:
        self._begin(task, event, "attempt", event.step_id or "", {})

    def _fail_attempt(self, task: _Open, event: e.AttemptFailed) -> None:
        place, error = (event.step_id, event.item), event.error
        if place in self._work:
            self._end_work(place, "timed_out" if error.category == "timeout" else "failed", error)
        elif place not in self.told_crashed:  # Its own span died with its process.
            self._begin_attempt(task, event)
            self._record(crashed := self._work.pop(place), error)
            self._end(crashed, "crashed", timed=False)

    def _begin_callback(self, task: _Open, event: e.CallbackStarted) -> None:
        self._begin(
            task,
            event,
            "callback",
            event.callback,
            {"event_id": event.delivery_id, "policy": event.policy, "action": "none"},
            hook=event.hook or "",
            callback=event.callback,
        )

    def _begin(
        self, task: _Open, event: e.Event, kind: Kind, name: str, facts: Attributes, **labels: str
    ) -> None:
        where = {"run_id": event.run_id, "item": event.item or None, "attempt": event.attempt}
        facts = {**where, "event_id": event.event_id, **facts}
        self._work[event.step_id, event.item] = self._open(task, kind, name, labels, facts)

    def _open(
        self, parent: _Open, kind: Kind, name: str, labels: Labels, facts: Attributes
    ) -> _Open:
        """Metrics get the labels. The span gets the facts too."""
        labels = {**parent.labels, **{f"tailrace.{key}": it for key, it in labels.items()}}
        span = self._tracer.start_span(
            f"{kind} {name}",
            trace.set_span_in_context(parent.span),
            attributes={**labels, **_named(facts)},
            start_time=self._now,
        )
        return _Open(kind, span, self._now, labels)

    def _end_work(self, place: Place, status: str, error: ErrorInfo | None = None) -> None:
        # A write of rejects that a crash cut off carries on unannounced, and so has no span.
        if work := self._work.pop(place, None):
            if error:
                self._record(work, error)
            self._end(work, status)

    def _record(self, opened: _Open, error: ErrorInfo) -> None:
        opened.error = error
        causes = (f"Caused by {cause.type}: {cause.message}" for cause in error.causes)
        exception = {
            "exception.type": error.type,
            "exception.message": mask(error.message),
            "exception.stacktrace": mask(_lines((error.traceback, str(error), *causes))),
        }
        opened.span.add_event("exception", exception, self._now)

    def _end(self, opened: _Open, status: str, *, timed: bool = True) -> None:
        outcome = {"tailrace.status": status}
        if status not in _FINE:
            error = None if status == "cancelled" else opened.error
            if error:
                outcome |= {"error.type": error.type, "tailrace.failure_category": error.category}
            because = f", because {self._stop}" if self._stop else ""
            opened.span.set_status(StatusCode.ERROR, mask(str(error or f"{status}{because}")))
        opened.span.set_attributes(outcome)
        opened.span.end(self._now)
        seconds = (self._now - opened.began) / 1e9 if timed else None
        self._instruments.ended(opened.kind, {**opened.labels, **outcome}, seconds)


def _counts(event: e.AttemptSucceeded) -> Attributes:
    if not event.outputs:
        return {"rows.written": event.written}
    return {
        "rows.valid": sum(rows.valid_count for rows in event.outputs.values()),
        "rows.rejected": sum(rows.invalid_count for rows in event.outputs.values()),
    }


def _named(facts: Attributes) -> dict[str, AttributeValue]:
    return {f"tailrace.{name}": fact for name, fact in facts.items() if fact is not None}


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
