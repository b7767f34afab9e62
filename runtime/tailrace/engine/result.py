"""What a run came to. A live run, a resumed one and a replay all build it from the log."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import tailrace
from tailrace.core import events as e
from tailrace.core.records import Remains, Rows, Status
from tailrace.core.state import State
from tailrace.diagnostics import Diagnostic, Findings
from tailrace.engine import values
from tailrace.engine.passing import Passing
from tailrace.errors import ConfigurationError, TailraceError, suggest

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T", covariant=True)


class RunResult(Findings, Generic[T]):
    def __init__(
        self,
        run_id: str,
        pipeline_id: str,
        outcome: State | Remains,
        events: Sequence[e.Event],
        folder: Path,
        unheeded: Sequence[str] = (),
        planning: Sequence[Diagnostic] = (),
    ) -> None:
        """`unheeded` are steps that the caller asked to rerun, though the run had succeeded.

        `planning` is what its plan found. The log has neither, so a replay lacks them.
        """
        self.run_id, self.pipeline_id = run_id, pipeline_id
        self.status: Status | Literal["unfinished"] = outcome.status or "unfinished"
        """Only a replay can give "unfinished"."""
        self.events = tuple(events)
        self.state = outcome if isinstance(outcome, State) else None
        """What the events add up to, for tools that show a run. None if it has been pruned."""
        self.state_folder = folder
        self._outcome, self._unheeded, self._planning = outcome, unheeded, planning

    @classmethod
    def of(cls, state: State, events: Sequence[e.Event], folder: Path) -> RunResult[T]:
        return cls(state.run_id, state.graph.pipeline.id, state, events, folder)

    @property
    def success(self) -> bool:
        return self.status == "succeeded"

    @cached_property
    def value(self) -> T:
        """A flow's value, or a pipeline's outputs that no step took. None unless it succeeded."""
        outcome = self._outcome
        if isinstance(outcome, Remains):
            stored = outcome.value
        else:
            stored = Passing(outcome).result() if self.success else "null"
        if stored is None:
            raise TailraceError(f"Run {self.run_id!r} has been pruned, and its value with it.")
        return values.load(stored, self.state_folder)  # type: ignore[no-any-return]

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        from tailrace.engine.findings import diagnose, too_late_to_rerun

        found = diagnose(self.state, self.events) if self.state else ()
        unheeded = (too_late_to_rerun(self.pipeline_id, step) for step in self._unheeded)
        return (*found, *unheeded, *(it for it in self._planning if it.severity == "warning"))

    @cached_property
    def rows(self) -> dict[str, dict[str, Rows]]:
        """By step and output, the counts of its latest check, even one that failed the step."""
        checked = (event for event in self.events if type(event) is e.AttemptSucceeded)
        return {event.step_id or "": event.outputs for event in checked if event.outputs}

    def rejects(self, step: str, output: str | None = None) -> pl.DataFrame:
        """The rejected rows of a step. After a success, those that a load stored are only there."""
        from tailrace.callbacks import RowsReference

        if step not in self.rows:
            raise ConfigurationError(
                f"No step {step!r} has checked rows. {suggest(step, self.rows)}"
            )
        outputs = self.rows[step]
        name = output or (next(iter(outputs)) if len(outputs) == 1 else "")
        if name not in outputs:
            raise ConfigurationError(f"Name an output of step {step!r}. {suggest(name, outputs)}")
        rows = outputs[name]
        return RowsReference(str(self.state_folder / rows.invalid.path), rows.invalid_count).read()

    def raise_for_failure(self) -> None:
        if not self.success:
            raise RunFailed(self)

    def write_html(self, path: str | PathLike[str]) -> Path:
        """Write the page that `tailrace report` writes."""
        return tailrace._pages.write_report(self, path)

    def _repr_html_(self) -> str:
        return tailrace._pages.run_fragment(self)

    def __repr__(self) -> str:
        return f"<RunResult of {self.pipeline_id}: run {self.run_id!r} {self.status}>"


class RunFailed(TailraceError):
    """A run failed or was cancelled. `result` has the details."""

    def __init__(self, result: RunResult[object]) -> None:
        outcome = "was cancelled" if result.status == "cancelled" else result.status
        shown = [*map(str, result.errors[:10])]
        if more := len(result.errors) - len(shown):
            shown.append(f"And {more:,} more.")
        heading = f"Run {result.run_id!r} of {result.pipeline_id} {outcome}."
        super().__init__("\n\n".join([heading, *shown]))
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return TailraceError, self.args  # A result does not travel between processes.
