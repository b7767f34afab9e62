"""The report of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any, NamedTuple

from tailrace.callbacks import RowsReference
from tailrace.core.graph import Step
from tailrace.core.records import Rows
from tailrace.core.state import State, Task
from tailrace.diagnostics import Code, Diagnostic, label
from tailrace.engine.news import spec_skip
from tailrace.export.advice import Advice, advise
from tailrace.export.links import links_of_graph
from tailrace.export.pages.drawing import Box, Drawing, draw
from tailrace.export.pages.rendering import duration, render, write_page
from tailrace.export.pages.timeline import Span, Timeline
from tailrace.export.standing import homes_of_rejects, inherited, openings, status_of
from tailrace.export.writing import Destination
from tailrace.garbage import collected_afterwards
from tailrace.wording import counted

if TYPE_CHECKING:
    from tailrace.engine.result import RunResult

MOST_LANES = 2000
MOST_ROW_NUMBERS = 12
# A step with many items takes the first of these that one of them has.
_BY_URGENCY = (
    *("failed", "undecided", "interrupted", "unfinished", "cancelled"),
    *("running", "waiting", "pending", "succeeded", "skipped"),
)


class Lane(NamedTuple):
    anchor: str
    task: Task
    status: str
    spans: list[Span]
    spec_skip: str | None
    is_inherited: bool

    @property
    def name(self) -> str:
        return label(self.task.step.id, self.task.item)

    @property
    def notable(self) -> bool:
        troubled = any(span.error for span in self.spans)
        return troubled or self.status not in ("succeeded", "skipped", "pending")

    @property
    def seconds(self) -> float:
        return sum(span.seconds for span in self.spans)

    @property
    def last_word(self) -> str:
        """What was decided about its last attempt."""
        attempts = [span for span in self.spans if span.kind == "attempt"]
        return attempts[-1].notes[-1] if attempts and attempts[-1].notes else ""

    @property
    def excuse(self) -> str:
        """Why it was skipped, if it was."""
        if self.task.status != "skipped" or self.task.skip is None:
            return ""
        reason, cause = self.task.skip
        return (
            self.spec_skip
            or {
                "upstream_failed": f"{cause} failed",
                "branch_not_taken": "branch not taken",
                "run_stopped": "the run was stopped",
                "needs_decision": "not safe to repeat",
            }[reason]
        )


class Output(NamedTuple):
    step: Step
    name: str
    rows: Rows
    numbers: dict[str, str]  # By reason, which rows. Empty once the checkpoint has gone.
    stored_at: list[str]


class Report:
    """What the page says about a run.

    `status` is the log's, which alone knows whether an unfinished run still has an owner.
    `remote` is whether that log is in a database server.
    """

    def __init__(self, result: RunResult[Any], state: State, *, status: str, remote: bool) -> None:
        self.result, self.state, self.remote = result, state, remote
        self.status = state.status or status
        now = datetime.now(UTC) if self.status == "running" else None
        self.folder = openings(result.events)[-1].origin.folder  # The latest working directory.
        self.timeline = Timeline(result.events, now, self.status)
        self._inherited = inherited(result.events)
        tasks = sorted(state.tasks.values(), key=lambda task: task.rank)
        self.lanes = [self._lane(f"t{number}", task) for number, task in enumerate(tasks)]
        self.steps = [lane for lane in self.lanes if lane.task is not state.root]
        self.lane_of = {(lane.task.step_id, lane.task.item): lane for lane in self.lanes}

    @property
    def tally(self) -> list[tuple[str, int]]:
        counts = Counter(lane.status for lane in self.steps)
        return [(status, counts[status]) for status in _BY_URGENCY if counts[status]]

    @cached_property
    def shown_lanes(self) -> list[Lane]:
        ranked = sorted(self.lanes, key=lambda lane: not lane.notable)
        chosen = {lane.anchor for lane in ranked[:MOST_LANES]}
        return [lane for lane in self.lanes if lane.anchor in chosen]

    @property
    def calls(self) -> list[tuple[Lane, Span]]:
        calls = [(lane, it) for lane in self.lanes for it in lane.spans if it.kind == "callback"]
        return sorted(calls, key=lambda call: call[1].command.seq)

    @property
    def setbacks(self) -> list[tuple[Lane, Span]]:
        """The failed attempts of steps that have not failed in the end."""
        lanes = (lane for lane in self.steps if lane.status != "failed")
        return [
            (it, span) for it in lanes for span in it.spans if span.kind == "attempt" and span.error
        ]

    @property
    def cut_off(self) -> list[Lane]:
        return [lane for lane in self.steps if lane.status == "interrupted"]

    @cached_property
    def errors(self) -> list[Diagnostic]:
        """A step's own failure comes before that of the callback which it set off."""
        return sorted(self.result.errors, key=lambda error: error.code == Code.CALLBACK_FAILED)

    @property
    def remarks(self) -> list[Diagnostic]:
        """The diagnostics that are no errors, and that the table of rows does not repeat."""
        others = (it for it in self.result.diagnostics if it.severity != "error")
        return [it for it in others if it.code != Code.INVALID_DATA]

    @property
    def commands(self) -> list[Advice]:
        """What to type next, in the folder where the run was started."""
        options: list[str] = []
        if self.result.state_folder != Path(self.folder, ".tailrace"):
            options += ("--state", quote(str(self.result.state_folder)))
        if self.remote:
            options += ("--log", "URL")  # The real one may hold a password.
        return [] if self.result.success else advise(self.result, self.status, options)

    @cached_property
    def outputs(self) -> list[Output]:
        steps = self.state.graph.by_id
        return [
            self._output(steps[step_id], name, rows)
            for step_id, outputs in self.result.rows.items()
            if step_id in steps
            for name, rows in outputs.items()
        ]

    @property
    def writes(self) -> list[tuple[Step, int]]:
        results = ((lane.task.step, lane.task.result) for lane in self.steps)
        return [(step, it.written) for step, it in results if it and it.written is not None]

    @property
    def drawing(self) -> Drawing:
        lanes: dict[str, list[Lane]] = {}
        for lane in self.steps:
            lanes.setdefault(lane.task.step.id, []).append(lane)
        graph = self.state.graph
        boxes = [self._box(step, lanes.get(step.id, [])) for step in graph.steps]
        return draw(boxes, links_of_graph(graph))

    def _lane(self, anchor: str, task: Task) -> Lane:
        key, status = (task.step_id, task.item), status_of(task, self.status)
        spans, skip = self.timeline.spans.get(key, []), spec_skip(self.state, task)
        return Lane(anchor, task, status, spans, skip, key in self._inherited)

    def _box(self, step: Step, lanes: Sequence[Lane]) -> Box:
        if not lanes:  # The body of an `each` that has had no items.
            status = "skipped" if self.state.status else "pending"
            return Box(step.id, "timeline", step.id, step.kind, "no items", status)
        lane = min(lanes, key=lambda it: (_BY_URGENCY.index(it.status), not it.notable))
        attempts = sum(span.kind == "attempt" for span in lane.spans)
        caption = f"{attempts} attempts" if attempts > 1 else step.kind
        if step.within:
            alike = sum(other.status == lane.status for other in lanes)
            detail = f"{alike:,} of {len(lanes):,} {lane.status}"
        else:
            detail = self._outcome(lane)
        return Box(step.id, lane.anchor, step.id, caption, detail, lane.status, lane.notable)

    def _outcome(self, lane: Lane) -> str:
        task = lane.task
        if lane.status == "failed" and task.error and not task.body:
            return task.error.type
        if lane.status != "succeeded":
            return lane.excuse or lane.status
        if task.body:
            return counted(task.body.size, "item")
        if task.result and task.result.written is not None:
            return f"{counted(task.result.written, 'row')} written"
        if outputs := task.result and task.result.outputs.values():
            valid = sum(rows.valid_count for rows in outputs)
            invalid = sum(rows.invalid_count for rows in outputs)
            return f"{valid:,} valid, {invalid:,} rejected" if invalid else counted(valid, "row")
        return "in another part" if lane.is_inherited else duration(lane.seconds)

    def _output(self, step: Step, name: str, rows: Rows) -> Output:
        rejects = RowsReference(
            str(self.result.state_folder / rows.invalid.path), rows.invalid_count
        )
        homes = homes_of_rejects(self.state, step.id, name) if rows.invalid_count else []
        return Output(step, name, rows, _row_numbers(rejects), homes)


