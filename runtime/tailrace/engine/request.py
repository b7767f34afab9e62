"""What a caller can say about one run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from tailrace.core.records import Part, Streamed
from tailrace.errors import RunRefused

if TYPE_CHECKING:
    from tailrace.streams.supply import Supply

NO_INPUT: Any = object()
ASKED_TO_CANCEL = "someone asked to cancel it"


class PickedId(str):
    """A run id that Tailrace chose, so that the caller cannot simply use another."""

    __slots__ = ()


class ResumeOptions(TypedDict, total=False):
    raise_on_failure: bool
    rerun: Iterable[str]  # Steps that may start again, although that is not known to be safe.
    assume_done: Iterable[str]  # Steps whose work the caller has found to be done.


class RunOptions(ResumeOptions, total=False):
    run_id: str | None
    params: Mapping[str, Any] | None
    part: Part  # For orchestrators, instead of `run_id`: do one share of a run, as a child run.
    stream: Streamed  # These two are set by a stream, for its own runs.
    supply: Supply


class Unfinished(RunRefused):
    """Another run has published some of the rows that this one would read."""

    def __init__(self, run_id: str, step_id: str) -> None:
        super().__init__(
            f"Run {run_id!r} has begun to publish what step {step_id!r} read, and has not "
            "finished. It must succeed first, or those rows would be loaded twice."
        )
        self.run_id = run_id


class Control:
    """Stops a run from outside. Safe in any thread and in a signal handler."""

    def __init__(self) -> None:
        self.cause: str | None = None
        self.aborted = False
        self.notify: Callable[[], None] = lambda: None

    def cancel(self, cause: str) -> None:
        """End it in good order: `on_cancel` is called and resources close."""
        self.cause = self.cause or cause
        self.notify()

    def abort(self) -> None:
        """Record nothing more, which leaves it as a crash would."""
        self.aborted = True
        self.notify()

    def follow(self, other: Control) -> None:
        """Stop as far as another has."""
        if other.aborted:
            self.abort()
        elif other.cause:
            self.cancel(other.cause)
