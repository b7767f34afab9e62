"""What each task spent its time on, and a scale on which to draw that."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import Literal

from tailrace.core import events as e
from tailrace.core.records import ErrorInfo
from tailrace.core.state import Item

TaskKey = tuple[str | None, Item]


@dataclass
class Span:
    """A command, from its announcement to its answer."""

    kind: Literal["attempt", "callback", "wait", "work"]
    title: str
    command: e.Event
    end: datetime
    status: str = "running"
    error: ErrorInfo | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> datetime:
        return self.command.at

    @property
    def seconds(self) -> float:
        return max((self.end - self.start).total_seconds(), 0)


class Timeline:
    """`now` is given only if the run is live. What has no answer yet takes the run's `status`."""

    def __init__(self, events: Sequence[e.Event], now: datetime | None, status: str) -> None:
        self.spans: dict[TaskKey, list[Span]] = defaultdict(list)
        self.resumes: list[datetime] = []
        self._open: dict[TaskKey, Span] = {}
        self._latest: dict[object, Span] = {}  # By delivery id, and each task's last attempt.

        # A sitting is one process's turn at the run. The hours between two take up no room.
        self._starts, ends = [events[0].at], [events[0].at]
        for event in events:
            if isinstance(event, e.RunResumed):
                self._cut_off(ends[-1], "interrupted")
                self.resumes.append(event.at)
                self._starts.append(event.at)
                ends.append(event.at)
            self._note(event)
            ends[-1] = event.at
        ends[-1] = max(ends[-1], now or ends[-1])
        self._cut_off(ends[-1], status)

        lengths = [(end - it).total_seconds() for it, end in zip(self._starts, ends, strict=True)]
        self.seconds = sum(lengths)
        self._offsets = [0.0, *accumulate(lengths)]

    def percent(self, moment: datetime) -> float:
        sitting = max(bisect_right(self._starts, moment) - 1, 0)
        seconds = self._offsets[sitting] + (moment - self._starts[sitting]).total_seconds()
        return round(100 * seconds / self.seconds, 2) if self.seconds else 0

    def ticks(self) -> Iterator[tuple[float, float]]:
        """A few round numbers of seconds, each with its place as a percentage."""
        small = (size * 10.0**power for power in range(-3, 1) for size in (1, 2, 5))
        large = (size * unit for unit in (1, 60) for size in (10, 30, 60, 120, 300, 600))
        fitting = (step for step in sorted((*small, *large)) if self.seconds / step <= 6)
        step = next(fitting, self.seconds / 5)
        for count in range(int(self.seconds * 0.95 / step) + 1):
            yield count * step, count and round(100 * count * step / self.seconds, 2)

    def _cut_off(self, moment: datetime, status: str) -> None:
        for key, span in [*self._open.items()]:
            span.end, span.status = moment, status
            if span.kind in ("attempt", "callback"):  # Other commands carry on after a resume.
                del self._open[key]

    def _note(self, event: e.Event) -> None:
        key = (event.step_id, event.item)
        if span := _span_of(event):
            self.spans[key].append(span)
            self._open[key] = span
            if span.kind in ("attempt", "callback"):
                self._latest[getattr(event, "delivery_id", key)] = span
            return
        span = self._open.get(key)
        if span and type(event) in e.ANSWERS[type(span.command)]:
            del self._open[key]
            span.end, span.status = event.at, "succeeded"
        else:
            span = self._latest.get(getattr(event, "delivery_id", key))
        if span:
            _amend(span, event)


def _span_of(event: e.Event) -> Span | None:
    match event:
        case e.AttemptStarted():
            return Span("attempt", f"attempt {event.attempt}", event, event.at)
        case e.CallbackStarted():
            return Span("callback", f"{event.hook}: {event.callback}()", event, event.at)
        case e.WaitStarted():
            return Span("wait", f"wait until {event.until:%H:%M:%S}", event, event.at)
        case e.QuarantineStarted():
            return Span("work", f"write rejects to {event.binding}", event, event.at)
        case e.TeardownStarted():
            return Span("work", "close resources", event, event.at)
    return None


def _amend(span: Span, event: e.Event) -> None:
    match event:
        case e.AttemptFailed() | e.CallbackFailed() | e.QuarantineFailed():
            span.error = event.error
            span.status = "interrupted" if event.error.category == "crashed" else "failed"
        case e.TeardownFinished(errors=[error, *_]):
            span.error, span.status = error, "failed"
        case e.AttemptCancelled():
            span.status = "cancelled"
        case e.StepAssumedDone():
            span.notes.append("later assumed done")
        case e.FailureClassified():
            span.notes.append(event.category)
        case e.RetryValidated():
            span.notes.append("retry granted")
        case e.RetryRefused():
            span.notes.append(f"no retry: {event.reason.replace('_', ' ')}")
        case e.BranchTaken():
            span.notes.append("answered yes" if event.branch == "then" else "answered no")
        case e.CallbackCompleted(action=str(action)):
            span.notes.append(f"asked to {action}" + f" in {event.binding!r}" * bool(event.binding))
        case e.ActionAccepted():
            span.notes.append("accepted")
        case e.ActionRejected():
            span.notes.append(f"rejected: {event.reason.replace('_', ' ')}")