def _row_numbers(rejects: RowsReference) -> dict[str, str]:
    """Where the first rejects of each reason are. Their cells are never read."""
    if not rejects.count or rejects.expired:
        return {}
    import polars as pl

    first = pl.col("source_file", "source_row").head(MOST_ROW_NUMBERS)
    try:
        found = rejects.scan().group_by("reason_code").agg(first, pl.len()).collect()
    except (OSError, pl.exceptions.PolarsError):  # Damaged, or deleted as the run succeeded.
        return {}
    numbers = {}
    for code, files, rows, total in found.rows():
        by_file: dict[str | None, list[str]] = {}
        for file, row in zip(files, rows, strict=True):
            by_file.setdefault(file, []).append(str(row))
        places = (", ".join(it) + f" of {file}" * bool(file) for file, it in by_file.items())
        more = f", and {total - len(rows):,} more" if total > len(rows) else ""
        numbers[code] = f"Rows {'; '.join(places)}{more}"
    return numbers


def context_of(
    result: RunResult[Any], *, status: str | None = None, remote: bool = False
) -> dict[str, Any]:
    """A pruned run has only its `result`."""
    report = result.state and Report(
        result, result.state, status=status or result.status, remote=remote
    )
    return {"result": result, "report": report, "home": report and report.folder}


@collected_afterwards()
def write_report(
    result: RunResult[Any], path: Destination, *, status: str | None = None, remote: bool = False
) -> Path:
    return write_page(path, "run.html", **context_of(result, status=status, remote=remote))


def run_fragment(result: RunResult[Any]) -> str:
    return render("run_fragment.html", **context_of(result))
